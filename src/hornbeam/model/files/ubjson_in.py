"""Reading UBJSON. No length is believed until the bytes it claims are known to be there."""

import struct
from contextlib import suppress
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.model.files.columns import ARRAY_FIELDS, FLOAT_FIELDS, StoredArrays, StoredTrees
from hornbeam.model.files.limits import MOST_NESTING, MOST_TAGGED_VALUES
from hornbeam.model.files.section import damaged, incomplete
from hornbeam.runtime import Array

NUMBERS = {ord(marker): struct.Struct(">" + code) for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)}
DTYPES = {marker: np.dtype(layout.format) for marker, layout in NUMBERS.items()}
CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
STRING, OBJECT, OBJECT_END, ARRAY, ARRAY_END, TYPE, COUNT = b"S{}[]$#"
INTEGERS = frozenset(b"iUIlL")

ARRAY_HEADS = {b"[$%c#L" % marker: dtype for marker, dtype in DTYPES.items()}
SIGNED_SIZES = np.array([NUMBERS[marker].size if marker in b"iIlL" else 0 for marker in range(256)])
TREE_START, TREE_PARAM = b"{L\0\0\0\0\0\0\0\x0cbase_weights[$", b"L\0\0\0\0\0\0\0\x0atree_param"
LEAST_TREE_BYTES = 256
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
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0
        self.allowance = MOST_TAGGED_VALUES
        self.seen_trees = False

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
        layout = NUMBERS[marker]
        length: int = layout.unpack_from(self.data, self.at + 1)[0]
        if length < 0:
            raise damaged(f"the length at byte {self.at} is negative")
        self.at += 1 + layout.size
        if self.at + length * itemsize > len(self.data):
            raise incomplete()
        return length

    def text(self) -> str:
        length = self.length()
        self.at = end = self.at + length
        try:
            return self.data[end - length : end].decode()
        except UnicodeDecodeError:
            raise damaged(f"the text at byte {self.at - length} is not UTF-8") from None

    def skip(self, marker: int) -> bool:
        found = self.data[self.at] == marker
        self.at += found
        return found

    def spend(self, values: int) -> None:
        self.allowance -= values
        if self.allowance < 0:
            limit = f"the limit of {MOST_TAGGED_VALUES:,} values outside typed arrays"
            raise HornbeamError(f"The model file has more than {limit}.")

    def members(self, depth: int) -> dict[str, Any]:
        members = {}
        while not self.skip(OBJECT_END):
            self.spend(1)
            name = self.text()
            members[name] = self.trees(depth) if name == "trees" else self.value(depth)
        return members

    def items(self, depth: int) -> Any:
        if self.skip(TYPE):
            dtype = self.item_type()
            count = self.length(dtype.itemsize)
            self.at += count * dtype.itemsize
            return np.frombuffer(self.data, dtype, count, self.at - count * dtype.itemsize)
        if self.skip(COUNT):
            self.spend(count := self.length())
            return self.counted(count, depth)
        items = []
        while not self.skip(ARRAY_END):
            self.spend(1)
            items.append(self.value(depth))
        return items

    def counted(self, count: int, depth: int) -> list[Any]:
        """Runs of numbers of one type, which is what long arrays hold, are each read in one step."""
        items: list[Any] = []
        while len(items) < count:
            marker = self.data[self.at]
            if marker not in NUMBERS:
                items.append(self.value(depth))
                continue
            step = 1 + NUMBERS[marker].size
            markers = self.data[self.at : self.at + step * min(count - len(items), LONGEST_RUN) : step]
            run = len(markers) - len(markers.lstrip(markers[:1]))
            items += struct.unpack_from(">" + f"x{NUMBERS[marker].format[1]}" * run, self.data, self.at)
            self.at += step * run
        return items

    def item_type(self) -> np.dtype:
        marker = self.data[self.at]
        self.at += 1
        if marker not in DTYPES or not self.skip(COUNT):
            raise damaged(f"the array at byte {self.at} is not a counted array of numbers")
        return DTYPES[marker]

    def trees(self, depth: int) -> Any:
        start = self.at
        usual = self.data.startswith(b"[#L", start) and self.data.startswith(TREE_START, start + 11)
        if usual and not self.seen_trees:
            self.seen_trees = True  # the search may cover the whole file, so it is made once
            self.at += len(b"[#")
            with suppress(_Unlike, IndexError):  # then the plain way finds what is wrong, if anything
                return _TreesInStep(self, self.length(LEAST_TREE_BYTES)).read(depth + 2)
        self.at = start
        return self.value(depth)


class _Unlike(Exception):
    """The trees do not all have the same members in the same form."""


class _TreesInStep:
    """Reads each member for all trees at once.

    A search guesses where the trees begin. The guess is proved when each ends where the next begins.
    """

    def __init__(self, reader: _Reader, count: int) -> None:
        self.reader, self.data, self.count = reader, reader.data, count
        self.starts = [reader.at]
        while len(self.starts) < count and self.starts[-1] >= 0:
            self.starts.append(self.data.find(TREE_START, self.starts[-1] + LEAST_TREE_BYTES))
        if not count or self.starts[-1] < 0:
            raise _Unlike
        self.at = np.array(self.starts) + 1
        self.words = self.at_each_byte(">i8")
        self.stored = StoredTrees(count, [], [])

    def read(self, depth: int) -> StoredTrees:
        while True:
            self.reader.at = first = int(self.at[0])
            if self.data[first] == OBJECT_END or (name := self.reader.text()) == "tree_param":
                break
            if name == "id" and not self.stored.ids:
                self.read_ids(self.data[first : self.reader.at])
            else:
                self.read_arrays(name, self.data[first : self.reader.at + len(b"[$d#L")])
        self.read_params(depth)
        return self.stored

    def at_each_byte(self, dtype: str) -> Array:
        count = max(len(self.data) - np.dtype(dtype).itemsize + 1, 0)
        return np.ndarray(count, dtype, self.data, strides=1)

    def expect(self, head: bytes) -> None:
        if self.at_each_byte(f"V{len(head)}")[self.at].tobytes() != head * self.count:
            raise _Unlike
        self.at += len(head)

    def read_arrays(self, name: str, head: bytes) -> None:
        if name not in ARRAY_FIELDS or name in self.stored.arrays or head[-5:] not in ARRAY_HEADS:
            raise _Unlike
        dtype, data = ARRAY_HEADS[head[-5:]], self.data
        self.expect(head)
        counts, starts = self.words[self.at], self.at + 8
        lengths = counts.tolist()
        if min(lengths) < 0 or max(lengths) > len(data) or (dtype.kind == "f" and name not in FLOAT_FIELDS):
            raise _Unlike
        self.at = starts + counts * dtype.itemsize
        self.stored.arrays[name] = StoredArrays(dtype, lengths, data, starts.tolist(), self.at.tolist())

    def read_ids(self, head: bytes) -> None:
        self.expect(head)
        sizes = SIGNED_SIZES[self.at_each_byte("u1")[self.at]]
        if not sizes.all():
            raise _Unlike
        self.stored.ids = (self.words[self.at + 1] >> (64 - 8 * sizes)).tolist()
        self.at += 1 + sizes

    def read_params(self, depth: int) -> None:
        """What is left of each tree is its tree_param, which is the same in trees of one size."""
        *firsts, last = self.at.tolist()
        known: dict[bytes, Any] = {}
        for first, end in zip(firsts, self.starts[1:], strict=True):
            if (rest := self.data[first:end]) not in known:
                known[rest] = self.tree_param(first, depth)
                if self.reader.at != end:
                    raise _Unlike
            self.stored.params.append(known[rest])
        self.stored.params.append(self.tree_param(last, depth))

    def tree_param(self, at: int, depth: int) -> Any:
        if not self.data.startswith(TREE_PARAM, at):
            raise _Unlike
        self.reader.at = at + len(TREE_PARAM)
        params = self.reader.value(depth)
        if not self.reader.skip(OBJECT_END):
            raise _Unlike
        return params
