"""Explanations of a Booster or an estimator."""

from typing import Any

from hornbeam.core import Booster, DMatrix
from hornbeam.core.pinning import pinned
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array

__all__ = ["shap_values"]


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[Array, Array]:
    """Each feature's SHAP value, and the bias. They sum to the margin, with or without `output_margin`."""
    if X_background is not None:
        raise NotImplementedError("SHAP values follow the trees' own covers, so they take no X_background.")
    if isinstance(X, DMatrix) and missing is not None:
        raise HornbeamError("A DMatrix has its missing values marked already.")
    booster = model = pinned(model)
    if not isinstance(model, Booster):
        booster, iteration_range = model.get_booster(), model._rounds(iteration_range)
        missing = model.missing if missing is None else missing
    values = booster.predict(
        X if isinstance(X, DMatrix) else DMatrix(X, missing=missing),
        pred_contribs=True,
        validate_features=validate_features,
        iteration_range=iteration_range,
    )
    return values[..., :-1], values[..., -1]
