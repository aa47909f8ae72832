"""Labels, weights and the like, from lists, arrays, series and frames."""

import reprlib
from typing import Any

import numpy as np

from hornbeam.data.readers.columns import is_missing
from hornbeam.data.readers.numbers import has_mask
from hornbeam.data.readers.sparse import is_sparse, read_sparse, to_scipy
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array


def read_numbers(name: str, given: Any) -> Array:
    """A new float64 array of the same shape, with NaN for whatever stands for missing."""
    values = _as_array(name, given)
    if values.dtype.kind in "OUT":
        numbers = np.array([_number(name, value) for value in values.ravel().tolist()]).reshape(values.shape)
    elif values.dtype.kind in "fiub":
        numbers = values.astype(np.float64)
    elif values.dtype.kind == "c":
        raise HornbeamError(f"Complex data not supported: {name} has the type {values.dtype}.")
    else:
        raise HornbeamError(
            f"{name} must hold numbers, not values such as {reprlib.repr(values.flat[:1].tolist())}."
        )
    if has_mask(given):
        numbers[np.ma.getmaskarray(given)] = np.nan
    return numbers


def read_vector(name: str, given: Any) -> Array:
    return _flat(name, read_numbers(name, given))


def read_ids(name: str, given: Any) -> Array:
    """A vector of any type, with nothing missing. Large integers stay exact."""
    ids = _flat(name, _as_array(name, given))
    gaps = np.fromiter(map(is_missing, ids), bool) if ids.dtype.kind == "O" else ids != ids
    if has_mask(given):
        gaps |= np.ma.getmaskarray(given).ravel()
    if gaps.any():
        raise HornbeamError(f"{name} is missing at row {gaps.argmax()}.")
    return ids


def refuse_rows(name: str, values: Array, bad: Array, rule: str, unit: str = "row") -> None:
    """If any value is `bad`, raise an error that shows the first, and the `rule` that it breaks."""
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        shown = str(values[first]).replace("nan", "NaN").replace("inf", "infinity")
        raise HornbeamError(f"{name} must be {rule}, but is {shown} at {unit} {first[0]}.")


def _as_array(name: str, given: Any) -> Array:
    if is_sparse(given) and given.ndim == 2:
        given = to_scipy(read_sparse(given)).toarray()
    try:
        return np.asarray(given)
    except ValueError as error:
        raise HornbeamError(f"{name} is not a regular array: {error}") from None


def _flat(name: str, values: Array) -> Array:
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise HornbeamError(f"{name} must be a vector, not of shape {values.shape}.")
    return values.ravel()


def _number(name: str, value: Any) -> float:
    try:
        return np.nan if is_missing(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise HornbeamError(f"{name} must hold numbers, not values such as {reprlib.repr(value)}.") from None
