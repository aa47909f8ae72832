"""Classifiers that XGBoost's Booster reads rightly, but its XGBClassifier does not.

XGBClassifier refuses a file whose attribute `scikit_learn` names another kind of estimator, and prints that
name. So the file of such a classifier names a kind that explains itself.
"""

import json

from hornbeam.model.files.obstacles import Obstacle
from hornbeam.model.links import SOFTMAX
from hornbeam.model.model import Model
from hornbeam.model.objective_facts import facts_of
from hornbeam.params import Params
from hornbeam.runtime import Array

KIND_ATTRIBUTE = "scikit_learn"


def kind_attribute(kind: str) -> str:
    """The value of KIND_ATTRIBUTE for a "classifier", "regressor" or "ranker"."""
    return json.dumps({"_estimator_type": kind})


CLASSIFIER = kind_attribute("classifier")
GUARDED = kind_attribute("a Hornbeam classifier that XGBClassifier would misread. Use xgboost.Booster")


def classifier_obstacle(classes: Array | None, params: Params) -> Obstacle | None:
    """Why XGBClassifier would predict other labels or probabilities from the same trees, or None.

    It gives each class as its position. For labels of text that is their code, which cannot pass for a label.
    """
    is_numbered = classes is not None and classes.dtype.kind not in "OSU"
    if classes is not None and is_numbered and classes.tolist() != list(range(max(params.num_class, 2))):
        return Obstacle(
            f"XGBClassifier would predict 0, 1, ... in place of the labels {classes[:5].tolist()}",
            "Train on labels 0, 1, ... to avoid this.",
        )
    facts = facts_of(params.objective)
    if facts.predicts_log_odds:
        cause = f"XGBClassifier takes the margins of {params.objective} for probabilities"
    elif facts.link is SOFTMAX and params.num_class == 2:
        cause = f"under {params.objective} with two classes, XGBClassifier predicts two columns"
    else:
        return None
    return Obstacle(cause, "Train with objective='binary:logistic' to avoid this.")


def guarded_attributes(model: Model) -> dict[str, str]:
    """The model's attributes as its file holds them."""
    is_classifier = model.attributes.get(KIND_ATTRIBUTE) == CLASSIFIER
    if is_classifier and classifier_obstacle(model.classes, model.params) is not None:
        return model.attributes | {KIND_ATTRIBUTE: GUARDED}
    return model.attributes


def unguarded_attributes(attributes: dict[str, str]) -> dict[str, str]:
    """The reverse of `guarded_attributes`."""
    if attributes.get(KIND_ATTRIBUTE) == GUARDED:
        return attributes | {KIND_ATTRIBUTE: CLASSIFIER}
    return attributes
