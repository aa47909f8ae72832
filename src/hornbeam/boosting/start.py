"""What a model is before its first tree."""

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.model.links import link_of
from hornbeam.params import Params
from hornbeam.runtime import Array

DEFAULT_BASE_SCORE = 0.5


def count_outputs(params: Params, targets: Targets) -> int:
    columns = next((len(each) for each in (targets.labels, targets.base_margin) if each is not None), 1)
    if targets.labels is not None and params.num_target not in (0, columns):
        raise HornbeamError(f"num_target is {params.num_target}, but the labels have {columns} columns.")
    levels = {"reg:quantileerror": params.quantile_alpha, "reg:expectileerror": params.expectile_alpha}
    if params.num_class > 1:
        return params.num_class
    return len(levels.get(params.objective, ())) or params.num_target or columns


def given_intercept(params: Params, outputs: int) -> Array:
    """The intercept that holds unless a built-in loss estimates one."""
    scores = params.base_score or (DEFAULT_BASE_SCORE,)
    if len(scores) not in (1, outputs):
        raise HornbeamError(f"base_score has {len(scores)} values for {outputs} outputs.")
    return link_of(params).to_margin(np.broadcast_to(scores, outputs))
