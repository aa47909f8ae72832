"""Cox's proportional hazards, with Breslow's rule for ties. A label is a time, negative if censored."""

from collections.abc import Callable
from typing import Self

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.objectives.base import Loss
from hornbeam.objectives.labels import checked_labels, row_weights
from hornbeam.objectives.pointwise import MIN_HESSIAN
from hornbeam.objectives.rows import LANES, NO_WEIGHTS, load, part_count, runner
from hornbeam.params import Params
from hornbeam.runtime import Array, Kernel, Record, compiled, machine, simd
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.elementary import clamp, exp
from hornbeam.runtime.team import Team, share

MIN_LOG_RISK = -250.0  # the square of a risk must not underflow
PREFETCH_AHEAD = 48
MAX_GRADIENT = 1e30  # only a row of no weight can reach it


class Events(Record):
    """The distinct times of events, numbered from 1. A row is at risk up to and including its `last_time`."""

    happened: Array  # (rows,) uint8
    last_time: Array  # (rows,) int32; 0 for a row censored before any event
    counts: Array  # (times + 1,) the weight of the events at each time
    weights: Array

    @classmethod
    def of(cls, targets: Targets, user: str) -> Self:
        labels, weights = checked_labels(targets, user, one_column=True)[0], row_weights(targets)
        happened = labels > 0
        counted = happened if weights is None else happened * weights
        times, time_of = np.unique(abs(labels), return_inverse=True)
        counts = np.bincount(time_of, counted, len(times))
        last_time = np.cumsum(counts > 0, dtype=np.int32)[time_of]
        counts = np.append(0.0, counts[counts > 0])
        return cls(happened.view(np.uint8), last_time, counts, NO_WEIGHTS if weights is None else weights)


class Risks(Record):
    events: Events
    margins: Array  # (rows,)
    largest: Array  # (1,) the largest margin, which risks are relative to
    by_row: Array
    at_risk: Array  # (times + 1,) the weighted risk of all rows at risk at each time
    parts: int


@compiled
def _exponentiate(job: Risks, part: int, thread: int) -> None:
    first, end = share(len(job.margins), part, job.parts)
    for row in range(first, end, LANES):
        relative = clamp(load(job.margins, row) - job.largest[0], MIN_LOG_RISK, 0.0)
        simd.store_inside(job.by_row, row, exp(relative))


@compiled
def _gather_risk_sets(job: Risks) -> None:
    events, at_risk = job.events, job.at_risk
    at_risk[:] = 0.0
    for row in range(len(job.by_row)):
        at_risk[events.last_time[row]] += job.by_row[row] * (
            events.weights[row] if len(events.weights) else 1.0
        )
    running = 0.0
    for time in range(len(at_risk) - 1, -1, -1):
        running += at_risk[time]
        at_risk[time] = running


def bind_risks(events: Events, margins: Array, team: Team) -> tuple[Risks, Callable[[], None]]:
    """Risks, and a call that brings them up to date with `margins` (rows,)."""
    buffers = np.empty(1), np.empty_like(margins), np.empty_like(events.counts)
    risks = Risks(events, margins, *buffers, part_count(len(margins), team))
    exponentiate, gather = runner(_exponentiate, risks, team), Kernel(_gather_risk_sets, risks)
    counted = events.weights > 0 if len(events.weights) and not events.weights.all() else True

    def update() -> None:
        risks.largest[0] = margins.max(initial=-np.inf, where=counted)
        exponentiate()
        gather()

    return risks, update


class Fitting(Record):
    risks: Risks
    gradients: Gradients
    hazards: Array  # (times + 1, 2) running sums of count / risk and of count / risk²
    parts: int


@compiled
def _accumulate_hazards(job: Fitting) -> None:
    first = second = 0.0
    for time in range(1, len(job.hazards)):
        inverse = 1.0 / job.risks.at_risk[time]
        hazard = job.risks.events.counts[time] * inverse
        first, second = first + hazard, second + hazard * inverse
        job.hazards[time, 0], job.hazards[time, 1] = first, second


@compiled
def _differentiate(job: Fitting, part: int, thread: int) -> None:
    events, risks, gradients = job.risks.events, job.risks.by_row, job.gradients
    first, end = share(len(risks), part, job.parts)
    for row in range(first, end):
        machine.prefetch(job.hazards, events.last_time[min(row + PREFETCH_AHEAD, end - 1)])
        risk, time = risks[row], events.last_time[row]
        expected = risk * job.hazards[time, 0]
        gradients.grad[0, row] = min(expected, MAX_GRADIENT) - events.happened[row]
        gradients.hess[0, row] = max(expected - risk * risk * job.hazards[time, 1], MIN_HESSIAN)


class Cox(Loss):
    def __init__(self, params: Params, targets: Targets, communicator: Communicator) -> None:
        super().__init__(params, targets, communicator)
        if self.communicator.size > 1:
            raise HornbeamError(
                f"{self.name} compares each row with all that outlive it, so it needs them in one process. "
                "Use survival:aft on a cluster."
            )
        self.events = Events.of(targets, self.name)
        if len(self.events.counts) == 1:
            raise HornbeamError(f"{self.name} needs an event, a label above 0, but every row is censored.")

    def estimate_intercept(self, team: Team) -> Array:
        return np.zeros(1)  # the likelihood is the same for any

    def bind(self, gradients: Gradients, team: Team) -> Callable[[int], None]:
        risks, update_risks = bind_risks(self.events, gradients.margins[0], team)
        job = Fitting(risks, gradients, np.zeros((len(risks.at_risk), 2)), risks.parts)
        accumulate, differentiate = Kernel(_accumulate_hazards, job), runner(_differentiate, job, team)

        def fill(round_number: int) -> None:
            update_risks()
            accumulate()
            differentiate()

        return fill
