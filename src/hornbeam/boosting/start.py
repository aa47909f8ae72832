"""What a model is before its first tree."""

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.params import Params

LEVELS = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}


def count_outputs(params: Params, targets: Targets) -> int:
    columns = next((len(each) for each in (targets.labels, targets.base_margin) if each is not None), 1)
    if targets.labels is not None and params.num_target not in (0, columns):
        raise HornbeamError(f"num_target is {params.num_target}, but the labels have {columns} columns.")
    return _declared_outputs(params) or columns


def check_outputs(params: Params, outputs: int) -> None:
    """Parameters may change under a trained model, so long as its margins still make predictions."""
    declared = _declared_outputs(params)
    needs_count = params.objective.startswith("multi:") or params.objective in LEVELS
    if declared != outputs and (declared or needs_count):
        raise HornbeamError(
            f"The model has {outputs} outputs, but under these parameters {params.objective} has {declared}."
        )


def _declared_outputs(params: Params) -> int:
    """0 if it is left to the labels."""
    if params.num_class > 1 or params.objective.startswith("multi:"):
        return params.num_class
    return len(getattr(params, LEVELS[params.objective])) if params.objective in LEVELS else params.num_target
