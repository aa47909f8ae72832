"""Reading UBJSON. No length is believed until the bytes it claims are known to be there."""

import struct
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.model.files.section import damaged, incomplete
from hornbeam.model.files.ubjson_trees import find_trees

NUMBERS = {ord(marker): struct.Struct(">" + code) for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)}
DTYPES = {marker: np.dtype(layout.format) for marker, layout in NUMBERS.items()}
CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
STRING, OBJECT, OBJECT_END, ARRAY, ARRAY_END, TYPE, COUNT = b"S{}[]$#"
MAX_NESTING = 64  # the JSON parser stops at 1,024
INTEGERS = frozenset(b"iUIlL")

_int64_at = struct.Struct(">q").unpack_from
INT64 = ord("L")
EMPTY_ARRAY = b"#L" + bytes(8)
MIN_TREE_BYTES = 256
LONGEST_RUN = 64


def decode(data: bytes) -> Any:
    reader = _Reader(data)
    try:
        document = reader.value(0)
    except (IndexError, OverflowError, struct.error):
        raise incomplete() from None
    if reader.at != len(data):
        raise damaged(f"{len(data) - reader.at} bytes follow the end of the model")
    return document


class _Reader:
    """A cursor over UBJSON. Each method reads one thing at `at`, and moves past it."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.seen_trees = False

    def value(self, depth: int) -> Any:
        marker = self.data[self.at]
        self.at += 1
        if marker == STRING:
            return self.text()
        if layout := NUMBERS.get(marker):
            self.at += layout.size
            return layout.unpack_from(self.data, self.at - layout.size)[0]
        if marker in (OBJECT, ARRAY):
            if depth >= MAX_NESTING:
                raise HornbeamError(f"The model file is nested deeper than the limit of {MAX_NESTING}.")
            return self.members(depth + 1) if marker == OBJECT else self.items(depth + 1)
        if marker in CONSTANTS:
            return CONSTANTS[marker]
        raise damaged(f"byte {self.at - 1} is {marker:#04x}, which starts no UBJSON value")

    def length(self, itemsize: int = 1) -> int:
        """A count of items, which are known to fit in the rest of the data."""
        if (marker := self.data[self.at]) not in INTEGERS:
            raise damaged(f"byte {self.at} is {marker:#04x}, which starts no UBJSON length")
        layout = NUMBERS[marker]
        length: int = layout.unpack_from(self.data, self.at + 1)[0]
        if length < 0:
            raise damaged(f"the length at byte {self.at} is negative")
        self.at += 1 + layout.size
        if self.at + length * itemsize > len(self.data):
            raise incomplete()
        return length

    def text(self) -> str:
        data = self.data
        start = self.at + 9
        # Nearly every length is a sound 64-bit one.
        end = start + _int64_at(data, start - 8)[0] if data[self.at] == INT64 else -1
        if not start <= end <= len(data):
            length = self.length()
            start, end = self.at, self.at + length
        self.at = end
        try:
            return data[start:end].decode()
        except UnicodeDecodeError:
            raise damaged(f"the text at byte {start} is not UTF-8") from None

    def skip(self, marker: int) -> bool:
        """Whether the next byte is `marker`, which is then passed."""
        found = self.data[self.at] == marker
        self.at += found
        return found

    def members(self, depth: int) -> dict[str, Any]:
        members = {}
        data, text = self.data, self.text
        while data[self.at] != OBJECT_END:
            name = text()
            if data[self.at] == STRING:  # as most are
                self.at += 1
                members[name] = text()
            else:
                members[name] = self.trees(depth) if name == "trees" else self.value(depth)
        self.at += 1
        return members

    def items(self, depth: int) -> Any:
        if self.data.startswith(EMPTY_ARRAY, self.at):
            self.at += len(EMPTY_ARRAY)
            return []
        if self.skip(TYPE):
            dtype = self.item_type()
            count = self.length(dtype.itemsize)
            self.at += count * dtype.itemsize
            return np.frombuffer(self.data, dtype, count, self.at - count * dtype.itemsize)
        if self.skip(COUNT):
            return self.counted(self.length(), depth)
        items = []
        while not self.skip(ARRAY_END):
            items.append(self.value(depth))
        return items

    def counted(self, count: int, depth: int) -> list[Any]:
        """An array of `count` items. Runs of numbers of one type, as long arrays hold, are read at once."""
        items: list[Any] = []
        while len(items) < count:
            marker = self.data[self.at]
            if marker not in NUMBERS:
                items.append(self.value(depth))
                continue
            stride = 1 + NUMBERS[marker].size
            markers = self.data[self.at : self.at + stride * min(count - len(items), LONGEST_RUN) : stride]
            run = len(markers) - len(markers.lstrip(markers[:1]))
            items += struct.unpack_from(">" + f"x{NUMBERS[marker].format[1]}" * run, self.data, self.at)
            self.at += stride * run
        return items

    def item_type(self) -> np.dtype:
        marker = self.data[self.at]
        self.at += 1
        if marker not in DTYPES or not self.skip(COUNT):
            raise damaged(f"the array at byte {self.at} is not a counted array of numbers")
        return DTYPES[marker]

    def trees(self, depth: int) -> Any:
        """The member `trees`: as a `TreeIndex` if it has the usual form."""
        start = self.at
        if self.data.startswith(b"[#L", start) and not self.seen_trees:
            self.seen_trees = True  # the search may cover the whole file, so it is made once
            count = _int64_at(self.data, start + 3)[0]
            possible = 0 < count * MIN_TREE_BYTES < len(self.data) - start
            if possible and (found := find_trees(self.data, start + 11, count)):
                stored, self.at = found
                return stored
        return self.value(depth)  # the plain way finds what is wrong, if anything
