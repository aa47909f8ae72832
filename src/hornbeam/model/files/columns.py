"""Trees by field instead of by tree: the form in which they pass between a forest and its encodings."""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hornbeam.model.files.section import as_numbers, damaged
from hornbeam.runtime import Array

NO_PARENT = PRUNED = 2**31 - 1  # as `parents` marks a root and `split_indices` a pruned node
PLACEHOLDER = np.float32(1e-45)  # in `split_conditions`, where there is neither a threshold nor a value

FLOAT_FIELDS = ("base_weights", "leaf_weights", "loss_changes", "split_conditions", "sum_hessian")
ARRAY_FIELDS = {
    **dict.fromkeys(FLOAT_FIELDS, np.dtype("d")),
    **dict.fromkeys(("left_children", "right_children", "parents", "split_indices"), np.dtype("q")),
    **dict.fromkeys(("default_left", "split_type", "categories", "categories_nodes"), np.dtype("q")),
    **dict.fromkeys(("categories_segments", "categories_sizes"), np.dtype("q")),
}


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


class Checksum:
    """Tells whether another program has changed the trees. It does not depend on how they are batched."""

    def __init__(self) -> None:
        self.by_field = {"split_conditions": 0, "leaf_weights": 0, "weight_drop": 0}

    def add(self, name: str, values: Array) -> None:
        if name in self.by_field:
            self.by_field[name] = zlib.crc32(values, self.by_field[name])

    @property
    def value(self) -> int:
        return zlib.crc32(struct.pack("<3I", *self.by_field.values()))


class StoredArrays(NamedTuple):
    """One array field of every tree. A tree's array lies in `data`, between its start and its end."""

    dtype: np.dtype
    lengths: list[int]
    data: bytes | bytearray
    starts: list[int]
    ends: list[int]

    def joined(self, span: slice) -> Array:
        data = self.data
        pieces = [data[start:end] for start, end in zip(self.starts[span], self.ends[span], strict=True)]
        return np.frombuffer(b"".join(pieces), self.dtype)


@dataclass
class StoredTrees:
    """Trees as a decoder found them. Nothing in them has been checked but the types of their arrays."""

    count: int
    ids: list[Any]
    params: list[Any]
    arrays: dict[str, StoredArrays] = field(default_factory=dict)

    @classmethod
    def of(cls, trees: Iterable[Any]) -> "StoredTrees":
        stored = cls(0, [], [])
        fields = [(name, dtype.char, bytearray(), [0]) for name, dtype in ARRAY_FIELDS.items()]
        for tree in trees:
            if not isinstance(tree, dict):
                raise damaged(f"tree {stored.count} is not an object")
            for name, code, data, bounds in fields:
                items = tree.get(name, [])
                try:
                    data += struct.pack(f"{list.__len__(items)}{code}", *items)
                except (struct.error, TypeError):  # not a list of plain numbers
                    data += _converted(items, name, stored.count)
                bounds.append(len(data))
            stored.ids.append(tree.get("id"))
            stored.params.append(tree.get("tree_param"))
            stored.count += 1
        for name, _, data, bounds in fields:
            dtype = ARRAY_FIELDS[name]
            lengths = [(end - start) // dtype.itemsize for start, end in pairwise(bounds)]
            stored.arrays[name] = StoredArrays(dtype, lengths, data, bounds[:-1], bounds[1:])
        return stored

    def lengths(self, name: str, span: slice) -> list[int]:
        return self.arrays[name].lengths[span] if name in self.arrays else [0] * (span.stop - span.start)

    def numbers(self, name: str, span: slice, dtype: type) -> Array:
        return self.arrays[name].joined(span).astype(dtype) if name in self.arrays else np.zeros(0, dtype)


def _converted(items: Any, name: str, tree: int) -> bytes:
    whole = name not in FLOAT_FIELDS
    try:
        return as_numbers(items, np.int64 if whole else np.float64).tobytes()
    except ValueError:
        raise damaged(f"in tree {tree}, {name} is not an array of {'whole ' * whole}numbers") from None
