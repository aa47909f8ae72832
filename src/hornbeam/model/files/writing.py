"""From a model to the document that either encoding writes."""

import math
from typing import Any, NamedTuple

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.model.batches import spans
from hornbeam.model.files import extras, task
from hornbeam.model.files.columns import Checksum, TreeTables
from hornbeam.model.files.levels import cats_section
from hornbeam.model.files.trees_out import NeedsFloat64, tree_table
from hornbeam.model.links import link_of
from hornbeam.model.model import Model
from hornbeam.runtime import Array

INTERCEPT_TOLERANCE = 1e-3  # of the spread of the trees
CONSTANT_TOLERANCE = 1e-5  # of the intercept, where the trees have no spread


class Contents(NamedTuple):
    tables: TreeTables
    scores: Array  # float32 `base_score`
    obstacle: str | None  # why XGBoost would misread the model


def contents(model: Model) -> Contents:
    if model.params.objective not in task.BLOCKS:
        raise HornbeamError(
            f"The model cannot be saved: {model.params.objective!r} is not a known objective."
        )
    if not all(map(math.isfinite, model.intercept.tolist())):
        raise HornbeamError("The model cannot be saved: its intercept is not finite.")
    scores = task.base_score(model.intercept, model.params)
    try:
        tables = _tables(model, wide=False)
        obstacle = _rounded_intercept(model, scores)
    except NeedsFloat64 as found:
        feature = model.schema.names[found.args[0]] if model.schema.names else found.args[0]
        obstacle = f"feature {feature!r} is split between values that float32 cannot tell apart"
    return Contents(tables if obstacle is None else _tables(model, wide=True), scores, obstacle)


def _tables(model: Model, *, wide: bool) -> TreeTables:
    trees, ids = model.forest.trees, range(len(model.forest.trees))
    batches = spans([tree.values.shape for tree in trees])
    return TreeTables(tree_table(trees[span], ids[span], model.schema.columns, wide=wide) for span in batches)


def _rounded_intercept(model: Model, scores: Array) -> str | None:
    try:
        errors = abs(link_of(model.params).to_margin(scores) - model.intercept)
    except HornbeamError:  # a positive score was rounded to 0
        errors = np.full(model.outputs, np.inf)
    if model.outputs == 1 and model.forest.trees:  # the first tree's first split nearly always settles it
        weights = model.forest.trees[0].weights[:3, 0].tolist()
        if errors.item() <= INTERCEPT_TOLERANCE * (max(weights) - min(weights)):
            return None
    spreads = np.zeros(model.outputs)
    for tree in model.forest.trees:
        if (errors <= INTERCEPT_TOLERANCE * spreads).all():  # as it nearly always is after one round
            return None
        own = spreads[tree.output : tree.output + tree.weights.shape[1]]
        np.maximum(own, tree.weights.max(axis=0) - tree.weights.min(axis=0), out=own)
    constant = CONSTANT_TOLERANCE * np.maximum(abs(model.intercept), 1)
    harmless = errors <= np.where(spreads > 0, INTERCEPT_TOLERANCE * spreads, constant)
    if harmless.all():
        return None
    intercept = model.intercept[harmless.argmin()]
    return f"float32 would move the intercept {intercept} too far for the spread of the trees"


def document(model: Model) -> dict[str, Any]:
    if extras.ATTRIBUTE in model.attributes:
        raise HornbeamError(
            f"The model cannot be saved: the attribute name {extras.ATTRIBUTE!r} is reserved."
        )
    tables, scores, obstacle = contents(model)
    attributes = model.attributes | {extras.ATTRIBUTE: extras.write(model, _checksum(model, tables))}
    learner = {
        "attributes": dict(sorted(attributes.items())),
        "feature_names": list(model.schema.names or ()),
        "feature_types": list(model.schema.types or ()),
        "gradient_booster": {
            "model": _forest(model, tables),
            "name": task.OUR_BOOSTER if obstacle else "gbtree",
        },
        "learner_model_param": task.model_section(model, scores),
        "objective": task.objective_section(model.params) | task.position_bias(model),
    }
    return {"learner": learner, "version": task.XGBOOST_VERSION}


def _forest(model: Model, tables: TreeTables) -> dict[str, Any]:
    forest = model.forest
    section = {
        "cats": cats_section(model.schema),
        "gbtree_model_param": task.forest_section(model.params, len(forest.trees)),
        "iteration_indptr": list(map(int, forest.round_starts)),
        "tree_info": [int(tree.output) for tree in forest.trees],
        "trees": tables,
    }
    if forest.scales.count(1.0) < len(forest.scales):
        section["weight_drop"] = list(np.array(forest.scales, np.float32))
    return section


def _checksum(model: Model, tables: TreeTables) -> int:
    checksum = Checksum()
    for table in tables:
        for name in table.columns.keys() & checksum.by_field:
            checksum.add(name, table.columns[name][0])
    checksum.add("weight_drop", np.array(model.forest.scales, np.float32))
    return checksum.value
