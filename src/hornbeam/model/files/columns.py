"""Trees by field instead of by tree: the form in which they pass between a forest and its encodings."""

from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from hornbeam.model.files.section import as_numbers, damaged
from hornbeam.runtime import Array

NO_PARENT = PRUNED = 2**31 - 1  # as `parents` marks a root and `split_indices` a pruned node
PLACEHOLDER = np.float32(1e-45)  # in `split_conditions`, where there is neither a threshold nor a value

ARRAY_FIELDS = (
    *("base_weights", "categories", "categories_nodes", "categories_segments", "categories_sizes"),
    *("default_left", "leaf_weights", "left_children", "loss_changes", "parents", "right_children"),
    *("split_conditions", "split_indices", "split_type", "sum_hessian"),
)


class Column(NamedTuple):
    """One array field of a batch of trees."""

    values: Array
    starts: Array  # (trees + 1,) int64; columns with the same starts may share the object


class TreeTable(NamedTuple):
    """A batch of trees, ready to be written."""

    ids: range
    columns: dict[str, Column]
    shapes: list[tuple[int, int, int, int]]  # each tree's TREE_PARAMS

    @property
    def fields(self) -> list[str]:
        return sorted([*self.columns, "id", "tree_param"])


TREE_PARAMS = ("num_deleted", "num_feature", "num_nodes", "size_leaf_vector")


def tree_param(shape: tuple[int, ...]) -> dict[str, str]:
    return dict(zip(TREE_PARAMS, map(str, shape), strict=True))


class TreeTables(tuple[TreeTable, ...]):
    """Stands for the array of trees in a document that is to be written."""


@dataclass
class StoredTrees:
    """Trees as a decoder found them. Nothing in them has been checked."""

    count: int
    fields: dict[str, list[Any]] = field(default_factory=dict)  # an entry for each tree; empty if absent
    dtypes: dict[str, np.dtype] = field(default_factory=dict)  # of the fields whose entries are raw bytes

    @classmethod
    def of(cls, trees: list[Any]) -> "StoredTrees":
        for position, tree in enumerate(trees):
            if not isinstance(tree, dict):
                raise damaged(f"tree {position} is not an object")
        none: list[Any] = []
        names = (*ARRAY_FIELDS, "id", "tree_param")
        return cls(len(trees), {name: [tree.get(name, none) for tree in trees] for name in names})

    def entries(self, name: str, span: slice) -> list[Any]:
        return self.fields[name][span] if name in self.fields else [[]] * (span.stop - span.start)

    def lengths(self, name: str, span: slice) -> list[int]:
        entries = self.entries(name, span)
        if name in self.dtypes:
            size = self.dtypes[name].itemsize
            return [len(entry) // size for entry in entries]
        for position, entry in enumerate(entries, span.start):
            if not isinstance(entry, list | np.ndarray):
                raise damaged(f"in tree {position}, {name} is not an array")
        return list(map(len, entries))

    def numbers(self, name: str, span: slice, dtype: type) -> Array:
        """A field whose `lengths` have been asked for, joined over the trees of `span`."""
        entries = self.entries(name, span)
        try:
            return as_numbers(self._joined(name, entries), dtype)
        except ValueError:
            for position, entry in enumerate(entries, span.start):
                try:
                    as_numbers(self._joined(name, [entry]), dtype)
                except ValueError:
                    kind = "whole numbers" if dtype is np.int64 else "numbers"
                    raise damaged(f"in tree {position}, {name} is not an array of {kind}") from None
            raise

    def _joined(self, name: str, entries: list[Any]) -> Any:
        if name in self.dtypes:
            return np.frombuffer(b"".join(entries), self.dtypes[name])
        return reduce(iadd, (each if isinstance(each, list) else each.tolist() for each in entries), [])
