"""Features and thresholds as people are shown them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hornbeam.data.schema import TYPES, Schema
from hornbeam.data.thresholds import is_ordinary, to_float32
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.typing import PathLike


class FeatureMap(NamedTuple):
    """The names and types under which features are shown."""

    columns: int
    names: tuple[str, ...] | None
    types: tuple[str, ...] | None

    def name(self, feature: int) -> str:
        return self.names[feature] if self.names else f"f{feature}"

    def type(self, feature: int) -> str:
        return self.types[feature] if self.types else "q"


def features_of(schema: Schema, fmap: PathLike = "") -> FeatureMap:
    """The model's own names and types, unless a feature map gives others in lines like `0 age int`."""
    if not fmap:
        return FeatureMap(schema.columns, schema.names, schema.types)
    try:
        lines = Path(fmap).expanduser().read_text("utf-8").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise HornbeamError(f"The feature map {fmap} cannot be read: {error}.") from error
    entries = [_entry(line, position, fmap) for position, line in enumerate(filter(str.strip, lines))]
    names, types = tuple(name for name, _ in entries), tuple(kind for _, kind in entries)
    if len(names) < schema.columns:
        raise HornbeamError(
            f"The feature map {fmap} has {len(names)} features; the model has {schema.columns}."
        )
    if len(set(names)) < len(names):
        raise HornbeamError(f"The feature map {fmap} gives two features one name.")
    return FeatureMap(schema.columns, names, types)


def _entry(line: str, position: int, fmap: PathLike) -> tuple[str, str]:
    """The name and type on one line of a feature map."""
    parts = line.split()
    if len(parts) < 3 or parts[0] != str(position) or parts[-1] not in TYPES:
        raise HornbeamError(
            f"In the feature map {fmap}, {line[:100]!r} is not {position}, a name and one of the types "
            f"{', '.join(TYPES)}."
        )
    return " ".join(parts[1:-1]), parts[-1]


def as_shown(thresholds: Array) -> Array:
    """An ordinary threshold is shown as its float32 cut, which is what XGBoost has; any other as it is."""
    return np.where(is_ordinary(thresholds), to_float32(thresholds), thresholds)
