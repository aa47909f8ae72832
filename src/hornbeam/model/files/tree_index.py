"""Trees as a decoder found them: where each member of each tree lies in a run of bytes."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hornbeam.model.files.section import as_numbers, as_whole, damaged
from hornbeam.model.files.tree_fields import MEMBER, ArrayTypes, kernel_of, reversed_bytes
from hornbeam.runtime import Array, compiled, machine, simd

NODE_FIELDS = (
    *("left_children", "right_children", "split_indices", "default_left", "split_type"),
    *("split_conditions", "loss_changes", "sum_hessian"),
)
FLOAT_FIELDS = (*NODE_FIELDS[5:], "base_weights", "leaf_weights")
ARRAY_FIELDS = (
    *NODE_FIELDS[:5],
    *FLOAT_FIELDS,
    *("parents", "categories", "categories_nodes", "categories_segments", "categories_sizes"),
)
MEMBERS = (*ARRAY_FIELDS, "id", "num_nodes", "size_leaf_vector", "num_deleted", "num_feature", "tree_param")
INDEX_OF = {name: index for index, name in enumerate(MEMBERS)}
FIRST_FLOAT, END_FLOAT = INDEX_OF[FLOAT_FIELDS[0]], INDEX_OF[FLOAT_FIELDS[-1]] + 1
ID, NUM_NODES, SIZE_LEAF_VECTOR = INDEX_OF["id"], INDEX_OF["num_nodes"], INDEX_OF["size_leaf_vector"]
TREE_PARAM = INDEX_OF["tree_param"]

INT8, UINT8, INT16, INT32, INT64, FLOAT32, FLOAT64 = b"iUIlLdD"


@compiled
def size_of(marker: int) -> int:
    """The bytes in a number of a UBJSON type, or 0."""
    if (marker == INT32) | (marker == FLOAT32):
        return 4
    if (marker == INT64) | (marker == FLOAT64):
        return 8
    if marker == INT16:
        return 2
    return 1 if (marker == INT8) | (marker == UINT8) else 0


@compiled
def int32_at(data: Array, at: int) -> int:
    return reversed_bytes(simd.reinterpret(simd.load(data, at, 4), np.int32)[0])


@compiled
def int64_at(data: Array, at: int) -> int:
    return int32_at(data, at) << 32 | int32_at(data, at + 4) & 0xFFFFFFFF


@compiled
def integer_at(data: Array, at: int, marker: int) -> int:
    """The big-endian integer of the type `marker` that starts at a byte."""
    value = data[at] if marker == UINT8 else (data[at] ^ 128) - 128
    for offset in range(1, size_of(marker)):
        value = value << 8 | data[at + offset]
    return int(value)


@compiled
def _convert(data: Array, marker: int, numbers: Array) -> None:
    """Fill `numbers` from the big-endian ones of the type `marker` that `data` starts with."""
    # The usual types have loops of their own, which are several times quicker.
    if marker == FLOAT32:
        for index in range(len(numbers)):
            numbers[index] = simd.reinterpret(np.int32(int32_at(data, 4 * index)), np.float32)
    elif marker == INT32:
        for index in range(len(numbers)):
            numbers[index] = np.int32(int32_at(data, 4 * index))
    elif marker == UINT8:
        for index in range(len(numbers)):
            numbers[index] = data[index]
    else:
        size = size_of(marker)
        for index in range(len(numbers)):
            bits = int64_at(data, 8 * index) if size == 8 else integer_at(data, size * index, marker)
            numbers[index] = simd.reinterpret(bits, np.float64) if marker == FLOAT64 else np.float64(bits)


@compiled
def _gather(types: ArrayTypes, data_id: int, members_id: int, first_field: int, numbers_id: int) -> None:
    data, members = machine.borrow(data_id, np.uint8), machine.borrow(members_id, types.members)
    numbers = machine.borrow(numbers_id, types.float64s)
    for row in range(len(numbers)):
        at = 0
        for tree in range(len(members)):
            member = members[tree, first_field + row]
            _convert(data[member.start :], member.marker, numbers[row][at : at + member.count])
            at += member.count


class TreeIndex(NamedTuple):
    """Bytes, and where each tree's members lie in them.

    Nothing has been checked but the types of the arrays, and that they lie inside `data`.
    """

    data: Array  # uint8; numbers are big-endian
    members: Array  # (trees, MEMBERS) MEMBER

    @classmethod
    def of(cls, trees: Iterable[Any]) -> "TreeIndex":
        """The index of trees that have been decoded into dicts."""
        data, members = bytearray(), list[int]()
        fields = [
            (name, "d", FLOAT64) if name in FLOAT_FIELDS else (name, "q", INT64) for name in ARRAY_FIELDS
        ]
        for position, tree in enumerate(trees):
            if not isinstance(tree, dict):
                raise damaged(f"tree {position} is not an object")
            for name, code, marker in fields:
                items = tree.get(name, [])
                start = len(data)
                try:
                    data += struct.pack(f"{list.__len__(items)}{code}", *items)
                except (struct.error, TypeError):  # not a list of plain numbers
                    data += _converted(items, name, position)
                members += (start, len(items), marker)
            for number in (*_heading(tree, position), 0, 0, 0):
                members += (0, number, 0)
        big_endian = np.frombuffer(data, np.int64).astype(">i8").view(np.uint8)
        return cls(big_endian, np.array(members, np.int64).view(MEMBER).reshape(-1, len(MEMBERS)))

    def numbers(self, name: str, fields: int, length: int) -> Array:
        """`(fields, length)` float64: the trees' arrays end to end, for fields from `name` on."""
        numbers = np.zeros((fields, length))
        kernel_of(_gather)(id(self.data), id(self.members), INDEX_OF[name], id(numbers))
        return numbers


def _heading(tree: dict[str, Any], position: int) -> tuple[int, int, int]:
    """A tree's id, num_nodes and size_leaf_vector, with -1 for one that is wrong."""
    tree_id = position if type(tree.get("id")) is int and tree["id"] == position else -1
    try:
        shape = tree["tree_param"]
        return tree_id, as_whole(shape["num_nodes"]), as_whole(shape["size_leaf_vector"])
    except (TypeError, LookupError):
        raise damaged(f"in tree {position}, tree_param lacks num_nodes or size_leaf_vector") from None


def _converted(items: Any, name: str, tree: int) -> bytes:
    """The bytes of an array that is typed already, or that spells infinities as text."""
    dtype, kind = (np.float64, "numbers") if name in FLOAT_FIELDS else (np.int64, "whole numbers")
    try:
        return as_numbers(items, dtype).tobytes()
    except ValueError:
        raise damaged(f"in tree {tree}, {name} is not an array of {kind}") from None
