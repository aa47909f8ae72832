"""Losses: one family a file, found by name. docs/objectives.md gives their mathematics."""

from importlib import import_module

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError, suggestion
from hornbeam.model.objective_facts import FACTS
from hornbeam.objectives.base import Loss
from hornbeam.params import Params
from hornbeam.runtime.communicator import LOCAL, Communicator


def _imported(path: str) -> type[Loss]:
    module, name = path.split(".")
    loss: type[Loss] = getattr(import_module(f"{__name__}.{module}"), name)
    return loss


# A program may add its own.
OBJECTIVES: dict[str, type[Loss]] = {name: _imported(facts.loss) for name, facts in FACTS.items()}


def loss_class(objective: str) -> type[Loss]:
    """The class behind an objective's name. An unknown name is refused."""
    if objective not in OBJECTIVES:
        raise HornbeamError(f"Unknown objective {objective!r}.{suggestion(objective, OBJECTIVES)}")
    return OBJECTIVES[objective]


def make_objective(params: Params, targets: Targets, communicator: Communicator = LOCAL) -> Loss:
    """The loss that `params` names, on these targets. Labels that it cannot use are refused."""
    return loss_class(params.objective)(params, targets, communicator)


def default_metric(params: Params) -> str:
    """The name of the objective's own metric, such as `ndcg@32`."""
    loss = loss_class(params.objective)
    # A loss that was added at run time names its metric, or has that of the loss that it extends.
    entries = [params.objective, *(name for name in FACTS if issubclass(loss, OBJECTIVES[name]))]
    metric = loss.metric or next((FACTS[name].metric for name in entries if name in FACTS), "rmse")
    argument = loss.metric_argument(params)
    return metric if argument is None else f"{metric}@{argument}"


__all__ = ["OBJECTIVES", "Loss", "default_metric", "loss_class", "make_objective"]
