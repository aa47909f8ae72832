"""What a table's columns are called and what their values mean."""

import math
from dataclasses import dataclass, field

from hornbeam.runtime import Array


@dataclass(frozen=True)
class Schema:
    columns: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None  # XGBoost's: float, int, i (boolean), q, c (categorical)
    levels: dict[int, Array] = field(default_factory=dict)  # column -> the value behind each code
    missing: float = math.nan
    sparse_absent: str = "zero"

    @property
    def categorical(self) -> list[int]:
        """The categorical columns. One without `levels` holds codes as the user gave them."""
        return [column for column, kind in enumerate(self.types or ()) if kind == "c"]
