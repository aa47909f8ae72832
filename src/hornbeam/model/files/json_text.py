"""XGBoost's dialect of JSON, in which infinities and NaN are written bare."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hornbeam.model.files.section import damaged, incomplete
from hornbeam.model.files.tree_fields import TreeField, TreeTable, TreeTables, tree_param
from hornbeam.model.files.tree_index import TreeIndex
from hornbeam.model.node_arrays import span_holding
from hornbeam.runtime import Array
from hornbeam.system.libraries import orjson

BARE_NUMBERS = {b"-Infinity": b'"-inf"', b"Infinity": b'"inf"', b"NaN": b'"nan"'}
# XGBoost leaves a backslash unescaped when a "u" follows it.
ESCAPE = re.compile(rb'\\(?:(")|(\\|(?=u(?![0-9a-fA-F]{4}))))')
# None of these can stand inside a string, since their quotation marks are bare.
TREES_START, NEXT_TREE = b'"trees":[{"base_weights":', b',{"base_weights":'
TREES_END = re.compile(rb'"size_leaf_vector":"\d+"\}\}\]')


def encode(document: dict[str, Any]) -> bytes:
    return orjson.dumps(document, _encode_trees, orjson.OPT_SERIALIZE_NUMPY)


def _encode_trees(tables: Any) -> Any:
    if not isinstance(tables, TreeTables):
        raise TypeError
    return [tree for table in tables for tree in _objects(table)]


def _objects(table: TreeTable) -> list[dict[str, Any]]:
    """The object of each tree in a batch."""
    params = {shape: tree_param(shape) for shape in set(table.shapes)}
    entries: dict[str, Any] = {name: _arrays(column) for name, column in table.columns.items()}
    entries |= {"id": table.ids, "tree_param": [params[shape] for shape in table.shapes]}
    fields = table.fields
    rows = zip(*[entries[name] for name in fields], strict=True)
    return [dict(zip(fields, row, strict=True)) for row in rows]


def _arrays(column: TreeField) -> list[Any]:
    """Each tree's share of one field."""
    values, starts = column
    if not len(values):
        return [()] * (len(starts) - 1)
    arrays: list[Any] = [values[start:end] for start, end in pairwise(starts.tolist())]
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        for tree in set((span_holding(starts, infinite.nonzero()[0])).tolist()):
            arrays[tree] = _with_infinities(arrays[tree])
    return arrays


def _with_infinities(values: Array) -> "orjson.Fragment":
    """An array as JSON text, in which orjson would have written null for infinity."""
    template = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"null", b"%bInfinity")
    signs = tuple(b"-" if value < 0 else b"" for value in values[np.isinf(values)].tolist())
    return orjson.Fragment(template % signs)


def decode(data: bytes) -> Any:
    """The document, with the strings "inf", "-inf" and "nan" for the numbers that JSON lacks."""
    try:
        return _decode_by_tree(data) or _parse(data)
    except orjson.JSONDecodeError as error:
        if "unexpected end" in error.msg or not data.rstrip().endswith(b"}"):
            raise incomplete() from None
        raise damaged(f"it is not JSON ({error.msg}, near character {error.pos})") from None


def _decode_by_tree(data: bytes) -> Any:
    """The document, parsed a tree at a time in little memory, or None if its layout is unusual."""
    start = data.find(TREES_START)
    last = TREES_END.match(data, data.rfind(b'"size_leaf_vector":'))
    if start < 0 or not last or last.start() < start:
        return None
    start += len(b'"trees":[')
    try:
        document = _parse(b"%b%d]%b" % (data[:start], len(data), data[last.end() :]))
        booster = document["learner"]["gradient_booster"]
        section = booster.get("gbtree", booster)["model"]
        if section["trees"] != [len(data)]:
            return None
        section["trees"] = TreeIndex.of(map(_parse, _tree_texts(data, start, last.end() - 1)))
    except (orjson.JSONDecodeError, LookupError, TypeError, AttributeError):
        return None
    return document


def _tree_texts(data: bytes, start: int, end: int) -> Iterator[bytes]:
    while (stop := data.find(NEXT_TREE, start, end)) >= 0:
        yield data[start:stop]
        start = stop + 1
    yield data[start:end]


def _parse(data: bytes) -> Any:
    """Parse the dialect as standard JSON, in which every quotation mark opens or closes a string."""
    if b"\\" in data:
        data = ESCAPE.sub(lambda match: rb"\u0022" if match[1] else rb"\u005c", data)
    if b"I" in data or b"N" in data:
        for bare, quoted in BARE_NUMBERS.items():
            data = _replace_outside_strings(data, bare, quoted)
    return orjson.loads(data)


def _replace_outside_strings(data: bytes, bare: bytes, replacement: bytes) -> bytes:
    *pieces, last = data.split(bare)
    parts: list[bytes] = []
    quotes = 0
    for piece in pieces:
        quotes += piece.count(b'"')
        parts += (piece, bare if quotes % 2 else replacement)
    return b"".join([*parts, last])
