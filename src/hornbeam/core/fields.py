"""A DMatrix's labels, weights and the like, by XGBoost's names."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.cuda import on_host
from hornbeam.data.targets import Targets, by_row, read_feature_weights, read_targets
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import LOCAL, Communicator
from hornbeam.storage.data import DMatrixData

FLOAT_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")
TOLERATED_ROUNDING = 1e-4  # of the range of the values


def with_fields(data: DMatrixData, **fields: Any) -> DMatrixData:
    """The data with new fields. None keeps one, and an empty array, as an absent field reads, removes it."""
    given = {
        name: None if _is_empty(value) else on_host(value)
        for name, value in fields.items()
        if value is not None
    }
    if "feature_weights" in given:
        weights = read_feature_weights(given.pop("feature_weights"), data.schema.columns)
        data = replace(data, feature_weights=weights)
    if not given:
        return data
    old = data.targets
    kept = old.as_given() | ({"qid": None} if "group" in given else {})
    targets = read_targets(old.rows, **kept | given, communicator=data.communicator, row_ids=old.row_ids)
    return replace(data, targets=targets)


def _is_empty(value: Any) -> bool:
    return value == [] if isinstance(value, list) else getattr(value, "shape", None) == (0,)


def _stored(data: DMatrixData, field: str) -> Array | None:
    targets = data.targets
    return {
        "label": by_row(targets.labels),
        "weight": targets.weights,
        "base_margin": by_row(targets.base_margin),
        "label_lower_bound": targets.lower_bound,
        "label_upper_bound": targets.upper_bound,
        "feature_weights": data.feature_weights,
    }[field]


def present(data: DMatrixData) -> list[str]:
    """The names of the fields that are set."""
    names = [field for field in FLOAT_FIELDS if _stored(data, field) is not None]
    return names if data.targets.query_starts is None else [*names, "queries"]


def agree_on_types(data: DMatrixData) -> None:
    """Have the workers show each field in the type that suits all their rows."""
    for field in FLOAT_FIELDS:
        if (values := _stored(data, field)) is not None:
            data.shown_types[field] = _narrowest_type(values, data.communicator)


def float_field(data: DMatrixData, field: str) -> Array:
    """A copy of a field, since custom objectives are free to write into it."""
    check_field(field, FLOAT_FIELDS)
    values = _stored(data, field)
    if values is None or not values.size:
        return np.empty(0, np.float32)
    if field not in data.shown_types:
        data.shown_types[field] = _narrowest_type(values)
    return np.array(values, data.shown_types[field], order="C")


def query_starts(targets: Targets) -> Array:
    """The field `group_ptr`: where each query's rows begin, and where the last one's end."""
    if targets.query_starts is None or targets.query_rows is None:
        return np.empty(0, np.uint32)
    if (np.diff(targets.query_rows) < 0).any():
        raise HornbeamError(
            "The queries' rows are interleaved, so sizes cannot describe them. Sort the rows by qid."
        )
    return targets.query_starts.astype(np.uint32)


def check_field(field: str, known: tuple[str, ...]) -> None:
    """Refuse a field that is not `known`."""
    if field not in known:
        raise HornbeamError(f"The field must be one of {', '.join(known)}, not {field!r}.")


def _narrowest_type(values: Array, communicator: Communicator = LOCAL) -> type:
    """float32 as in XGBoost, unless that would blur the differences between values."""
    finite = values[np.isfinite(values)]
    least = float(communicator.allreduce(finite.min(initial=np.inf), min))
    most = float(communicator.allreduce(finite.max(initial=-np.inf), max))
    size = max(most, -least)
    blurs = most > least and size * 2.0**-24 > TOLERATED_ROUNDING * (most - least)
    return np.float64 if blurs or size >= 2.0**127 else np.float32
