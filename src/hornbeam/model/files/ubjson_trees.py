"""Finding the members of UBJSON trees that are in the form XGBoost writes, without decoding their arrays.

Each `_note` function records one value and returns the byte after it, or UNUSUAL. On UNUSUAL the plain reader
takes over. Nothing is read beyond MARGIN bytes from a position that `_note_tree` has found inside the data.
"""

from typing import Any

import numpy as np

from hornbeam.model.files.tree_fields import MEMBER, ArrayTypes, kernel_of
from hornbeam.model.files.tree_index import (
    END_FLOAT,
    FIRST_FLOAT,
    FLOAT32,
    FLOAT64,
    ID,
    INT64,
    MEMBERS,
    NUM_NODES,
    SIZE_LEAF_VECTOR,
    TREE_PARAM,
    TreeIndex,
    int32_at,
    int64_at,
    integer_at,
    size_of,
)
from hornbeam.runtime import Array, compiled, machine

STRING, OBJECT, OBJECT_END = b"S{}"
ARRAY_HEAD = int.from_bytes(b"[$\0#")  # with the type of the items in place of the zero
ZERO, MAX_DIGITS = ord("0"), 18
NAMES = np.array([list(bytes([len(name)]) + name.encode().ljust(31)) for name in MEMBERS], np.uint8)
UNUSUAL = -1
MARGIN = 64  # more than a name and the head of its value take. A model goes on for longer after its trees.


@compiled
def _member_named(names: Array, data: Array, at: int) -> int:
    """The index in MEMBERS of the name that starts at a byte."""
    length = int64_at(data, at + 1) if data[at] == INT64 else 0
    for member in range(len(names)):
        if names[member, 0] == length:
            same = 0
            while same < length and names[member, 1 + same] == data[at + 9 + same]:
                same += 1
            if same == length:
                return member
    return UNUSUAL


@compiled
def _is_float(marker: int) -> bool:
    return (marker == FLOAT32) | (marker == FLOAT64)


@compiled
def _note_array(data: Array, at: int, member: int, found: Any) -> int:
    marker, count = data[at + 2], int64_at(data, at + 5)
    size = size_of(marker)
    if (int32_at(data, at) != ARRAY_HEAD + (marker << 8)) | (data[at + 4] != INT64) | (size == 0):
        return UNUSUAL
    if _is_float(marker) and not FIRST_FLOAT <= member < END_FLOAT:
        return UNUSUAL
    found.start, found.count, found.marker = at + 13, count, marker
    return at + 13 + count * size if 0 <= count < len(data) else UNUSUAL


@compiled
def _note_integer(data: Array, at: int, found: Any) -> int:
    marker = data[at]
    found.count, found.marker = integer_at(data, at + 1, marker), marker
    return UNUSUAL if _is_float(marker) or size_of(marker) == 0 else at + 1 + size_of(marker)


@compiled
def _note_digits(data: Array, at: int, found: Any) -> int:
    length = int64_at(data, at + 2)
    start = at + 10
    number = 0
    if (data[at] != STRING) | (data[at + 1] != INT64) | (length < 1) | (length > MAX_DIGITS):
        return UNUSUAL
    for digit in data[start : start + length]:
        if (digit < ZERO) | (digit > ZERO + 9):
            return UNUSUAL
        number = 10 * number + digit - ZERO
    found.count, found.marker = number, STRING
    return start + length


@compiled
def _note_tree(names: Array, data: Array, at: int, members: Array) -> int:
    """Read from after the tree's opening brace, and return where the tree ends."""
    depth = 1
    while depth and 0 <= at < len(data) - MARGIN:
        if data[at] == OBJECT_END:
            at += 1
            depth -= 1
            continue
        member = _member_named(names, data, at)
        if member == UNUSUAL or depth != (2 if ID < member < TREE_PARAM else 1):
            return UNUSUAL
        at += 9 + names[member, 0]
        if member < ID:
            at = _note_array(data, at, member, members[member])
        elif member == ID:
            at = _note_integer(data, at, members[member])
        elif member < TREE_PARAM:
            at = _note_digits(data, at, members[member])
        else:
            at = at + 1 if data[at] == OBJECT else UNUSUAL
            depth = 2
    headed = members[ID].marker and members[NUM_NODES].marker and members[SIZE_LEAF_VECTOR].marker
    return at if depth == 0 and headed else UNUSUAL


@compiled
def _note_trees(types: ArrayTypes, names_id: int, data_id: int, at: int, members_id: int) -> int:
    names, data = machine.borrow(names_id, types.flags), machine.borrow(data_id, np.uint8)
    members = machine.borrow(members_id, types.members)
    for tree in range(len(members)):
        if at == UNUSUAL or data[at] != OBJECT:
            return UNUSUAL
        at = _note_tree(names, data, at + 1, members[tree])
    return at


def find_trees(data: bytes, at: int, count: int) -> tuple[TreeIndex, int] | None:
    """The trees that start at a byte inside `data`, and where they end. None if any is of another form."""
    stored = TreeIndex(np.frombuffer(data, np.uint8), np.zeros((count, len(MEMBERS)), MEMBER))
    end = kernel_of(_note_trees)(id(NAMES), id(stored.data), at, id(stored.members))
    return None if end == UNUSUAL else (stored, end)
