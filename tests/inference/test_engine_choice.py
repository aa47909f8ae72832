"""Which engine serves which job, and that a call owns what its kernel reads."""

import weakref

import numpy as np
import pytest

from hornbeam.data.table import Dense
from hornbeam.data.thresholds import from_float32
from hornbeam.inference.call_args import CallArgs
from hornbeam.inference.engine_choice import choose_engine
from hornbeam.inference.prepared import PreparedTrees
from tests.support.forests import random_matrix, random_model, sparse_table


def trees_and_table(rows, *, sparse=False, **shape):
    rng = np.random.default_rng(0)
    trees = random_model(rng, **shape).forest.trees
    for tree in trees:
        tree.nodes["threshold"] = from_float32(tree.nodes["threshold"].clip(-9, 9).astype(np.float32))
    matrix = random_matrix(rng, rows)
    return trees, sparse_table(matrix, 0.0) if sparse else Dense.of(matrix)


@pytest.mark.parametrize(
    ("rows", "case", "engine"),
    [
        (1, {}, "few_rows"),
        (1, {"sparse": True}, "walk"),
        (1, {"categorical": (1,)}, "walk"),
        (100, {}, "walk"),
        (50_000, {}, "tiled"),
    ],
)
def test_the_engine_of_a_first_prediction(rows, case, engine):
    trees, table = trees_and_table(rows, **case)
    assert choose_engine(PreparedTrees(trees, 1.0), len(trees), table, adds=False) == engine


def test_small_batches_are_tiled_once_enough_have_been_walked():
    trees, table = trees_and_table(100)
    prepared, margins, engines = PreparedTrees(trees, 1.0), np.zeros((1, 100)), []
    for _ in range(500):
        engines.append(choose_engine(prepared, len(trees), table, prepared.earlier_work))
        prepared.add(engines[-1], table, margins, 0, len(trees), 1)
    assert engines == sorted(engines, reverse=True)
    assert (engines[0], engines[-1]) == ("walk", "tiled")


@pytest.mark.parametrize(
    ("rows", "case", "engine"),
    [
        (100, {}, "walk"),
        (5000, {}, "by_partition"),
        (5000, {"sparse": True}, "walk"),
        (5000, {"depth": 9, "stop": 0.0, "rounds": 1}, "walk"),
        (5000, {"rounds": 40}, "prepare"),
    ],
)
def test_the_engine_of_an_evaluation_set(rows, case, engine):
    trees, table = trees_and_table(rows, **case)
    assert choose_engine(trees, len(trees), table) == engine


def test_a_call_keeps_its_arrays_alive():
    table, result, scratch = Dense.of(np.zeros((2, 3))), np.zeros((1, 2)), np.zeros(5)
    references = [weakref.ref(array) for array in (table.values, result, scratch)]
    call = CallArgs(table, result, 0, 1)
    call.lend("stack", scratch)
    del table, result, scratch
    assert all(reference() is not None for reference in references)
    del call
    assert all(reference() is None for reference in references)
