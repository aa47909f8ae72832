"""Metrics that are a weighted mean over cells. A subclass gives the term and a few facts."""

from typing import Any

import numpy as np

from hornbeam.metrics.base import Measure, Metric, Request
from hornbeam.model.links import IDENTITY, LOG, LOGIT, unchanged
from hornbeam.model.objective_facts import facts_of
from hornbeam.objectives import labels as domains
from hornbeam.objectives.pointwise import settings_table
from hornbeam.objectives.rows import load
from hornbeam.runtime import Array, Record, compiled
from hornbeam.runtime.elementary import log

MIN_CHANCE = 1e-16
WORST_LOG_LOSS = 36.841361487904734  # −log(MIN_CHANCE)


class Scoring(Record):
    term: Any  # compiled: (value, label, settings) -> term
    value_of: Any  # compiled: margin -> value
    margins: Array
    labels: Array
    settings: Array


@compiled
def _score(job: Scoring, output: int, row: int) -> Any:
    labels = load(job.labels[min(output, len(job.labels) - 1)], row)
    return job.term(job.value_of(load(job.margins[output], row)), labels, job.settings[output])


class Pointwise(Metric):
    term: Any
    domain = domains.ANY
    link = IDENTITY  # the term takes a prediction as this link's margin

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.labels = request.labels(self.domain)
        self._settings = settings_table(request.outputs, self.settings())

    def settings(self) -> tuple[Any, ...]:
        return ()

    def finish(self, mean: float) -> float:
        return mean

    def bind(self, margins: Array) -> Measure:
        facts = facts_of(self.request.params.objective)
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
        job = Scoring(type(self).term, value_of, values, self.labels, self._settings)
        means = self.request.row_means(_score, job, len(values))
        return lambda: self.finish(means.overall())


@compiled
def _log_of(prediction: Any) -> Any:
    return log(max(prediction, MIN_CHANCE))


@compiled
def _logit_of(prediction: Any) -> Any:
    return _log_of(prediction) - _log_of(1.0 - prediction)


MARGIN_OF = {IDENTITY: unchanged, LOG: _log_of, LOGIT: _logit_of}
