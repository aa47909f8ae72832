"""Metrics that sweep a threshold from the highest score down."""

import math
import operator
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError, warn
from hornbeam.metrics.base import Measure, Metric, Request
from hornbeam.metrics.ranking import OverMixedQueries, Rankings
from hornbeam.model.links import softmax
from hornbeam.objectives.labels import BINARY, UNIT_INTERVAL
from hornbeam.objectives.ordering import code_mask, end_of_tie, key_of
from hornbeam.objectives.softmax import class_labels
from hornbeam.runtime import Array, Kernel, Record, compiled, sums
from hornbeam.runtime.elementary import TINY, log1p

ROWS_PER_THREAD = 50_000  # sorting fewer than this does not pay for a thread
BACKGROUND = 10.0


@compiled
def _roc_piece(hits: float, misses: float, new_hits: float, new_misses: float) -> float:
    return new_misses * (hits + 0.5 * new_hits)


@compiled
def _precision_piece(hits: float, misses: float, new_hits: float, new_misses: float) -> Any:
    """The integral of precision over hits, as a tie's hits and misses come in at steady rates."""
    if new_hits <= 0.0:
        return 0.0
    seen, rate = hits + misses, new_hits / (new_hits + new_misses)
    growth = log1p(min((new_hits + new_misses) / max(seen, TINY), 1e300))
    return rate * (new_hits + (hits - rate * seen) * growth)


@compiled
def _area(piece: Any, keys: Any, mask: int, labels: Any, weights: Any) -> tuple[float, float, float]:
    """The area under the curve, and the weight of all hits and misses. Labels and weights are by code."""
    area = hits = misses = 0.0
    first = 0
    while first < len(keys):
        end, new_hits, new_misses = end_of_tie(keys, first, mask), 0.0, 0.0
        for key in keys[first:end]:
            label, weight = labels[key & mask], weights[key & mask] if len(weights) else 1.0
            new_hits, new_misses = new_hits + label * weight, new_misses + (1.0 - label) * weight
        area += piece(hits, misses, new_hits, new_misses)
        hits, misses, first = hits + new_hits, misses + new_misses, end
    return area, hits, misses


class Sweep(Record):
    piece: Any
    scores: Array
    classes: (
        Array  # (rows,) uint8 codes if they are all that a row needs; otherwise empty, and a row is its code
    )
    labels: Array  # by code
    weights: Array  # by code, or empty
    keys: Array
    result: Array  # area, hits, misses


@compiled
def _make_keys(job: Sweep) -> None:
    mask, keys, scores, classes = code_mask(len(job.labels)), job.keys, job.scores, job.classes
    if len(classes):
        for row in range(len(keys)):
            keys[row] = key_of(scores[row], classes[row], mask)
    else:
        for row in range(len(keys)):
            keys[row] = key_of(scores[row], row, mask)


@compiled
def _sweep(job: Sweep) -> None:
    area, hits, misses = _area(job.piece, job.keys, code_mask(len(job.labels)), job.labels, job.weights)
    job.result[0], job.result[1], job.result[2] = area, hits, misses


class Curve:
    """One column of scores against one of labels."""

    def __init__(self, piece: Any, scores: Array, labels: Array, weights: Array | None) -> None:
        self.hits, self.misses = (sums.mean(each, weights) for each in (labels, 1 - labels))
        classes = np.empty(0, np.uint8)
        if weights is None and ((labels == 0) | (labels == 1)).all():
            classes, labels = labels.astype(np.uint8), np.array([0.0, 1.0])
        shares = np.empty(0) if weights is None else weights / sums.total(weights)
        self._job = Sweep(
            piece, scores, classes, labels, shares, np.empty(len(scores), np.int64), np.empty(3)
        )
        self._make_keys, self._sweep = Kernel(_make_keys, self._job), Kernel(_sweep, self._job)

    def measure(self) -> list[float]:
        self._make_keys()
        self._job.keys.sort()
        self._sweep()
        return list(self._job.result.tolist())


class Area(Metric):
    """The mean over columns of labels, or over the classes present, each taken against the rest."""

    maximised = orders_rows = True
    piece: Any
    weighs_classes = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if request.has_classes:
            classes = class_labels(request.targets, self.name, request.outputs)
            self.labels = classes == np.arange(request.outputs)[:, None]
        else:
            self.labels = request.labels(UNIT_INTERVAL)

    def share_of(self, area: float, hits: float, misses: float) -> float:
        return area / hits

    def bind(self, margins: Array) -> Measure:
        request, weights = self.request, self.request.weights
        scores = np.empty_like(margins) if request.has_classes else margins
        columns = zip(scores, np.broadcast_to(self.labels, scores.shape), strict=True)
        curves = [
            Curve(type(self).piece, each, labels.astype(np.float64), weights) for each, labels in columns
        ]
        if request.has_classes:
            curves = [curve for curve in curves if curve.hits > 0]
        if not all(curve.hits > 0 and curve.misses > 0 for curve in curves):
            warn(f"{self.name} is NaN, because the data holds only one class.")
            return lambda: math.nan
        importance = [curve.hits if request.has_classes and self.weighs_classes else 1.0 for curve in curves]
        map_curves: Any = request.team.map if margins.size > 2 * ROWS_PER_THREAD else map

        def measure() -> float:
            if request.has_classes:
                scores[:] = softmax(margins.T).T
            areas = [self.share_of(*result) for result in map_curves(Curve.measure, curves)]
            return math.fsum(map(operator.mul, areas, importance)) / math.fsum(importance)

        return measure


class RocArea(Area):
    piece = staticmethod(_roc_piece)
    weighs_classes = True

    def share_of(self, area: float, hits: float, misses: float) -> float:
        return area / hits / misses


class PrecisionRecallArea(Area):
    piece = staticmethod(_precision_piece)


class QueryPrecisionRecallArea(OverMixedQueries):
    def gains(self) -> Array:
        return self.queries.labels

    @staticmethod
    @compiled
    def score(job: Rankings, thread: int, labels: Any, keys: Any, mask: int) -> float:
        area, hits, _ = _area(_precision_piece, keys, mask, labels, labels[0:0])
        return area / max(hits, 1.0)


class Significance(Metric):
    """The approximate median significance of selecting a top share of the rows, or the best of any share."""

    maximised = takes_argument = orders_rows = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        request.need_one_output()
        if request.argument is None or not 0 <= request.argument <= 1:
            raise HornbeamError(f"{self.name} needs a share of the rows from 0 to 1, as in ams@0.15.")
        weights = np.ones(request.targets.rows) if request.weights is None else request.weights
        labels = request.labels(BINARY)[0]
        self._rows = np.flatnonzero(weights)
        self._signal, self._background = ((each * weights)[self._rows] for each in (labels, 1 - labels))
        self._selected = int(request.argument * len(self._rows))

    def bind(self, margins: Array) -> Measure:
        return lambda: self._significance(margins[0, self._rows])

    def _significance(self, scores: Array) -> float:
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        sums_by_tie = (
            np.append(0, np.cumsum(each[order])[ends]) for each in (self._signal, self._background)
        )
        if self._selected:  # of a tie across the threshold, the same part of each row is taken
            sums_by_tie = (np.interp([self._selected], np.append(0, ends + 1), each) for each in sums_by_tie)
        signal, background = sums_by_tie
        background = background + BACKGROUND
        return math.sqrt(max(0.0, 2 * ((signal + background) * log1p(signal / background) - signal).max()))
