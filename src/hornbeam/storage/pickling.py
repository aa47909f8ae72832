"""The state in the pickle of a DMatrix, which every later release must read.

It names only `Schema`, `Targets`, `Dense` and `Sparse`, whose modules therefore stay where they are. Pickles
of version 0, from Hornbeam 0.1.0, name the classes that it used inside. Stand-ins take in their fields.
"""

import sys
from dataclasses import fields, replace
from types import ModuleType
from typing import Any, Self

from hornbeam.errors import HornbeamError
from hornbeam.runtime import Record
from hornbeam.runtime.team import Team
from hornbeam.storage.base import FeatureStore, ValueSource
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import Values

PICKLE_VERSION = 1
VERSION_0_CLASSES = {
    "boosting.samples": ("Samples", "Features", "Binning"),
    "data.bins": ("Bins",),
    "data.by_row": ("Rows",),
    "data.codes": ("Codes",),
    "data.cuts": ("Cuts",),
    "data.layout": ("Layout",),
    "runtime.peers": ("Peers",),
}


def to_state(data: DMatrixData) -> dict[str, Any]:
    """The state to pickle. A table in pages refuses, and one on a GPU is copied to the host."""
    state = {"version": PICKLE_VERSION, "schema": data.schema, "targets": data.targets}
    return state | {"feature_weights": data.feature_weights} | _state_of_features(data.features)


def _state_of_features(features: FeatureStore) -> dict[str, Any]:
    if features.keeps_values or features.is_paged:
        return {"table": features.table()}
    bins: Any = features.last_bins
    source = features.source
    return {
        "bins": (tuple(bins.cuts), _values(bins.by_column), bins.max_bin, bins.absent, bins.dtype),
        "source": None if source is None else (source.store.table(), source.levels),
    }


def _values(record: Record) -> tuple[Any, ...]:
    return tuple(getattr(record, field.name) for field in fields(record))


def from_state(state: dict[str, Any]) -> DMatrixData:
    """The data that a state of this or an earlier version describes."""
    if state["version"] > PICKLE_VERSION:
        raise HornbeamError("This DMatrix was pickled by a later release of Hornbeam.")
    features = Values(state["table"]) if "table" in state else _bins_from_state(state)
    return DMatrixData(features, state["schema"], state["targets"], state["feature_weights"])


def _bins_from_state(state: dict[str, Any]) -> FeatureStore:
    from hornbeam.binning.bin_codes import BinCodes
    from hornbeam.binning.binned_matrix import arrange
    from hornbeam.binning.cuts import Cuts
    from hornbeam.storage.bins import BinsInMemory

    cuts, codes, max_bin, absent, dtype = state["bins"]
    bins = arrange(Cuts(*cuts), BinCodes(*codes), max_bin, absent, dtype, Team(1))
    source = None if state["source"] is None else ValueSource(Values(state["source"][0]), state["source"][1])
    weights = state["targets"].weights
    return BinsInMemory(bins, source, weights is not None and not weights.all())


class _StandIn:
    """An object of a class that is gone: its attributes, and the `arguments` that it was to be made from."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        stand_in = super().__new__(cls)
        stand_in.arguments = arguments
        return stand_in


def state_from_version_0(old: Any) -> dict[str, Any]:
    """What `to_state` gives today, from the stand-in for a DMatrix's `Samples`."""
    state = {"version": 0, "schema": old.schema, "targets": replace(old.targets)}
    state["feature_weights"], features = old.feature_weights, old.features
    if features.table is not None:
        return state | {"table": features.table}
    bins = features.binning.arguments[2]
    return state | {
        "bins": (bins.boundaries.arguments, bins.by_column.arguments, bins.max_bin, bins.absent, bins.dtype),
        "source": None if features.source is None else (features.source, old.schema.levels),
    }


# A pickle names the class of its DMatrix first, so this has run by the time that it names the others.
for _name, _classes in VERSION_0_CLASSES.items():
    _module = sys.modules.setdefault(f"hornbeam.{_name}", ModuleType(f"hornbeam.{_name}"))
    vars(_module).update(dict.fromkeys(_classes, _StandIn))
