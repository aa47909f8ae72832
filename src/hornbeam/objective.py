"""Custom objectives as classes. A plain function `(margins, dtrain)` serves as well."""

from abc import ABC, abstractmethod
from typing import Any


class Objective(ABC):
    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: Any) -> tuple[Any, Any]:
        """The gradients and hessians at the margins `y_pred`."""


class TreeObjective(Objective):
    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Gradients of fewer outputs to choose a vector tree's splits by. Its leaves use the whole ones."""
        return None
