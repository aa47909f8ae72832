"""XGBoost's dialect of JSON, in which infinities and NaN are written bare."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hornbeam.model.files.section import damaged, incomplete
from hornbeam.model.files.tree_fields import Column, TreeTable, TreeTables, tree_param
from hornbeam.model.files.tree_index import TreeIndex
from hornbeam.runtime import Array
from hornbeam.system.libraries import orjson

BARE_WORDS = {b"-Infinity": b'"-inf"', b"Infinity": b'"inf"', b"NaN": b'"nan"'}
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
    params = {shape: tree_param(shape) for shape in set(table.shapes)}
    entries: dict[str, Any] = {name: _arrays(column) for name, column in table.columns.items()}
    entries |= {"id": table.ids, "tree_param": [params[shape] for shape in table.shapes]}
    fields = table.fields
    rows = zip(*[entries[name] for name in fields], strict=True)
    return [dict(zip(fields, row, strict=True)) for row in rows]


def _arrays(column: Column) -> list[Any]:
    values, starts = column
    if not len(values):
        return [()] * (len(starts) - 1)
    arrays: list[Any] = [values[start:end] for start, end in pairwise(starts.tolist())]
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        for tree in set((starts.searchsorted(infinite.nonzero()[0], "right") - 1).tolist()):
            arrays[tree] = _with_infinities(arrays[tree])
    return arrays


def _with_infinities(values: Array) -> "orjson.Fragment":
    template = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"null", b"%bInfinity")
    return orjson.Fragment(
        template % tuple(b"-" * (value < 0) for value in values[np.isinf(values)].tolist())
    )


def decode(data: bytes) -> Any:
    """The document, with the strings "inf", "-inf" and "nan" for the numbers that JSON lacks."""
    try:
        return _decode_by_tree(data) or _parse(data)
    except orjson.JSONDecodeError as error:
        if "unexpected end" in error.msg or not data.rstrip().endswith(b"}"):
            raise incomplete() from None
        raise damaged(f"it is not JSON ({error.msg}, near character {error.pos})") from None


def _decode_by_tree(data: bytes) -> Any:
    """Text laid out as XGBoost does it is parsed a tree at a time, in a fraction of the memory. Else None."""
    start, last = data.find(TREES_START), TREES_END.match(data, data.rfind(b'"size_leaf_vector":'))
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


def _parse(text: bytes) -> Any:
    return orjson.loads(_standardised(text))


def _standardised(data: bytes) -> bytes:
    """Standard JSON, in which every quotation mark opens or closes a string."""
    if b"\\" in data:
        data = ESCAPE.sub(lambda match: rb"\u0022" if match[1] else rb"\u005c", data)
    if b"I" in data or b"N" in data:
        for word, quoted in BARE_WORDS.items():
            data = _replace_outside_strings(data, word, quoted)
    return data


def _replace_outside_strings(data: bytes, word: bytes, replacement: bytes) -> bytes:
    *pieces, last = data.split(word)
    parts: list[bytes] = []
    quotes = 0
    for piece in pieces:
        quotes += piece.count(b'"')
        parts += (piece, word if quotes % 2 else replacement)
    return b"".join([*parts, last])
