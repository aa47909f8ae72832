"""The arrays through which a loss and a tree builder talk."""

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
            margins=aligned((outputs, rows), np.float64, zeroed=True),
            grad=aligned((outputs, rows), np.float32, zeroed=True),
            hess=aligned((outputs, rows), np.float32, zeroed=True),
        )
