"""Writing UBJSON in the one form that XGBoost reads: 64-bit lengths, and arrays that carry their count."""

import struct
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from hornbeam.model.files.columns import TreeTable, TreeTables, tree_param

ARRAY_HEADS = {
    np.dtype(code): b"[$%b#L" % marker
    for code, marker in {
        "i1": b"i",
        "u1": b"U",
        "i2": b"I",
        "i4": b"l",
        "i8": b"L",
        "f4": b"d",
        "f8": b"D",
    }.items()
}

_length = struct.Struct(">q").pack


def encode(document: dict[str, Any]) -> bytes:
    parts: list[bytes] = []
    _write(document, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[bytes]) -> None:
    if isinstance(value, str):
        parts += (b"S", _text(value))
    elif isinstance(value, dict):
        parts.append(b"{")
        for name, member in value.items():
            parts.append(_key(name))
            _write(member, parts)
        parts.append(b"}")
    elif isinstance(value, np.ndarray):
        parts += (ARRAY_HEADS[value.dtype], _length(len(value)), _big_endian(value))
    elif isinstance(value, TreeTables):
        parts += (b"[#L", _length(sum(len(table.ids) for table in value)))
        parts += map(_trees, value)
    elif isinstance(value, list):
        parts += (b"[#L", _length(len(value)))
        if value and type(value[0]) is int:
            parts += map(_integer, value)
        else:
            for item in value:
                _write(item, parts)
    else:
        parts.append(_integer(value) if isinstance(value, int) else struct.pack(">cf", b"d", value))


def _text(text: str) -> bytes:
    raw = text.encode()
    return b"L" + _length(len(raw)) + raw


def _integer(number: int) -> bytes:
    if -128 <= number < 128:
        return struct.pack(">cb", b"i", number)
    return struct.pack(">ch", b"I", number) if abs(number) < 1 << 15 else struct.pack(">ci", b"l", number)


def _big_endian(array: np.ndarray) -> bytes:
    return array.astype(array.dtype.newbyteorder(">")).tobytes()


def _trees(table: TreeTable) -> bytes:
    """Each tree is a run of the same few parts, so each part is made for all trees and dealt into place."""
    parts: list[Any] = [b"{"]  # bytes that all trees share, or a list with those of each tree
    cuts: dict[tuple[int, int], tuple[list[bytes], list[slice]]] = {}
    for name in table.fields:
        parts[-1] += _key(name)
        if name == "id":
            parts += (list(map(_integer, table.ids)), b"")
        elif name == "tree_param":
            parts += (list(map(_tree_param, table.shapes)), b"}")
        else:
            values, starts = table.columns[name]
            parts[-1] += ARRAY_HEADS[values.dtype]
            if not len(values):
                parts[-1] += _length(0)
                continue
            if (layout := (id(starts), values.itemsize)) not in cuts:
                cuts[layout] = _cuts(starts.tolist(), values.itemsize)
            counts, slices = cuts[layout]
            raw = _big_endian(values)
            parts += (counts, [raw[each] for each in slices], b"")
    dealt = parts * len(table.ids)
    for place, part in enumerate(parts):
        if isinstance(part, list):
            dealt[place :: len(parts)] = part
    return b"".join(dealt)


def _cuts(starts: list[int], itemsize: int) -> tuple[list[bytes], list[slice]]:
    bounds = list(pairwise(starts))
    counts = [_length(end - start) for start, end in bounds]
    return counts, [slice(start * itemsize, end * itemsize) for start, end in bounds]


_key = lru_cache(maxsize=128)(_text)


@lru_cache(maxsize=1024)
def _tree_param(shape: tuple[int, ...]) -> bytes:
    return encode(tree_param(shape))
