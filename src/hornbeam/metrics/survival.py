"""Metrics of predicted lifetimes and hazards."""

import math
from typing import Any

from hornbeam.errors import warn
from hornbeam.metrics.base import Measure, Metric, Request
from hornbeam.model.links import unchanged
from hornbeam.objectives.aft import OUT_OF_REACH, Lifetimes, hazard_between, standardised, within_reach
from hornbeam.objectives.cox import Events, bind_risks
from hornbeam.objectives.rows import load, mean_of
from hornbeam.runtime import Array, Record, compiled, select, simd
from hornbeam.runtime.elementary import expm1, log


class Survival(Record):
    times: Lifetimes
    margins: Array  # (rows,)
    log_scale: float


class OverLifetimes(Metric):
    term: Any  # compiled: (survival, 0, row) -> term

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        request.need_one_output()
        self.times = Lifetimes.of(request.params, request.targets, self.name)

    def bind(self, margins: Array) -> Measure:
        job = Survival(self.times, margins[0], float(log(self.times.scale)))
        return self.request.row_means(type(self).term, job).overall


class FailureTimeLikelihood(OverLifetimes):
    @staticmethod
    @compiled
    def term(job: Survival, _: int, row: int) -> Any:
        noise = job.times.noise
        exact, lower, upper = standardised(job.times, job.margins, row)
        exact_loss = noise.density(lower)[0] + job.log_scale + load(job.times.lower, row)
        lower, upper = within_reach(lower, upper)
        loss, bounded = noise.cumulative(lower), ~exact & (upper < OUT_OF_REACH)
        if simd.bits(bounded):
            loss -= select(bounded, log(-expm1(-hazard_between(noise, lower, upper))), 0.0)
        return select(exact, exact_loss, loss)


class IntervalAccuracy(OverLifetimes):
    maximised = True

    @staticmethod
    @compiled
    def term(job: Survival, _: int, row: int) -> Any:
        _exact, lower, upper = standardised(job.times, job.margins, row)
        return select((lower <= 0.0) & (upper >= 0.0), 1.0, 0.0)


class CoxLikelihood(Metric):
    orders_rows = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        request.need_one_output()
        self.events = Events.of(request.targets, self.name)

    def bind(self, margins: Array) -> Measure:
        events, team, weights = self.events, self.request.team, self.request.weights
        if len(events.counts) == 1:
            warn(f"{self.name} is NaN, because every row of the data is censored.")
            return lambda: math.nan
        risks, update = bind_risks(events, margins[0], team)
        log_risk = mean_of(log, risks.at_risk, events.counts, team)
        own = mean_of(unchanged, margins[0], events.happened * (1.0 if weights is None else weights), team)

        def measure() -> float:
            update()
            return log_risk() - (own() - float(risks.largest[0]))

        return measure
