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


def with_fields(samples: DMatrixData, **fields: Any) -> DMatrixData:
    """None leaves a field as it is. An empty array, which is how an absent field reads, removes it."""
    given = {
        name: None if _is_empty(value) else on_host(value)
        for name, value in fields.items()
        if value is not None
    }
    if "feature_weights" in given:
        weights = read_feature_weights(given.pop("feature_weights"), samples.schema.columns)
        samples = replace(samples, feature_weights=weights)
    if not given:
        return samples
    kept = samples.targets.as_given() | ({"qid": None} if "group" in given else {})
    old = samples.targets
    return replace(
        samples,
        targets=read_targets(
            old.rows, **kept | given, communicator=samples.communicator, row_ids=old.row_ids
        ),
    )


def _is_empty(value: Any) -> bool:
    return value == [] if isinstance(value, list) else getattr(value, "shape", None) == (0,)


def _stored(samples: DMatrixData, field: str) -> Array | None:
    targets = samples.targets
    stored = (
        *(by_row(targets.labels), targets.weights, by_row(targets.base_margin)),
        *(targets.lower_bound, targets.upper_bound, samples.feature_weights),
    )
    return stored[FLOAT_FIELDS.index(field)]


def agree_on_types(samples: DMatrixData) -> None:
    """Have the workers show each field in the type that suits all their rows."""
    for field in FLOAT_FIELDS:
        if (values := _stored(samples, field)) is not None:
            samples.shown_types[field] = _narrowest_type(values, samples.communicator)


def float_field(samples: DMatrixData, field: str) -> Array:
    """A copy, since custom objectives are free to write into it."""
    check_field(field, FLOAT_FIELDS)
    values = _stored(samples, field)
    if values is None or not values.size:
        return np.empty(0, np.float32)
    if field not in samples.shown_types:
        samples.shown_types[field] = _narrowest_type(values)
    return np.array(values, samples.shown_types[field], order="C")


def query_starts(targets: Targets) -> Array:
    if targets.query_starts is None or targets.query_rows is None:
        return np.empty(0, np.uint32)
    if (np.diff(targets.query_rows) < 0).any():
        raise HornbeamError(
            "The queries' rows are interleaved, so sizes cannot describe them. Sort the rows by qid."
        )
    return targets.query_starts.astype(np.uint32)


def check_field(field: str, known: tuple[str, ...]) -> None:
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
