"""The levels of categorical columns, as `get_categories` returns them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from hornbeam.data.schema import Schema
from hornbeam.system.extras import needing


class Categories:
    """The levels of the categorical columns of a Booster or a DMatrix, from its `get_categories`.

    It is accepted as `feature_types` only for compatibility: levels are always matched by value.

    Parameters
    ----------
    schema : Schema
        The columns, as Hornbeam describes them inside.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def empty(self) -> bool:
        """Whether no column has levels."""
        return not self._schema.levels

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Each column's name, and an Arrow array of its levels in the order of their codes, or None."""
        with needing("pyarrow", "to_arrow"):
            import pyarrow

        levels = self._schema.levels
        names = self._schema.names or [str(column) for column in range(self._schema.columns)]
        return [
            (name, pyarrow.array(levels[column]) if column in levels else None)
            for column, name in enumerate(names)
        ]


FeatureTypes: TypeAlias = Sequence[str] | Categories


def table_options(
    missing: float | None = None,
    names: Sequence[str] | None = None,
    types: FeatureTypes | None = None,
    enable_categorical: bool = True,
) -> dict[str, Any]:
    """The keywords for `read_table`, from a DMatrix's arguments. `Categories` say nothing that it needs."""
    types = None if isinstance(types, Categories) else types
    return dict(
        missing=missing, feature_names=names, feature_types=types, enable_categorical=enable_categorical
    )
