"""Metrics that sweep a threshold from the highest score down."""

import math
import operator
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError, warn
from hornbeam.metrics.base import Measure, Metric
from hornbeam.metrics.ranking import OverMixedQueries, QueryArgs
from hornbeam.model.links import softmax
from hornbeam.objectives.labels import BINARY, UNIT_INTERVAL
from hornbeam.objectives.ordering import code_mask, end_of_tie, key_of
from hornbeam.objectives.rows import NO_WEIGHTS
from hornbeam.objectives.softmax import checked_classes
from hornbeam.runtime import Array, Kernel, Record, compiled, sums
from hornbeam.runtime.elementary import TINY, log1p

ROWS_PER_THREAD = 50_000  # sorting fewer than this does not pay for a thread
BACKGROUND = 10.0


@compiled
def _roc_piece(hits: float, misses: float, new_hits: float, new_misses: float) -> float:
    """The area that a tie adds to the ROC curve."""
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
def _area(piece: Any, keys: Array, mask: int, labels: Array, weights: Array, is_weighted: int) -> Any:
    """The area under the curve, and the weight of all hits and misses. Labels and weights are by code."""
    area = hits = misses = 0.0
    first = 0
    while first < len(keys):
        end = end_of_tie(keys, first, mask)
        new_hits = new_misses = 0.0
        for key in keys[first:end]:
            label = labels[key & mask]
            weight = weights[key & mask] if is_weighted else 1.0
            new_hits, new_misses = new_hits + label * weight, new_misses + (1.0 - label) * weight
        area += piece(hits, misses, new_hits, new_misses)
        hits, misses = hits + new_hits, misses + new_misses
        first = end
    return area, hits, misses


class SweepArgs(Record):
    """The arguments of the kernels that order the rows of a curve and find its area."""

    piece: Any  # compiled: the area that one tie adds
    scores: Array
    codes_are_classes: int  # where a row's class is all that counts of it; otherwise its code is its number
    classes: Array  # (rows,) uint8
    labels: Array  # by code
    weights: Array  # by code
    is_weighted: int
    keys: Array
    result: Array  # area, hits, misses


@compiled
def _make_keys(args: SweepArgs) -> None:
    keys, scores, classes = args.keys, args.scores, args.classes
    mask = code_mask(len(args.labels))
    if args.codes_are_classes:
        for row in range(len(keys)):
            keys[row] = key_of(scores[row], classes[row], mask)
    else:
        for row in range(len(keys)):
            keys[row] = key_of(scores[row], row, mask)


@compiled
def _sweep(args: SweepArgs) -> None:
    mask = code_mask(len(args.labels))
    area, hits, misses = _area(args.piece, args.keys, mask, args.labels, args.weights, args.is_weighted)
    args.result[0], args.result[1], args.result[2] = area, hits, misses


class ThresholdCurve:
    """The ROC or precision-recall curve of one column of scores against one of labels."""

    def __init__(self, piece: Any, scores: Array, labels: Array, weights: Array | None) -> None:
        self.hits, self.misses = (sums.mean(each, weights) for each in (labels, 1 - labels))
        by_class = weights is None and bool(((labels == 0) | (labels == 1)).all())
        self._args = SweepArgs(
            piece=piece,
            scores=scores,
            codes_are_classes=by_class,
            classes=labels.astype(np.uint8),
            labels=np.array([0.0, 1.0]) if by_class else labels,
            weights=NO_WEIGHTS if weights is None else weights / sums.total(weights),
            is_weighted=weights is not None,
            keys=np.empty(len(scores), np.int64),
            result=np.empty(3),
        )
        self._make_keys, self._sweep = Kernel(_make_keys, self._args), Kernel(_sweep, self._args)

    def measure(self) -> list[float]:
        """The area, and the weight of the hits and of the misses, as the scores now stand."""
        self._make_keys()
        self._args.keys.sort()
        self._sweep()
        return list(self._args.result.tolist())


class Area(Metric):
    """The area under a curve.

    It is the mean over columns of labels, or over the classes present, each taken against the rest.
    """

    maximised = orders_rows = True
    piece: Any
    weighs_classes = False

    def __post_init__(self) -> None:
        if self.has_classes:
            classes = checked_classes(self.targets, self.name, self.outputs)
            self.labels = classes == np.arange(self.outputs)[:, None]
        else:
            self.labels = self.checked_labels(UNIT_INTERVAL)

    def share_of(self, area: float, hits: float, misses: float) -> float:
        """The area as a share of the largest possible."""
        return area / hits

    def bind(self, margins: Array) -> Measure:
        weights = self.row_weights
        scores = np.empty_like(margins) if self.has_classes else margins
        columns = zip(scores, np.broadcast_to(self.labels, scores.shape), strict=True)
        piece = type(self).piece
        curves = [ThresholdCurve(piece, each, labels.astype(float), weights) for each, labels in columns]
        if self.has_classes:
            curves = [curve for curve in curves if curve.hits > 0]
        if not all(curve.hits > 0 and curve.misses > 0 for curve in curves):
            warn(f"{self.name} is NaN, because the data holds only one class.")
            return lambda: math.nan
        importance = [curve.hits if self.has_classes and self.weighs_classes else 1.0 for curve in curves]
        map_curves: Any = self.team.map if margins.size > 2 * ROWS_PER_THREAD else map

        def measure() -> float:
            if self.has_classes:
                scores[:] = softmax(margins.T).T
            areas = [self.share_of(*result) for result in map_curves(ThresholdCurve.measure, curves)]
            return math.fsum(map(operator.mul, areas, importance)) / math.fsum(importance)

        return measure


class RocArea(Area):
    """The area under the ROC curve."""

    piece = staticmethod(_roc_piece)
    weighs_classes = True

    def share_of(self, area: float, hits: float, misses: float) -> float:
        return area / hits / misses


class PrecisionRecallArea(Area):
    """The area under the precision-recall curve."""

    piece = staticmethod(_precision_piece)


class QueryPrecisionRecallArea(OverMixedQueries):
    """The area under each query's precision-recall curve."""

    @staticmethod
    @compiled
    def score(args: QueryArgs, thread: int, labels: Array, keys: Array, mask: int) -> float:
        area, hits, _ = _area(_precision_piece, keys, mask, labels, labels, False)
        return float(area / max(hits, 1.0))


class Significance(Metric):
    """The approximate median significance of selecting a top share of the rows, or the best of any share."""

    maximised = takes_argument = orders_rows = True

    def __post_init__(self) -> None:
        self.need_one_output()
        if self.argument is None or not 0 <= self.argument <= 1:
            raise HornbeamError(f"{self.name} needs a share of the rows from 0 to 1, as in ams@0.15.")
        weights = np.ones(self.targets.rows) if self.row_weights is None else self.row_weights
        labels = self.checked_labels(BINARY)[0]
        self._rows = np.flatnonzero(weights)
        self._weights = [(each * weights)[self._rows] for each in (labels, 1 - labels)]  # signal, background
        self._selected = int(self.argument * len(self._rows))

    def bind(self, margins: Array) -> Measure:
        return lambda: self._significance(margins[0, self._rows])

    def _significance(self, scores: Array) -> float:
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        signal, background = (self._selected_sums(each[order], ends) for each in self._weights)
        background = background + BACKGROUND
        return math.sqrt(max(0.0, 2 * ((signal + background) * log1p(signal / background) - signal).max()))

    def _selected_sums(self, weights: Array, ends: Array) -> Array:
        """The weight above the threshold, or if there is none, above the end of each tie."""
        by_tie = np.append(0, np.cumsum(weights)[ends])
        # Of a tie across the threshold, the same part of each row is taken.
        return np.interp([self._selected], np.append(0, ends + 1), by_tie) if self._selected else by_tie
