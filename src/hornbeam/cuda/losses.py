"""Gradients on a device, from the objectives' own formulas.

Those take vectors of rows. Here a vector has one lane, which keeps their float32 arithmetic in float32.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from hornbeam.cuda.launch import Launch, ThreadIndex, across_grid
from hornbeam.cuda.memory import DeviceMirrors, Program
from hornbeam.data.gradients import Gradients
from hornbeam.objectives import Loss
from hornbeam.objectives.pointwise import CellFunction, Pointwise, settings_table
from hornbeam.objectives.rows import narrow
from hornbeam.objectives.softmax import Softmax, class_derivatives
from hornbeam.runtime import Array, Record, compiled, simd
from hornbeam.runtime.elementary import exp32
from hornbeam.runtime.team import Team


class CellGradientArgs(Record):
    """A pointwise loss's derivatives with their inputs, and the gradients to fill."""

    cells: CellFunction
    gradients: Gradients


@compiled
def _differentiate_cells(args: CellGradientArgs, at: ThreadIndex) -> None:
    cells, gradients = args.cells, args.gradients
    for output in range(len(cells.margins)):
        margins, labels = cells.margins[output], cells.labels[min(output, len(cells.labels) - 1)]
        for row in across_grid(at, len(margins)):
            margin, label = simd.load(margins, row, 1), simd.load(labels, row, 1)
            grad, hess = cells.function(margin, label, cells.settings[output])
            gradients.grad[output, row], gradients.hess[output, row] = narrow(grad)[0], narrow(hess)[0]


class ClassGradientArgs(Record):
    """The rows' classes, and the softmax gradients to fill."""

    labels: Array
    gradients: Gradients


@compiled
def _differentiate_classes(args: ClassGradientArgs, at: ThreadIndex) -> None:
    margins, grads = args.gradients.margins, args.gradients.grad
    for row in across_grid(at, len(args.labels)):
        largest, total = simd.load(margins[0], row, 1), simd.splat(np.float32(0), 1)
        for output in range(1, len(margins)):
            largest = max(largest, simd.load(margins[output], row, 1))
        for output in range(len(margins)):
            odds = exp32(narrow(simd.load(margins[output], row, 1) - largest))
            grads[output, row], total = odds[0], total + odds
        label, scale = simd.load(args.labels, row, 1), 1.0 / total
        for output in range(len(margins)):
            grad, hess = class_derivatives(simd.load(grads[output], row, 1) * scale, label == output)
            grads[output, row], args.gradients.hess[output, row] = grad[0], hess[0]


DIFFERENTIATE_CELLS, DIFFERENTIATE_CLASSES = (
    Program((_differentiate_cells,)),
    Program((_differentiate_classes,)),
)


def device_form(objective: Loss, gradients: Gradients, mirrors: DeviceMirrors) -> Callable[[], None] | None:
    """A call that fills the mirror of `gradients`, unless a row's gradient depends on other rows."""
    rows, bind = gradients.grad.shape[1], type(objective).bind
    if isinstance(objective, Softmax) and bind is Softmax.bind:
        return partial(
            Launch(DIFFERENTIATE_CLASSES, ClassGradientArgs(objective.labels, gradients), mirrors).over, rows
        )
    if not isinstance(objective, Pointwise) or bind is not Pointwise.bind:
        return None
    settings = settings_table(objective.outputs, objective.settings())
    cells = CellFunction(type(objective).derivatives, gradients.margins, objective.labels, settings)
    weighs_cells = objective.outputs > 1 and objective.params.scale_pos_weight != 1
    if weighs_cells or objective.bind_settings(cells, Team(1)) is not None:
        return None
    return partial(Launch(DIFFERENTIATE_CELLS, CellGradientArgs(cells, gradients), mirrors).over, rows)
