"""Writing UBJSON in the one form that XGBoost reads: 64-bit lengths, and arrays that carry their count."""

import struct
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from hornbeam.model.files.tree_fields import (
    NUMBER_TYPES,
    ArrayTypes,
    TreeTable,
    TreeTables,
    kernel_of,
    reversed_bytes,
    tree_param,
)
from hornbeam.runtime import Array, compiled, machine, simd

ARRAY_HEADS = {dtype: b"[$%c#L" % marker for marker, dtype in NUMBER_TYPES.items()}

_length = struct.Struct(">q").pack


def encode(document: dict[str, Any]) -> bytes:
    parts: list[Any] = []
    _write(document, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[Any]) -> None:
    if isinstance(value, dict):
        parts.append(b"{")
        for name, member in value.items():
            if isinstance(member, str):  # as most are
                parts += (_key(name), b"SL", _length(len(raw := member.encode())), raw)
            else:
                parts.append(_key(name))
                _write(member, parts)
        parts.append(b"}")
    elif isinstance(value, str):
        parts += (b"S", _text(value))
    elif isinstance(value, np.ndarray):
        parts += (ARRAY_HEADS[value.dtype], _length(len(value)), _big_endian(value) if len(value) else b"")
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


@lru_cache(maxsize=256)
def _integer(number: int) -> bytes:
    if -128 <= number < 128:
        return struct.pack(">cb", b"i", number)
    return struct.pack(">ch", b"I", number) if abs(number) < 1 << 15 else struct.pack(">ci", b"l", number)


def _big_endian(array: np.ndarray) -> bytes:
    return array.astype(array.dtype.newbyteorder(">")).tobytes()


@compiled
def _copy(source: Array, out: Array, at: int) -> int:
    for index in range(len(source)):
        out[at + index] = source[index]
    return at + len(source)


@compiled
def _put(number: int, size: int, out: Array, at: int) -> int:
    """Write a big-endian integer of `size` bytes, and return where it ends."""
    for index in range(size):
        out[at + index] = number >> 8 * (size - 1 - index)
    return at + size


@compiled
def _put_items(values_id: int, size: int, first: int, end: int, out: Array, at: int) -> int:
    """Write some of an array's items in big-endian order, and return where they end."""
    if size == 1:
        return _copy(machine.borrow(values_id, np.uint8)[first:end], out, at)
    if size == 4:
        words = machine.borrow(values_id, np.int32)[first:end]
        room = simd.reinterpret(out[at:], np.int32)
        for index in range(len(words)):
            room[index] = reversed_bytes(words[index])
        return at + 4 * len(words)
    for word in machine.borrow(values_id, np.int64)[first:end]:
        at = _put(word, 8, out, at)
    return at


@compiled
def _write_trees(types: ArrayTypes, parts_id: int, texts_id: int, text_starts_id: int, out_id: int) -> None:
    """Write each part of each tree: a head that all trees share, and then an array or a text of its own.

    A part is three numbers: the ids of an array's values and starts, and its item size; or else which of
    the tree's two own texts follows, and zeros. In `texts` the heads come first.
    """
    parts, out = machine.borrow(parts_id, np.int64), machine.borrow(out_id, np.uint8)
    texts, bounds = machine.borrow(texts_id, np.uint8), machine.borrow(text_starts_id, np.int64)
    count = len(parts) // 3
    at = 0
    for tree in range((len(bounds) - count) // 2):
        for part in range(count):
            at = _copy(texts[bounds[part] : bounds[part + 1]], out, at)
            source, size = parts[3 * part], parts[3 * part + 2]
            if size:
                starts = machine.borrow(parts[3 * part + 1], np.int64)
                at = _put(starts[tree + 1] - starts[tree], 8, out, at)
                at = _put_items(source, size, starts[tree], starts[tree + 1], out, at)
            else:
                own = count + 2 * tree + source
                at = _copy(texts[bounds[own] : bounds[own + 1]], out, at)


def _trees(table: TreeTable) -> Array:
    """The bytes of a batch of trees."""
    texts = []
    parts: list[int] = []
    size = 0
    for name in table.fields:
        if column := table.columns.get(name):
            values, starts = column
            texts.append(_key(name) + ARRAY_HEADS[values.dtype])
            parts += (id(values), id(starts), values.itemsize)
            size += values.nbytes
        else:
            texts.append(_key(name))
            parts += (1 if name == "tree_param" else 0, 0, 0)
    texts[0] = b"{" + texts[0]
    size += (len(table.ids) - 1) * sum(map(len, texts)) + 8 * len(table.ids) * len(table.columns)
    for tree, shape in zip(table.ids, table.shapes, strict=True):
        texts += (_integer(tree), _tree_end(shape))
    text = np.frombuffer(b"".join(texts), np.uint8)
    bounds = np.array([0, *accumulate(map(len, texts))], np.int64)
    listed = np.array(parts, np.int64)
    out = np.empty(size + len(text), np.uint8)
    kernel_of(_write_trees)(id(listed), id(text), id(bounds), id(out))
    return out


_key = lru_cache(maxsize=128)(_text)


@lru_cache(maxsize=1024)
def _tree_end(shape: tuple[int, ...]) -> bytes:
    """The value of `tree_param`, which is a tree's last member, and the tree's closing brace."""
    return encode(tree_param(shape)) + b"}"
