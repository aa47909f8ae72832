"""LambdaMART for NDCG, for average precision and for the number of pairs in order."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.gradients import Gradients
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.objectives import lambda_pairs
from hornbeam.objectives.base import Loss
from hornbeam.objectives.labels import ANY, BINARY, Domain
from hornbeam.objectives.pointwise import MIN_HESSIAN
from hornbeam.objectives.queries import DEFAULT_CUT_OFF, Queries, grade_domain
from hornbeam.objectives.rows import runner
from hornbeam.params import Params
from hornbeam.runtime import Array, aligned, sums
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.draws import stream
from hornbeam.runtime.elementary import exp, log
from hornbeam.runtime.team import Team
from hornbeam.system.once import once

LONGEST_QUERY = 2**24  # ranks are held in float32
MAX_PARTNERS = 10_000
BIAS_NAMES = ("ti+", "tj-")  # as in XGBoost's files
UNUSED = np.empty(0, np.int64)


class LambdaMart(Loss):
    set_changes: Any

    def __init__(self, params: Params, targets: Targets, communicator: Communicator) -> None:
        super().__init__(params, targets, communicator)
        if targets.query_starts is None:
            raise HornbeamError(f"{self.name} needs queries: give the data qid or group. One group is fine.")
        self.queries = Queries(targets, self.name, self.domain(), communicator)
        self.drawn = params.lambdarank_pair_method == "mean"
        self.count = params.lambdarank_num_pair_per_sample or (1 if self.drawn else DEFAULT_CUT_OFF)
        self._check_limits()
        if self.weights is not None:
            weights = self.queries.weights
            used = int(self.communicator.allreduce_sum(np.count_nonzero(weights)))
            self.weights = self.weights * (used / sums.total(weights, self.communicator))
        if params.lambdarank_unbiased:
            self.state.update({name: np.ones(self._tracked_places()) for name in BIAS_NAMES})

    @classmethod
    def metric_argument(cls, params: Params) -> str | None:
        if params.lambdarank_pair_method == "mean":
            return None
        return str(params.lambdarank_num_pair_per_sample or DEFAULT_CUT_OFF)

    def _tracked_places(self) -> int:
        """How many of a query's first places have a bias of their own."""
        if self.drawn:
            return min(self.queries.longest, DEFAULT_CUT_OFF)
        return min(self.count, max(self.queries.longest, DEFAULT_CUT_OFF))

    def _check_limits(self) -> None:
        if self.queries.longest > LONGEST_QUERY:
            raise HornbeamError(f"A query has {self.queries.longest} rows; the limit is {LONGEST_QUERY}.")
        if self.drawn and self.count > MAX_PARTNERS:
            raise HornbeamError(
                f"lambdarank_num_pair_per_sample is {self.count}; for 'mean' the limit is {MAX_PARTNERS}."
            )

    @abstractmethod
    def domain(self) -> Domain: ...

    @abstractmethod
    def gains(self) -> Array:
        """By position. See `pairs` for their meaning."""

    def estimate_intercept(self, team: Team) -> Array:
        return np.zeros(1)  # only differences between scores count

    def bind(self, gradients: Gradients, team: Team) -> Callable[[int], None]:
        job = self._pairing(gradients, team)
        run = runner(lambda_pairs.differentiate, job, team)

        def fill(round_number: int) -> None:
            if self.drawn:
                job.draws.key[0] = stream(self.params.seed, f"pairs {round_number}")
            if job.unbiased:
                self._read_biases(job.biases)
            run()
            if job.unbiased:
                self._learn_biases(job.biases)

        return fill

    def _pairing(self, gradients: Gradients, team: Team) -> lambda_pairs.Pairing:
        queries, params = self.queries, self.params
        layout = queries.layout(team)
        threads, width = len(layout.keys), (queries.longest // 16 + 1) * 16
        grading = (queries.by_label, queries.grades, queries.grade_starts) if self.drawn else (UNUSED,) * 3
        ids = self.targets.id_of(queries.rows).astype(np.int64) if self.drawn else UNUSED
        draws = lambda_pairs.Draws(np.zeros(1, np.int64), np.empty((threads, width), np.int32), ids, *grading)
        tracked, costed = (
            (self._tracked_places(), len(queries.rows)) if params.lambdarank_unbiased else (0, 0)
        )
        return lambda_pairs.Pairing(
            layout=layout,
            gradients=gradients,
            gains=self.gains().astype(np.float32),
            discounts=queries.discounts,
            set_changes=type(self).set_changes,
            add_pairs=lambda_pairs.drawn_pairs if self.drawn else lambda_pairs.top_pairs,
            count=self.count,
            lanes=1 if self.drawn else lambda_pairs.LANES,
            draws=draws,
            unbiased=params.lambdarank_unbiased,
            biases=lambda_pairs.Biases(np.ones((2, tracked)), np.zeros((2, costed), np.float32)),
            normalise=params.lambdarank_normalization,
            normalise_scores=params.lambdarank_score_normalization,
            work=aligned((threads, lambda_pairs.WORK_ROWS, width), np.float32, zeroed=True),
            parts=len(layout.part_starts) - 1,
        )

    def _read_biases(self, biases: lambda_pairs.Biases) -> None:
        for factors, name in zip(biases.factors, BIAS_NAMES, strict=True):
            known = self.state[name][: len(factors)]
            factors[: len(known)] = known

    @once
    def _by_place(self) -> tuple[Array, list[int]]:
        """The positions at each tracked place in turn, and where each place's start."""
        order = np.argsort(self.queries.place, kind="stable")
        starts = np.searchsorted(self.queries.place[order], np.arange(self._tracked_places() + 1))
        return order[: starts[-1]], starts.tolist()

    def _learn_biases(self, biases: lambda_pairs.Biases) -> None:
        """A place's bias is its cost over the first place's, drawn towards 1 by a root."""
        queries, root = self.queries, 1 + self.params.lambdarank_bias_norm
        positions, starts = self._by_place
        weights = 1.0 if self.weights is None else queries.weights[queries.query_of[positions]]
        for costs, name in zip(biases.costs, BIAS_NAMES, strict=True):
            totals = np.array(
                sums.values_of(sums.tally_spans(costs[positions] * weights, starts), self.communicator)
            )
            if totals[0] > MIN_HESSIAN:
                self.state[name] = np.where(totals > 0, exp(log(totals / totals[0]) / root), 0.0)


class Ndcg(LambdaMart):
    set_changes = staticmethod(lambda_pairs.discount_changes)

    def domain(self) -> Domain:
        return grade_domain(self.params)

    def gains(self) -> Array:
        return self.queries.normalised_gains(self.params, self.queries.longest if self.drawn else self.count)


class AveragePrecision(LambdaMart):
    set_changes = staticmethod(lambda_pairs.precision_changes)

    def domain(self) -> Domain:
        return BINARY

    def gains(self) -> Array:
        return self.queries.shares(self.queries.labels, self.queries.totals(self.queries.labels))


class Pairwise(LambdaMart):
    set_changes = staticmethod(lambda_pairs.constant_changes)

    def domain(self) -> Domain:
        return ANY

    def gains(self) -> Array:
        return -self.queries.higher_grades
