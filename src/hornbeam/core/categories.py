"""The levels of categorical columns, as `get_categories` returns them."""

from typing import Any

from hornbeam.data.schema import Schema
from hornbeam.system.extras import needing


class Categories:
    """May be passed as `feature_types`, though there is no need: levels are always matched by value."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def empty(self) -> bool:
        return not self._schema.levels

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Each column's name, and its levels in the order of their codes, or None."""
        with needing("pyarrow", "to_arrow"):
            import pyarrow

        levels = self._schema.levels
        names = self._schema.names or [str(column) for column in range(self._schema.columns)]
        return [
            (name, pyarrow.array(levels[column]) if column in levels else None)
            for column, name in enumerate(names)
        ]
