"""Shapley values on a device, by `explain/quadrature.py` with one row to a thread instead of to a lane."""

from types import FunctionType
from typing import Any

import numpy as np

from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid, intrinsics
from hornbeam.cuda.memory import DeviceMirrors, Program
from hornbeam.cuda.predict import DevicePredictor, child_for, mirrors_on, select_trees
from hornbeam.cuda.tables import Cells, Matrix, cells_of
from hornbeam.data.table import Table
from hornbeam.explain import quadrature
from hornbeam.explain.quadrature import Quadrature
from hornbeam.explain.split_stats import Survey, mean_margins, survey_of
from hornbeam.inference.predictor import Rounds, Snapshot
from hornbeam.runtime import Array, Record, compiled

SCRATCH_BYTES, MAX_THREADS = 2**28, 2**17


def _with_one_lane(module: Any) -> dict[str, Any]:
    """A module's names, with its functions made anew for vectors of one lane."""
    names = vars(module) | {"LANES": 1, "TILE": 1}
    for name, value in vars(module).items():
        if isinstance(value, FunctionType) and value.__module__ == module.__name__:
            names[name] = compiled(FunctionType(value.__code__, names))
    return names


_explain_tree = _with_one_lane(quadrature)["explain_tree"]


class Explaining(Record):
    method: Quadrature
    cells: Cells
    stack: Any  # in this and the totals, the last axis runs over threads
    totals: Any
    out: Any  # (rows, outputs, columns + 1)


@compiled
def _decide(survey: Survey, split: Any, where: Any, count: int, decisions: Array) -> tuple[Array, int]:
    cells, row = where
    decisions[0] = child_for(survey.flat, split.node, cells, row) - survey.flat.steps[split.node].left
    return decisions, 0


@compiled
def _explain_rows(job: Explaining, at: ThreadIndex, first: int, end: int) -> None:
    survey, thread = job.method.survey, at.block * at.threads + at.thread
    stack, totals = intrinsics.shifted(job.stack, thread), intrinsics.shifted(job.totals, thread)
    extents = survey.flat.extents
    for row in across_grid(at, len(job.out)):
        for output in range(len(job.out[row])):
            for feature in range(len(totals)):
                totals[feature, 0] = 0.0
            for tree in range(first, end):
                extent = extents[tree]
                lane = output - extent.output
                if 0 <= lane < extent.width:
                    start = extent.first_value + lane * (extents[tree + 1].root - extent.root) - extent.root
                    _explain_tree(job.method, tree, start, (job.cells, row), stack, totals, 1)
            for feature in range(len(totals)):
                job.out[row, output, survey.columns[feature]] = totals[feature, 0]


EXPLAIN = Program((_explain_rows,), 128)


def _method(snapshot: Snapshot) -> Quadrature:
    survey = snapshot.derived(survey_of)
    return Quadrature(survey, *quadrature.constants(survey), _decide)


def contributions(
    on_device: DevicePredictor, table: Table | Matrix, rounds: Rounds, base_margin: Array | None
) -> Array:
    """As `explain.shap.contributions`."""
    predictor, device = on_device.predictor, on_device.device
    snapshot, first, end = select_trees(predictor, table, rounds)
    bias, method = predictor.starting_margins(table.rows, base_margin).T, snapshot.derived(_method)
    (frames, points), features = quadrature.stack_shape(method), len(method.survey.columns)
    threads = min(table.rows, MAX_THREADS, SCRATCH_BYTES // (4 * frames * points + 8 * features))
    blocks = threads // EXPLAIN.threads + 1
    job = Explaining(
        snapshot.derived(mirrors_on(device))[method],
        cells_of(table),
        device.empty((frames, points, blocks * EXPLAIN.threads), np.float32),
        device.empty((features, blocks * EXPLAIN.threads), np.float64),
        device.empty((*bias.shape, table.columns + 1), np.float32),
    )
    job.stack.clear()
    job.out.clear()
    Launch(EXPLAIN, job, DeviceMirrors(device))(blocks, first, end)
    result: Array = job.out.fetch()
    result[..., -1] = bias + mean_margins(method.survey, first, end, bias.shape[1])
    return result
