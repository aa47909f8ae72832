"""Calling the user's own objectives and metrics, which see what `Booster.predict` would give."""

from typing import Any

from hornbeam.boosting.custom import Derivatives
from hornbeam.core.arguments import CustomObjective
from hornbeam.core.booster.predicting import finish
from hornbeam.core.dmatrix import DMatrix
from hornbeam.errors import HornbeamError
from hornbeam.model.model import Model
from hornbeam.objective import Objective, TreeObjective
from hornbeam.runtime import Array


def derivatives_from(
    objective: CustomObjective, model: Model, dtrain: DMatrix, iteration: int
) -> Derivatives:
    """A custom objective in the form that the learner calls, with `(outputs, rows)` margins."""

    def derivatives(margins: Array) -> tuple[Any, Any]:
        shown = finish(model.params, margins.T.copy(), output_margin=True, strict_shape=False)
        if not isinstance(objective, Objective):
            return objective(shown, dtrain), None
        pair: Any = objective(iteration, shown, dtrain)
        return pair, objective.split_grad(iteration, *pair) if isinstance(objective, TreeObjective) else None

    return derivatives


def with_scores(built_in: list[tuple[str, float]], result: Any) -> list[tuple[str, float]]:
    """The built-in scores and a custom metric's `result`, which replaces any of the same name."""
    try:
        pairs = [result] if isinstance(result[0], str) else result
        custom = {str(name): float(score) for name, score in pairs}
    except (TypeError, ValueError, LookupError):
        raise HornbeamError(
            f"A custom metric must return (name, score) or a list of those, not {result!r}."
        ) from None
    return [*(pair for pair in built_in if pair[0] not in custom), *custom.items()]
