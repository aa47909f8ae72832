"""How much each row counts in one tree."""

from typing import Self

import numpy as np

from hornbeam.runtime import Array, Const, Record, compiled
from hornbeam.runtime.peers import ALONE, Peers

# Past these limits, whole weights would force histograms to be emptied too often, and are used as scales.
MOST_COPIES, MOST_MEAN_COPIES, FEW_ROWS = 2**12, 16, 2**16
MOST_ROWS = 2**34 - 1  # and copies, with the peers': with more, histograms would round


class RowWeights(Record):
    """A gradient is scaled, then rounded, then counted `copies` times: a weight of 3 is three rows."""

    scales: Array  # float64, or empty for all 1
    copies: Array  # uint16, or empty for all 1. A row with none is left out
    scaled: Const
    copied: Const
    total_copies: int  # at least their sum, the peers' included
    most_copies: int

    @classmethod
    def of(cls, weights: Array | None, rows: int, peers: Peers = ALONE) -> Self:
        no_scales, no_copies, rows = np.empty(0), np.empty(0, np.uint16), int(peers.total(rows))
        if weights is None:
            return cls(no_scales, no_copies, False, False, rows, 1)
        most, used = peers.combine(weights.max(initial=0), max), int(peers.total(np.count_nonzero(weights)))
        if most <= MOST_COPIES:
            copies = weights.astype(np.uint16)
            total, fractions = peers.total([copies.sum(dtype=np.int64), np.count_nonzero(copies != weights)])
            if not fractions and total <= min(max(FEW_ROWS, MOST_MEAN_COPIES * used), MOST_ROWS):
                return cls(no_scales, copies, False, True, int(total), int(most))
        copies = no_copies if used == rows else (weights > 0).astype(np.uint16)
        return cls(weights, copies, True, used < rows, used, 1)


@compiled
def scale_of(weights: RowWeights, row: int) -> float:
    scale: float = weights.scales[row] if weights.scaled else 1.0
    return scale


@compiled
def copies_of(weights: RowWeights, row: int) -> int:
    copies: int = weights.copies[row] if weights.copied else 1
    return copies
