"""Metrics that are a weighted mean over cells. A subclass gives the term and a few facts."""

from typing import Any

import numpy as np

from hornbeam.metrics.base import Measure, Metric
from hornbeam.model.links import IDENTITY, LOG, LOGIT, unchanged
from hornbeam.model.objective_facts import facts_of
from hornbeam.objectives.labels import ANY
from hornbeam.objectives.pointwise import CellFunction, settings_table
from hornbeam.objectives.rows import load
from hornbeam.runtime import Array, Record, compiled
from hornbeam.runtime.elementary import log

MIN_CHANCE = 1e-16
WORST_LOG_LOSS = 36.841361487904734  # −log(MIN_CHANCE)


class TermArgs(Record):
    """The terms of a pointwise metric, and how a margin becomes what they take."""

    cells: CellFunction
    value_of: Any  # compiled: margin -> what the cells' function takes


@compiled
def _score(args: TermArgs, output: int, row: int) -> Any:
    cells = args.cells
    labels = load(cells.labels[min(output, len(cells.labels) - 1)], row)
    return cells.function(args.value_of(load(cells.margins[output], row)), labels, cells.settings[output])


class Pointwise(Metric):
    """A weighted mean of `term` over rows and outputs."""

    term: Any  # compiled: (prediction, label, settings) -> term
    domain = ANY
    link = IDENTITY  # the term takes a prediction as this link's margin

    def __post_init__(self) -> None:
        self.labels = self.checked_labels(self.domain)
        self._settings = settings_table(self.outputs, self.settings())

    def settings(self) -> tuple[Array | float, ...]:
        """The numbers that `term` needs."""
        return ()

    def finish(self, mean: float) -> float:
        """The metric's value, from the mean of its terms."""
        return mean

    def bind(self, margins: Array) -> Measure:
        facts = facts_of(self.params.objective)
        link = facts.link
        if link is self.link or (self.link is LOGIT and facts.predicts_log_odds):
            return self._bind_values(unchanged, margins)
        if self.link is IDENTITY and link.of_margin is not None:
            return self._bind_values(link.of_margin, margins)
        if self.link is IDENTITY and len(margins) == 1:
            return self._bind_values(unchanged, margins)
        predictions = np.empty_like(margins)
        measure = self._bind_values(MARGIN_OF[self.link], predictions)

        def predict_and_measure() -> float:
            predictions[:] = link.predictions(margins.T).T
            return measure()

        return predict_and_measure

    def _bind_values(self, value_of: Any, values: Array) -> Measure:
        args = TermArgs(CellFunction(type(self).term, values, self.labels, self._settings), value_of)
        means = self.row_means(_score, args, len(values))
        return lambda: self.finish(means.overall())


@compiled
def _log_of(prediction: Any) -> Any:
    return log(max(prediction, MIN_CHANCE))


@compiled
def _logit_of(prediction: Any) -> Any:
    return _log_of(prediction) - _log_of(1.0 - prediction)


# From a prediction to the margin that it would have under a link.
MARGIN_OF = {IDENTITY: unchanged, LOG: _log_of, LOGIT: _logit_of}
