"""Dropout (DART): a round that ignores some earlier trees, and then shares their weight with its own."""

import math

import numpy as np

from hornbeam.model.forest import Forest, Tree
from hornbeam.model.model import Model
from hornbeam.params import Params
from hornbeam.runtime.draws import stream, substream, uniform


def has_dropout(params: Params) -> bool:
    return bool(params.rate_drop or params.one_drop)


def dropped_trees(model: Model) -> list[int]:
    """The positions of the trees that the next round ignores, from the model alone."""
    params, forest = model.params, model.forest
    if not has_dropout(params) or not forest.trees:
        return []
    # A first round that carries a shift does an intercept's job, so it is never dropped.
    first = 0 if model.shift is None else forest.round_starts[1]
    scales = np.array(forest.scales[first:])
    if not len(scales):
        return []
    key = substream(np.array([stream(params.seed, "dropout")]), np.array([forest.rounds]))
    draws = uniform(key, np.arange(len(scales) + 2))
    if draws[0] < params.skip_drop:
        return []
    shares = scales if params.sample_type == "weighted" else np.ones(len(scales))
    total = math.fsum(shares)
    dropped = np.flatnonzero(draws[2:] * total < params.rate_drop * len(shares) * shares)
    if params.one_drop and not len(dropped):
        return [first + int(np.searchsorted(shares.cumsum()[:-1], draws[1] * total, side="right"))]
    return list((first + dropped).tolist())


def as_next_round_sees(model: Model) -> Model:
    """A copy of the model in which the trees that the next round drops add nothing."""
    seen = model.copy()
    seen.forest.rescale(dropped_trees(model), 0.0)
    return seen


def with_round(forest: Forest, trees: list[Tree], dropped: list[int], params: Params) -> Forest:
    """A new forest, in which `trees` and the dropped ones together stand for what the dropped ones did."""
    count = len(dropped) if params.normalize_type == "tree" else 1
    whole = count + params.learning_rate
    grown = forest.copy()
    grown.rescale(dropped, count / whole)
    grown.add_round(trees, float(np.float32(1 / whole)))
    return grown
