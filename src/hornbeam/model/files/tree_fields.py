"""Trees by field instead of by tree: the form in which they pass between a forest and its encodings."""

import struct
import zlib
from dataclasses import field
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hornbeam.model.forest import NODE
from hornbeam.runtime import Array, Kernel, Record, compiled

NO_PARENT = PRUNED = 2**31 - 1  # as `parents` marks a root and `split_indices` a pruned node
PLACEHOLDER = np.float32(1e-45)  # in `split_conditions`, where there is neither a threshold nor a value

# Where one member of a tree's object lies in a run of bytes. A lone number is held as a count.
MEMBER = np.dtype([("start", np.int64), ("count", np.int64), ("marker", np.int64)])
# UBJSON's types of number, by their markers.
NUMBER_TYPES = dict(zip(b"iUIlLdD", map(np.dtype, ("i1", "u1", "i2", "i4", "i8", "f4", "f8")), strict=True))


class ArrayTypes(Record):
    """Empty arrays that give their types to the kernels here, which borrow the real ones by `id`."""

    nodes: Array = field(default_factory=lambda: np.empty(0, NODE))
    int32s: Array = field(default_factory=lambda: np.empty((0, 0), np.int32))
    float32s: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    float64s: Array = field(default_factory=lambda: np.empty((0, 0)))
    flags: Array = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    members: Array = field(default_factory=lambda: np.empty((0, 0), MEMBER))


@compiled
def reversed_bytes(word: Any) -> int:
    """An int32 in the other byte order. UBJSON is big-endian, and the processor is taken not to be."""
    turned = (word & 0xFF) << 24 | (word & 0xFF00) << 8 | word >> 8 & 0xFF00 | word >> 24 & 0xFF
    return int(np.int64(np.int32(turned)))


@cache
def kernel_of(function: Any) -> Kernel:
    """The kernel of a function whose first argument is `ArrayTypes`."""
    return Kernel(function, ArrayTypes())


# One array field of a batch of trees: its values, and (trees + 1,) int64 bounds of each tree's share.
TreeField: TypeAlias = tuple[Array, Array]


class TreeTable(NamedTuple):
    """A batch of trees, ready to be written."""

    ids: range
    columns: dict[str, TreeField]
    shapes: list[tuple[int, int, int, int]]  # each tree's TREE_PARAMS

    @property
    def fields(self) -> list[str]:
        return sorted([*self.columns, "id", "tree_param"])


TREE_PARAMS = ("num_deleted", "num_feature", "num_nodes", "size_leaf_vector")


def tree_param(shape: tuple[int, ...]) -> dict[str, str]:
    """A tree's section `tree_param`, from its TREE_PARAMS."""
    return dict(zip(TREE_PARAMS, map(str, shape), strict=True))


class TreeTables(tuple[TreeTable, ...]):
    """Stands for the array of trees in a document that is to be written."""


class Checksum:
    """A CRC that tells whether another program has changed the trees, however they are batched."""

    def __init__(self) -> None:
        self.by_field = {"split_conditions": 0, "leaf_weights": 0, "weight_drop": 0}

    def add(self, name: str, values: Array) -> None:
        if name in self.by_field:
            self.by_field[name] = zlib.crc32(values, self.by_field[name])

    @property
    def value(self) -> int:
        return zlib.crc32(struct.pack("<3I", *self.by_field.values()))
