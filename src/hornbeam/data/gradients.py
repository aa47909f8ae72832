"""The arrays through which a loss and a tree grower talk."""

from typing import Self

import numpy as np

from hornbeam.runtime import Array, Record, aligned


class Gradients(Record):
    """A loss fills `grad` and `hess` from `margins`. A grower reads them and adds its leaves to `margins`."""

    margins: Array  # (outputs, rows) float64
    grad: Array  # (outputs, rows) float32, before row weights
    hess: Array

    @classmethod
    def empty(cls, outputs: int, rows: int) -> Self:
        return cls(
            *(aligned((outputs, rows), dtype, zeroed=True) for dtype in (np.float64, np.float32, np.float32))
        )
