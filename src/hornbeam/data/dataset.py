"""Features with their schema and targets: what a DMatrix holds."""

from dataclasses import dataclass

from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.data.targets import Targets
from hornbeam.runtime import Array


@dataclass(frozen=True)
class Dataset:
    """A table in memory, with all that is known about its rows and columns."""

    table: Table
    schema: Schema
    targets: Targets
    feature_weights: Array | None = None  # (columns,) float64
