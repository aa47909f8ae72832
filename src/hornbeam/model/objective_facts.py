"""One table of the facts about each objective, for prediction, files and everything else that does not train.

To add an objective, see "Adding an objective" in docs/architecture.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from hornbeam.model.links import (
    BEST_CLASS,
    EXPECTILES,
    IDENTITY,
    LINKS,
    LOG,
    LOGIT,
    QUANTILES,
    SIGN,
    SOFTMAX,
    Link,
)
from hornbeam.params import Params


@dataclass(frozen=True, kw_only=True)
class ObjectiveFacts:
    """What is known of an objective without any data. The defaults are those of a plain regression."""

    loss: str  # the module of `hornbeam.objectives` and the class in it that give the gradients
    metric: str  # the default one
    further_metrics: tuple[str, ...] = ()  # that a report shows as well
    task: Literal["regression", "binary", "multiclass", "ranking"] = "regression"
    link: Link = IDENTITY
    predicts_log_odds: bool = False
    prediction_type: type = np.float64  # in the labels' unit, float32 could lose the signal to its offset
    outputs_from: str | None = None  # the parameter that declares the outputs, unless the labels' columns do
    parameters: tuple[str, ...] = ()  # that it reads
    metric_parameters: tuple[str, ...] = ()  # those of them that its metric reads too
    section: str | None = None  # where XGBoost's files hold them; None if XGBoost has no such objective

    @property
    def classifies(self) -> bool:
        return self.task in ("binary", "multiclass")

    @property
    def in_xgboost(self) -> bool:
        return self.section is not None

    def declared_outputs(self, params: Params) -> int | None:
        """The number of classes, quantiles or expectiles, or None if there is an output for each label."""
        if self.outputs_from is None:
            return None
        declared = getattr(params, self.outputs_from)
        return declared if isinstance(declared, int) else len(declared)


NO_SECTION = ""  # XGBoost has the objective, but saves no parameter with it
RANKING_SECTION = "lambdarank_param"
_POSITIVES = ("scale_pos_weight",)
_NOISE = ("aft_loss_distribution", "aft_loss_distribution_scale")
_PAIRS = (
    *("lambdarank_pair_method", "lambdarank_num_pair_per_sample", "lambdarank_normalization"),
    *("lambdarank_score_normalization", "lambdarank_unbiased", "lambdarank_bias_norm"),
)

_unitless = partial(ObjectiveFacts, prediction_type=np.float32)
_binary = partial(_unitless, task="binary")
_multiclass = partial(_unitless, task="multiclass", outputs_from="num_class")
_ranking = partial(_unitless, task="ranking")
_weighted = partial(ObjectiveFacts, parameters=_POSITIVES, section="reg_loss_param")
_logistic = partial(
    _binary, loss="binary.Logistic", metric="logloss", parameters=_POSITIVES, section="reg_loss_param"
)
_softmax = partial(
    _multiclass,
    loss="softmax.Softmax",
    metric="mlogloss",
    further_metrics=("merror",),
    parameters=("num_class",),
    section="softmax_multiclass_param",
)
_lambdamart = partial(_ranking, parameters=_PAIRS, section=RANKING_SECTION)

FACTS: dict[str, ObjectiveFacts] = {
    "reg:squarederror": _weighted(loss="regression.SquaredError", metric="rmse", further_metrics=("mae",)),
    "reg:squaredlogerror": ObjectiveFacts(
        loss="regression.SquaredLogError", metric="rmsle", section=NO_SECTION
    ),
    "reg:absoluteerror": ObjectiveFacts(loss="regression.AbsoluteError", metric="mae", section=NO_SECTION),
    "reg:pseudohubererror": ObjectiveFacts(
        loss="regression.PseudoHuber",
        metric="mphe",
        parameters=("huber_slope",),
        metric_parameters=("huber_slope",),
        section="pseudo_huber_param",
    ),
    "reg:quantileerror": ObjectiveFacts(
        loss="quantiles.Quantile",
        metric="quantile",
        link=QUANTILES,
        outputs_from="quantile_alpha",
        parameters=("quantile_alpha",),
        metric_parameters=("quantile_alpha",),
        section="quantile_loss_param",
    ),
    "reg:expectileerror": ObjectiveFacts(
        loss="quantiles.Expectile",
        metric="expectile",
        link=EXPECTILES,
        outputs_from="expectile_alpha",
        parameters=("expectile_alpha",),
        metric_parameters=("expectile_alpha",),
        section="expectile_loss_param",
    ),
    "binary:logistic": _logistic(link=LOGIT, further_metrics=("auc", "error")),
    "binary:logitraw": _logistic(predicts_log_odds=True),
    "binary:hinge": _binary(loss="binary.Hinge", metric="error", link=SIGN, section=NO_SECTION),
    "reg:logistic": _weighted(loss="binary.Logistic", metric="rmse", link=LOGIT),
    "count:poisson": ObjectiveFacts(
        loss="positive.Poisson",
        metric="poisson-nloglik",
        link=LOG,
        parameters=("max_delta_step",),
        section="poisson_regression_param",
    ),
    "reg:gamma": _weighted(loss="positive.Gamma", metric="gamma-deviance", link=LOG),
    "reg:tweedie": ObjectiveFacts(
        loss="positive.Tweedie",
        metric="tweedie-nloglik",
        link=LOG,
        parameters=("tweedie_variance_power",),
        section="tweedie_regression_param",
    ),
    "multi:softprob": _softmax(link=SOFTMAX),
    "multi:softmax": _softmax(link=BEST_CLASS),
    "survival:cox": ObjectiveFacts(loss="cox.Cox", metric="cox-nloglik", link=LOG, section=NO_SECTION),
    "survival:aft": ObjectiveFacts(
        loss="aft.FailureTime",
        metric="aft-nloglik",
        link=LOG,
        parameters=_NOISE,
        metric_parameters=_NOISE,
        section="aft_loss_param",
    ),
    "rank:ndcg": _lambdamart(
        loss="ranking.Ndcg",
        metric="ndcg",
        parameters=(*_PAIRS, "ndcg_exp_gain"),
        metric_parameters=("ndcg_exp_gain",),
    ),
    "rank:map": _lambdamart(loss="ranking.AveragePrecision", metric="map"),
    "rank:pairwise": _lambdamart(loss="ranking.Pairwise", metric="ndcg"),
}
LINKS.update({name: facts.link for name, facts in FACTS.items()})

_BY_PREFIX: dict[str, Callable[..., ObjectiveFacts]] = {
    **dict.fromkeys(("reg", "count", "survival"), ObjectiveFacts),
    "binary": _binary,
    "multi": _multiclass,
    "rank": _ranking,
}


def facts_of(objective: str) -> ObjectiveFacts:
    """The objective's entry. A loss that a program has added at run time is judged by its name's prefix."""
    if objective in FACTS:
        return FACTS[objective]
    family = _BY_PREFIX.get(objective.partition(":")[0], _unitless)
    return family(loss="", metric="", link=LINKS.get(objective, IDENTITY))


def link_of(params: Params) -> Link:
    return facts_of(params.objective).link
