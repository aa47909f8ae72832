"""Log loss and error rate, for two classes and for several."""

from typing import Any

from hornbeam.errors import HornbeamError
from hornbeam.metrics.base import Measure, Metric
from hornbeam.metrics.pointwise import WORST_LOG_LOSS, Pointwise
from hornbeam.model.links import LOGIT
from hornbeam.model.objective_facts import facts_of
from hornbeam.objectives.labels import UNIT_INTERVAL
from hornbeam.objectives.rows import LANES, load, narrow, widen
from hornbeam.objectives.softmax import checked_classes, largest_margin
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.elementary import exp32, log, log1p32


class LogLoss(Pointwise):
    """Cross-entropy of two classes."""

    domain = UNIT_INTERVAL
    link = LOGIT

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Array) -> Any:
        margin, label = narrow(margin), narrow(label)
        wrong_side = select(margin > 0.0, 1.0 - label, label)
        return wrong_side * min(abs(margin), WORST_LOG_LOSS) + log1p32(exp32(-abs(margin)))


class ErrorRate(Pointwise):
    """The share of rows on the wrong side of a threshold."""

    domain = UNIT_INTERVAL
    takes_argument = True

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Array) -> Any:
        return select(prediction > settings[0], 1.0 - label, label)

    def settings(self) -> tuple[Array | float, ...]:
        if self.argument is not None:
            return (self.argument,)
        return (0.0 if facts_of(self.params.objective).predicts_log_odds else 0.5,)


class ClassMargins(Record):
    """The margins of each class, and each row's true class."""

    margins: Array
    labels: Array  # (rows,) float32


class OverClasses(Metric):
    """A weighted mean over rows of a term that reads the margins of all classes."""

    term: Any  # compiled: (classes, 0, row) -> term

    def __post_init__(self) -> None:
        if self.params.num_class != self.outputs:
            raise HornbeamError(f"{self.name} needs an output for each class. For two use logloss or error.")
        self.labels = checked_classes(self.targets, self.name, self.outputs)

    def bind(self, margins: Array) -> Measure:
        return self.row_means(type(self).term, ClassMargins(margins, self.labels)).overall


class ClassLogLoss(OverClasses):
    """Cross-entropy of several classes."""

    @staticmethod
    @compiled
    def term(args: ClassMargins, _: int, row: int) -> Any:
        largest, labels = largest_margin(args.margins, row), load(args.labels, row)
        total, behind = simd.splat(0.0, LANES), narrow(simd.splat(0.0, LANES))
        for output in range(len(args.margins)):
            relative = narrow(load(args.margins[output], row) - largest)
            total += widen(exp32(relative))
            behind = select(labels == output, relative, behind)
        return min(log(total) - widen(behind), WORST_LOG_LOSS)


class ClassErrorRate(OverClasses):
    """The share of rows whose largest margin is not that of their class."""

    @staticmethod
    @compiled
    def term(args: ClassMargins, _: int, row: int) -> Any:
        largest, best = load(args.margins[0], row), simd.splat(0.0, LANES)
        for output in range(1, len(args.margins)):
            margins = load(args.margins[output], row)
            best, largest = select(margins > largest, output, best), max(largest, margins)
        return select(best == widen(load(args.labels, row)), 0.0, 1.0)
