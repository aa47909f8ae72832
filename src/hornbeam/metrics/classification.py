"""Log loss and error rate, for two classes and for several."""

from typing import Any

from hornbeam.errors import HornbeamError
from hornbeam.metrics.base import Measure, Metric, Request
from hornbeam.metrics.pointwise import WORST_LOG_LOSS, Pointwise
from hornbeam.model.links import LOGIT
from hornbeam.model.objective_facts import facts_of
from hornbeam.objectives.labels import UNIT_INTERVAL
from hornbeam.objectives.rows import LANES, load, narrow, widen
from hornbeam.objectives.softmax import class_labels, largest_margin
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.elementary import exp32, log, log1p32


class LogLoss(Pointwise):
    domain, link = UNIT_INTERVAL, LOGIT

    @staticmethod
    @compiled
    def term(margin: Any, label: Any, settings: Any) -> Any:
        margin, label = narrow(margin), narrow(label)
        wrong_side = select(margin > 0.0, 1.0 - label, label)
        return wrong_side * min(abs(margin), WORST_LOG_LOSS) + log1p32(exp32(-abs(margin)))


class ErrorRate(Pointwise):
    domain = UNIT_INTERVAL
    takes_argument = True

    @staticmethod
    @compiled
    def term(prediction: Any, label: Any, settings: Any) -> Any:
        return select(prediction > settings[0], 1.0 - label, label)

    def settings(self) -> tuple[Any, ...]:
        if self.request.argument is not None:
            return (self.request.argument,)
        return (0.0 if facts_of(self.request.params.objective).predicts_log_odds else 0.5,)


class Classes(Record):
    margins: Array
    labels: Array  # (rows,) float32


class OverClasses(Metric):
    term: Any  # compiled: (classes, 0, row) -> term

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if request.params.num_class != request.outputs:
            raise HornbeamError(f"{self.name} needs an output for each class. For two use logloss or error.")
        self.labels = class_labels(request.targets, self.name, request.outputs)

    def bind(self, margins: Array) -> Measure:
        return self.request.row_means(type(self).term, Classes(margins, self.labels)).overall


class ClassLogLoss(OverClasses):
    @staticmethod
    @compiled
    def term(job: Classes, _: int, row: int) -> Any:
        largest, labels = largest_margin(job.margins, row), load(job.labels, row)
        total, behind = simd.splat(0.0, LANES), narrow(simd.splat(0.0, LANES))
        for output in range(len(job.margins)):
            relative = narrow(load(job.margins[output], row) - largest)
            total += widen(exp32(relative))
            behind = select(labels == output, relative, behind)
        return min(log(total) - widen(behind), WORST_LOG_LOSS)


class ClassErrorRate(OverClasses):
    @staticmethod
    @compiled
    def term(job: Classes, _: int, row: int) -> Any:
        largest, best = load(job.margins[0], row), simd.splat(0.0, LANES)
        for output in range(1, len(job.margins)):
            margins = load(job.margins[output], row)
            best, largest = select(margins > largest, output, best), max(largest, margins)
        return select(best == widen(load(job.labels, row)), 0.0, 1.0)
