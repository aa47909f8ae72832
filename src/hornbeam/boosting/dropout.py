"""Dropout (DART): a round that ignores some earlier trees, and then shares their weight with its own."""

import math

import numpy as np

from hornbeam.model.forest import Forest, Tree
from hornbeam.model.model import Model
from hornbeam.params import Params
from hornbeam.runtime.draws import stream, substream, uniform


def dropped_trees(params: Params, forest: Forest) -> list[int]:
    """The positions of the trees that the next round ignores, from the seed and the forest alone."""
    if not (params.rate_drop or params.one_drop) or not forest.trees:
        return []
    key = substream(np.array([stream(params.seed, "dropout")]), np.array([forest.rounds]))
    draws = uniform(key, np.arange(len(forest.trees) + 2))
    if draws[0] < params.skip_drop:
        return []
    shares = np.array(forest.scales) if params.sample_type == "weighted" else np.ones(len(forest.trees))
    total = math.fsum(shares)
    dropped = np.flatnonzero(draws[2:] * total < params.rate_drop * len(shares) * shares)
    if params.one_drop and not len(dropped):
        return [int(np.searchsorted(shares.cumsum()[:-1], draws[1] * total, side="right"))]
    return list(dropped.tolist())


def as_next_round_sees(model: Model) -> Model:
    seen = model.copy()
    seen.forest.rescale(dropped_trees(model.params, model.forest), 0.0)
    return seen


def with_round(forest: Forest, trees: list[Tree], dropped: list[int], params: Params) -> Forest:
    """A new forest, in which `trees` and the dropped ones together stand for what the dropped ones did."""
    count = len(dropped) if params.normalize_type == "tree" else 1
    whole = count + params.learning_rate
    grown = forest.copy()
    grown.rescale(dropped, count / whole)
    grown.add_round(trees, float(np.float32(1 / whole)))
    return grown
