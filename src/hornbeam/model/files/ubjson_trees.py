"""Finding the members of UBJSON trees that are in the form XGBoost writes, without decoding their arrays."""

import numpy as np

from hornbeam.model.files.tree_fields import Likes, kernel_of
from hornbeam.model.files.tree_index import (
    COUNT,
    END_FLOAT,
    FIRST_FLOAT,
    FLOAT32,
    FLOAT64,
    ID,
    INT64,
    MARKER,
    MEMBERS,
    NUM_NODES,
    SIZE_LEAF_VECTOR,
    START,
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
def _note_array(data: Array, at: int, member: int, place: Array) -> int:
    marker, count, start = data[at + 2], int64_at(data, at + 5), at + 13
    usual = (
        (int32_at(data, at) == ARRAY_HEAD + (marker << 8)) & (data[at + 4] == INT64) & (size_of(marker) > 0)
    )
    fits = (marker != FLOAT32) & (marker != FLOAT64) | (member >= FIRST_FLOAT) & (member < END_FLOAT)
    place[START], place[COUNT], place[MARKER] = start, count, marker
    return start + count * size_of(marker) if usual & fits & (count >= 0) & (count < len(data)) else UNUSUAL


@compiled
def _note_integer(data: Array, at: int, place: Array) -> int:
    marker = data[at]
    place[COUNT], place[MARKER] = integer_at(data, at + 1, marker), marker
    return (
        at + 1 + size_of(marker)
        if (size_of(marker) > 0) & (marker != FLOAT32) & (marker != FLOAT64)
        else UNUSUAL
    )


@compiled
def _note_digits(data: Array, at: int, place: Array) -> int:
    length, start, number = int64_at(data, at + 2), at + 10, 0
    if (data[at] != STRING) | (data[at + 1] != INT64) | (length < 1) | (length > MAX_DIGITS):
        return UNUSUAL
    for digit in data[start : start + length]:
        if (digit < ZERO) | (digit > ZERO + 9):
            return UNUSUAL
        number = 10 * number + digit - ZERO
    place[COUNT], place[MARKER] = number, STRING
    return start + length


@compiled
def _note_tree(names: Array, data: Array, at: int, places: Array) -> int:
    """Read from after the tree's opening brace, and return where the tree ends."""
    depth = 1
    while depth and 0 <= at < len(data) - MARGIN:
        if data[at] == OBJECT_END:
            at, depth = at + 1, depth - 1
            continue
        member = _member_named(names, data, at)
        if member == UNUSUAL or depth != 1 + ((member > ID) & (member < TREE_PARAM)):
            return UNUSUAL
        at += 9 + names[member, 0]
        if member < ID:
            at = _note_array(data, at, member, places[member])
        elif member == ID:
            at = _note_integer(data, at, places[member])
        elif member < TREE_PARAM:
            at = _note_digits(data, at, places[member])
        else:
            at, depth = at + 1 if data[at] == OBJECT else UNUSUAL, 2
    headed = places[ID, MARKER] * places[NUM_NODES, MARKER] * places[SIZE_LEAF_VECTOR, MARKER]
    return at if depth == 0 and headed else UNUSUAL


@compiled
def _note_trees(like: Likes, names_id: int, data_id: int, at: int, places_id: int) -> int:
    names, data = machine.borrow(names_id, like.flags), machine.borrow(data_id, np.uint8)
    places = machine.borrow(places_id, like.places)
    for tree in range(len(places)):
        if at == UNUSUAL or data[at] != OBJECT:
            return UNUSUAL
        at = _note_tree(names, data, at + 1, places[tree])
    return at


def find_trees(data: bytes, at: int, count: int) -> tuple[TreeIndex, int] | None:
    """The trees that start at a byte inside `data`, and where they end. None if any is of another form."""
    stored = TreeIndex(np.frombuffer(data, np.uint8), np.zeros((count, len(MEMBERS), 3), np.int64))
    end = kernel_of(_note_trees)(id(NAMES), id(stored.data), at, id(stored.places))
    return None if end == UNUSUAL else (stored, end)
