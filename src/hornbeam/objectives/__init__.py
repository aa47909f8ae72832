"""Losses: one family a file, found by name. docs/objectives.md gives their mathematics."""

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError, suggestion
from hornbeam.objectives import aft, binary, cox, positive, quantiles, ranking, regression, softmax
from hornbeam.objectives.base import Objective
from hornbeam.params import Params
from hornbeam.runtime.communicator import LOCAL, Communicator

OBJECTIVES: dict[str, type[Objective]] = {
    "reg:squarederror": regression.SquaredError,
    "reg:squaredlogerror": regression.SquaredLogError,
    "reg:pseudohubererror": regression.PseudoHuber,
    "reg:absoluteerror": regression.AbsoluteError,
    "reg:quantileerror": quantiles.Quantile,
    "reg:expectileerror": quantiles.Expectile,
    "reg:logistic": binary.LogisticRegression,
    "binary:logistic": binary.Logistic,
    "binary:logitraw": binary.Logistic,
    "binary:hinge": binary.Hinge,
    "count:poisson": positive.Poisson,
    "reg:gamma": positive.Gamma,
    "reg:tweedie": positive.Tweedie,
    "multi:softprob": softmax.Softmax,
    "multi:softmax": softmax.Softmax,
    "survival:cox": cox.Cox,
    "survival:aft": aft.FailureTime,
    "rank:ndcg": ranking.Ndcg,
    "rank:map": ranking.AveragePrecision,
    "rank:pairwise": ranking.Pairwise,
}


def make_objective(params: Params, targets: Targets, communicator: Communicator = LOCAL) -> Objective:
    """The loss that `params` names, on these targets. Labels that it cannot use are refused."""
    if params.objective not in OBJECTIVES:
        raise HornbeamError(
            f"Unknown objective {params.objective!r}.{suggestion(params.objective, OBJECTIVES)}"
        )
    return OBJECTIVES[params.objective](params, targets, communicator)


__all__ = ["OBJECTIVES", "Objective", "make_objective"]
