"""Each feature's part in a margin: Shapley values, their interactions, and a quick approximation.

A feature that is left out is averaged over by the nodes' covers, as in path-dependent TreeSHAP.
"""

from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.table import Table
from hornbeam.explain import interaction_values, quadrature
from hornbeam.explain.quadrature import LANES, Quadrature
from hornbeam.explain.saabas import follow_paths
from hornbeam.explain.split_stats import Survey, mean_margins, survey_of
from hornbeam.inference.call_args import (
    END_TREE,
    FIRST_TREE,
    RANKER,
    RANKS,
    RESULT,
    STACK,
    TOTALS,
    request_for,
    run_rows,
    threads_for,
)
from hornbeam.inference.engines.threshold_bins import TILE
from hornbeam.inference.flat_forest import FlatForest, has_categories
from hornbeam.inference.predictor import Predictor, Rounds, Snapshot
from hornbeam.inference.prepared import check_fit
from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, invoke, machine

CELL = np.dtype([(name, np.int64) for name in ("feature", "other_feature", "column", "other_column")])
DEEPEST_FULL_TILE = 32  # deeper trees take fewer rows at once, which keeps their stack small


class Explaining(Record):
    flat: FlatForest
    method: Any  # the record that `explain_tree` takes
    explain_tree: Any
    cells: Array  # CELL, one for each row of the totals: each feature with itself, then any pairs
    like_ranks: Array
    like_floats: Array
    like_totals: Array


@compiled
def _write(cells: Array, totals: Array, result: Array, output: int, count: int) -> None:
    """Copy out the totals. A pair's is taken from each of its features, so that a row keeps its sum."""
    square = len(result[0, 0]) > 1
    for back in range(len(cells)):
        index = len(cells) - 1 - back
        cell = cells[index]
        one, other = cell.column, cell.other_column
        for row in range(count):
            result[row, output, one * square, other] = result[row, output, other * square, one] = totals[
                index, row
            ]
        if one != other:
            for row in range(count):
                totals[cell.feature, row] -= totals[index, row]
                totals[cell.other_feature, row] -= totals[index, row]


@compiled
def _explain_block(job: Explaining, request_id: int, first_row: int, end_row: int, thread: int) -> None:
    request, extents = machine.borrow(request_id, np.int64), job.flat.extents
    invoke(request[RANKER], request_id, first_row, end_row, thread)
    tile = machine.borrow(request[RANKS], job.like_ranks)[thread, 0]
    stack = machine.borrow(request[STACK], job.like_floats)[thread]
    totals = machine.borrow(request[TOTALS], job.like_totals)[thread]
    result, count = machine.borrow(request[RESULT], job.like_floats)[first_row:], end_row - first_row
    for output in range(len(result[0])):
        for cell in range(len(totals)):
            totals[cell][:] = 0.0
        for tree in range(request[FIRST_TREE], request[END_TREE]):
            extent = extents[tree]
            lane = output - extent.output
            if 0 <= lane < extent.width:
                start = extent.first_value + lane * (extents[tree + 1].root - extent.root) - extent.root
                job.explain_tree(job.method, tree, start, tile, stack, totals, count)
        _write(job.cells, totals, result, output, count)


class Explainer(NamedTuple):
    kernel: Kernel
    block_rows: int
    stack_shape: tuple[int, int]
    cell_count: int
    tree_cost: float  # about how many nanoseconds a row and a tree take


def _bind(
    snapshot: Snapshot, method: Record, explain_tree: Any, one: Any = (), other: Any = ()
) -> tuple[Kernel, int]:
    survey = snapshot.derived(survey_of)
    cells = np.empty(len(survey.columns) + len(one), CELL)
    cells["feature"], cells["other_feature"] = (
        np.append(np.arange(len(survey.columns)), each) for each in (one, other)
    )
    cells["column"], cells["other_column"] = (
        survey.columns[cells["feature"]],
        survey.columns[cells["other_feature"]],
    )
    likes = snapshot.prepared.ranking.like_ranks, np.empty((0, 0, 0, 0), np.float32), np.empty((0, 0, 0))
    return Kernel(_explain_block, Explaining(survey.flat, method, explain_tree, cells, *likes)), len(cells)


def _quadrature(survey: Survey, *for_pairs: Any) -> tuple[Quadrature, float]:
    decide = quadrature.decide_by_set if has_categories(survey.flat) else quadrature.decide_by_rank
    job = Quadrature(survey, *quadrature.constants(survey), decide, *for_pairs)
    return job, 1 + 0.2 * job.slopes.size / max(1, len(survey.flat.extents) - 1)


def _exact(snapshot: Snapshot) -> Explainer:
    survey = snapshot.derived(survey_of)
    job, cost = _quadrature(survey)
    kernel, cells = _bind(snapshot, job, quadrature.explain_tree)
    block_rows = TILE if survey.flat.extents["depth"].max() <= DEEPEST_FULL_TILE else LANES
    return Explainer(kernel, block_rows, quadrature.stack_shape(job), cells, cost)


def _pairwise(snapshot: Snapshot) -> Explainer:
    survey = snapshot.derived(survey_of)
    tables, one, other = interaction_values.pairs_of(survey)
    job, cost = _quadrature(survey, interaction_values.keep_term, interaction_values.credit_pairs, tables)
    kernel, cells = _bind(snapshot, job, quadrature.explain_tree, one, other)
    return Explainer(kernel, LANES, quadrature.stack_shape(job), cells, 4 * cost)


def _approximate(snapshot: Snapshot) -> Explainer:
    kernel, cells = _bind(snapshot, snapshot.derived(survey_of), follow_paths)
    return Explainer(kernel, TILE, (0, 0), cells, 25.0)


def _explain(
    make: Any,
    predictor: Predictor,
    table: Table,
    rounds: Rounds,
    base_margin: Array | None,
    threads: int | None,
) -> Array:
    """`(rows, outputs, 1 or columns + 1, columns + 1)`, with the bias in the last cell."""
    snapshot, first, end = predictor.select(table, rounds)
    bias, ranking = predictor.starting_margins(table.rows, base_margin).T, snapshot.prepared.ranking
    check_fit(snapshot.prepared.needs, table, bias.shape[1])
    explainer: Explainer = snapshot.derived(make)
    result = np.zeros(
        (*bias.shape, table.columns + 1 if make is _pairwise else 1, table.columns + 1), np.float32
    )
    result[..., -1, -1] = bias + mean_margins(snapshot.derived(survey_of), first, end, bias.shape[1])

    row_cost = explainer.tree_cost * (1 + end - first)
    block_rows = explainer.block_rows if table.rows > LANES else LANES
    threads = threads_for(table.rows * row_cost, threads) if table.rows > block_rows else 1
    stack = aligned((threads, *explainer.stack_shape, block_rows), np.float32, zeroed=True)
    totals = aligned((threads, explainer.cell_count, block_rows), np.float64)
    request = request_for(table, result, first, end)
    request[STACK], request[TOTALS] = id(stack), id(totals)
    _ranks = ranking.equip(request, table, threads, 1)
    run_rows(explainer.kernel, request, table.rows, block_rows, row_cost, threads)
    return result


def contributions(
    predictor: Predictor,
    table: Table,
    rounds: Rounds = None,
    base_margin: Array | None = None,
    threads: int | None = None,
    *,
    approximate: bool = False,
) -> Array:
    """`(rows, outputs, columns + 1)` float32, the bias last. They sum to the margin."""
    return _explain(_approximate if approximate else _exact, predictor, table, rounds, base_margin, threads)[
        :, :, 0
    ]


def interactions(
    predictor: Predictor,
    table: Table,
    rounds: Rounds = None,
    base_margin: Array | None = None,
    threads: int | None = None,
    *,
    approximate: bool = False,
) -> Array:
    """`(rows, outputs, columns + 1, columns + 1)` float32. Summing the last axis gives the contributions.

    The approximation knows no interactions, so it fills only the diagonal.
    """
    if not approximate:
        return _explain(_pairwise, predictor, table, rounds, base_margin, threads)
    diagonal = contributions(predictor, table, rounds, base_margin, threads, approximate=True)
    result, places = np.zeros((*diagonal.shape, table.columns + 1), np.float32), np.arange(table.columns + 1)
    result[..., places, places] = diagonal
    return result
