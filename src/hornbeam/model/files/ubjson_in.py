"""Reading UBJSON. No length is believed until the bytes it claims are known to be there."""

import struct
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.model.files.columns import ARRAY_FIELDS, StoredTrees
from hornbeam.model.files.limits import MOST_NESTING, MOST_TAGGED_VALUES
from hornbeam.model.files.section import damaged, incomplete

NUMBERS = {ord(marker): struct.Struct(">" + code) for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)}
DTYPES = {marker: np.dtype(layout.format) for marker, layout in NUMBERS.items()}
CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
STRING, OBJECT, OBJECT_END, ARRAY, ARRAY_END, TYPE, COUNT = b"S{}[]$#"
INTEGERS = frozenset(b"iUIlL")

FIRST_TREE = b"{L\0\0\0\0\0\0\0\x0cbase_weights[$"  # how XGBoost's trees begin
LEAST_TREE_BYTES = 200


def decode(data: bytes) -> Any:
    reader = _Reader(data)
    try:
        document = reader.value(0)
    except (IndexError, struct.error):
        raise incomplete() from None
    if reader.at != len(data):
        raise damaged(f"{len(data) - reader.at} bytes follow the end of the model")
    return document


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0
        self.allowance = MOST_TAGGED_VALUES

    def value(self, depth: int) -> Any:
        marker = self.data[self.at]
        self.at += 1
        if layout := NUMBERS.get(marker):
            self.at += layout.size
            return layout.unpack_from(self.data, self.at - layout.size)[0]
        if marker == STRING:
            return self.text()
        if marker in (OBJECT, ARRAY):
            if depth >= MOST_NESTING:
                raise HornbeamError(f"The model file is nested deeper than the limit of {MOST_NESTING}.")
            return self.members(depth + 1) if marker == OBJECT else self.items(depth + 1)
        if marker in CONSTANTS:
            return CONSTANTS[marker]
        raise damaged(f"byte {self.at - 1} is {marker:#04x}, which starts no UBJSON value")

    def length(self, itemsize: int = 1) -> int:
        if (marker := self.data[self.at]) not in INTEGERS:
            raise damaged(f"byte {self.at} is {marker:#04x}, which starts no UBJSON length")
        length: int = NUMBERS[marker].unpack_from(self.data, self.at + 1)[0]
        if length < 0:
            raise damaged(f"the length at byte {self.at} is negative")
        self.at += 1 + NUMBERS[marker].size
        if self.at + length * itemsize > len(self.data):
            raise incomplete()
        return length

    def text(self) -> str:
        length = self.length()
        self.at += length
        try:
            return self.data[self.at - length : self.at].decode()
        except UnicodeDecodeError:
            raise damaged(f"the text at byte {self.at - length} is not UTF-8") from None

    def skip(self, marker: int) -> bool:
        found = self.data[self.at] == marker
        self.at += found
        return found

    def spend(self, values: int) -> None:
        self.allowance -= values
        if self.allowance < 0:
            raise HornbeamError(
                f"The model file has more than the limit of {MOST_TAGGED_VALUES:,} values outside typed arrays."
            )

    def members(self, depth: int) -> dict[str, Any]:
        members = {}
        while not self.skip(OBJECT_END):
            self.spend(1)
            name = self.text()
            members[name] = self.trees(depth) if name == "trees" and self.at_trees() else self.value(depth)
        return members

    def items(self, depth: int) -> Any:
        if self.skip(TYPE):
            dtype = self.item_type()
            count = self.length(dtype.itemsize)
            self.at += count * dtype.itemsize
            return np.frombuffer(self.data, dtype, count, self.at - count * dtype.itemsize)
        if self.skip(COUNT):
            self.spend(count := self.length())
            return [self.value(depth) for _ in range(count)]
        items = []
        while not self.skip(ARRAY_END):
            self.spend(1)
            items.append(self.value(depth))
        return items

    def item_type(self) -> np.dtype:
        marker = self.data[self.at]
        self.at += 1
        if marker not in DTYPES or not self.skip(COUNT):
            raise damaged(f"the array at byte {self.at} is not a counted array of numbers")
        return DTYPES[marker]

    def at_trees(self) -> bool:
        return self.data.startswith(b"[#L", self.at) and self.data.startswith(FIRST_TREE, self.at + 11)

    def trees(self, depth: int) -> StoredTrees:
        """The array of trees, by field. The first tree teaches the bytes that introduce each array."""
        self.at += len(b"[#")
        stored = StoredTrees(self.length(LEAST_TREE_BYTES))
        self.spend(2 * stored.count)
        data, read_count = self.data, struct.Struct(">Q").unpack_from
        arrays: dict[bytes, tuple[list[Any], int]] = {}
        for tree in range(stored.count):
            if not self.skip(OBJECT):
                raise damaged(f"tree {tree} is not an object")
            at = self.at
            while data[at] != OBJECT_END:
                count_at = at + 14 + data[at + 8]  # past "L", the key's length, the key and "[$d#L"
                if known := arrays.get(data[at:count_at]):
                    at = count_at + 8 + read_count(data, count_at)[0] * known[1]
                    known[0][tree] = data[count_at + 8 : at]
                else:
                    at = self.tree_member(at, tree, stored, arrays, depth + 2)
            self.at = at + 1
        return stored

    def tree_member(
        self, at: int, tree: int, stored: StoredTrees, arrays: dict[bytes, Any], depth: int
    ) -> int:
        """Read a member that is not yet a known array, and return where it ends."""
        self.at = at
        name = self.text()
        value_at = self.at
        value = self.value(depth)
        if name in ARRAY_FIELDS:
            if (
                not isinstance(value, np.ndarray)
                or stored.dtypes.setdefault(name, value.dtype) != value.dtype
            ):
                raise damaged(f"in tree {tree}, {name} is not a typed array like that of the other trees")
            value = value.tobytes()
        elif name not in ("id", "tree_param"):
            self.spend(1)
            return self.at
        if name not in stored.fields:
            stored.fields[name] = [b""] * stored.count
        stored.fields[name][tree] = value
        if name in ARRAY_FIELDS and self.data[at] == self.data[value_at + 4] == ord("L"):
            arrays[self.data[at : value_at + 5]] = (stored.fields[name], stored.dtypes[name].itemsize)
        return self.at
