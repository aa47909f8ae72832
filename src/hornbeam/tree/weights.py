"""How much each row counts in one tree."""

from typing import Self

import numpy as np

from hornbeam.runtime import Array, Const, Record, compiled

# Past these limits, whole weights would force histograms to be emptied too often, and are used as scales.
MOST_COPIES, MOST_MEAN_COPIES, FEW_ROWS = 2**12, 16, 2**16


class RowWeights(Record):
    """A gradient is scaled, then rounded, then counted `copies` times: a weight of 3 is three rows."""

    scales: Array  # float64, or empty for all 1
    copies: Array  # uint16, or empty for all 1. A row with none is left out
    scaled: Const
    copied: Const
    total_copies: int  # at least their sum
    most_copies: int

    @classmethod
    def of(cls, weights: Array | None, rows: int) -> Self:
        no_scales, no_copies = np.empty(0), np.empty(0, np.uint16)
        if weights is None:
            return cls(no_scales, no_copies, False, False, rows, 1)
        most, total, used = weights.max(), weights.sum(), int(np.count_nonzero(weights))
        if most <= MOST_COPIES and total <= max(FEW_ROWS, MOST_MEAN_COPIES * used):
            copies = weights.astype(np.uint16)
            if (copies == weights).all():
                return cls(no_scales, copies, False, True, int(total), int(most))
        return cls(
            weights,
            no_copies if used == rows else (weights > 0).astype(np.uint16),
            True,
            used < rows,
            used,
            1,
        )


@compiled
def scale_of(weights: RowWeights, row: int) -> float:
    scale: float = weights.scales[row] if weights.scaled else 1.0
    return scale


@compiled
def copies_of(weights: RowWeights, row: int) -> int:
    copies: int = weights.copies[row] if weights.copied else 1
    return copies
