"""Custom objectives as classes. A plain function `(margins, dtrain)` serves as well."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from hornbeam.runtime import Array
from hornbeam.typing import ArrayLike

if TYPE_CHECKING:
    from hornbeam.core import DMatrix

__all__ = ["Objective", "TreeObjective"]


class Objective(ABC):
    """The base of a custom objective that is told the round's number. An instance is given as `obj`.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> class SquaredError(xgb.objective.Objective):
    ...     def __call__(self, iteration, y_pred, dtrain):
    ...         return y_pred - dtrain.get_label(), np.ones_like(y_pred)
    >>> booster = xgb.train({}, xgb.DMatrix([[0.0], [1.0]], [0, 1]), 5, obj=SquaredError())
    """

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Array, dtrain: "DMatrix") -> tuple[ArrayLike, ArrayLike]:
        """Compute the derivatives of the loss.

        Parameters
        ----------
        iteration : int
            The round's number.
        y_pred : array of shape (rows,) or (rows, outputs)
            The margins.
        dtrain : DMatrix
            The training set.

        Returns
        -------
        grad, hess : arrays of the shape of `y_pred`
            The gradients and hessians, with any row weights applied.
        """


class TreeObjective(Objective):
    """A custom objective that may choose a vector tree's splits by fewer outputs than its leaves have."""

    def split_grad(self, iteration: int, grad: Array, hess: Array) -> tuple[ArrayLike, ArrayLike] | None:
        """Reduce the derivatives to those that choose the splits. Leaves use the whole ones.

        Parameters
        ----------
        iteration : int
            The round's number.
        grad, hess : arrays of shape (rows, outputs)
            What the objective returned.

        Returns
        -------
        pair of arrays of shape (rows, fewer outputs), or None
            None, the default, reduces nothing.
        """
        return None
