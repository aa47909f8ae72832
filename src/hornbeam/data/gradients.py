"""The arrays through which a loss and a tree tree builder talk."""

from typing import Self

import numpy as np

from hornbeam.runtime import Array, Record, aligned


class Gradients(Record):
    """Margins and their gradients. A loss fills the gradients, and a tree builder adds to the margins."""

    margins: Array  # (outputs, rows) float64
    grad: Array  # (outputs, rows) float32, before row weights
    hess: Array

    @classmethod
    def empty(cls, outputs: int, rows: int) -> Self:
        return cls(
            *(aligned((outputs, rows), dtype, zeroed=True) for dtype in (np.float64, np.float32, np.float32))
        )
