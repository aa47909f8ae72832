"""XGBoost's dialect of JSON, in which infinities and NaN are written bare."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from hornbeam.model.files.columns import Column, TreeTable, TreeTables, tree_param
from hornbeam.model.files.section import damaged, incomplete
from hornbeam.runtime import Array

BARE_WORDS = {b"-Infinity": b'"-inf"', b"Infinity": b'"inf"', b"NaN": b'"nan"'}
# XGBoost leaves a backslash unescaped when a "u" follows it.
ESCAPE = re.compile(rb'\\(?:(")|(\\|(?=u(?![0-9a-fA-F]{4}))))')


def encode(document: dict[str, Any]) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_SUBCLASS
    return orjson.dumps(document, _encode_trees, options)


def _encode_trees(tables: Any) -> Any:
    if not isinstance(tables, TreeTables):
        raise TypeError
    return [tree for table in tables for tree in _objects(table)]


def _objects(table: TreeTable) -> list[dict[str, Any]]:
    params = {shape: tree_param(shape) for shape in set(table.shapes)}
    entries: dict[str, Any] = {name: _arrays(column) for name, column in table.columns.items()}
    entries |= {"id": table.ids, "tree_param": [params[shape] for shape in table.shapes]}
    fields = table.fields
    return [dict(zip(fields, row, strict=True)) for row in zip(*map(entries.get, fields), strict=True)]  # type: ignore[arg-type]


def _arrays(column: Column) -> list[Any]:
    values, starts = column
    if not len(values):
        return [()] * (len(starts) - 1)
    arrays: list[Any] = [values[start:end] for start, end in pairwise(starts.tolist())]
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        for tree in set((starts.searchsorted(infinite.nonzero()[0], "right") - 1).tolist()):
            arrays[tree] = _with_infinities(arrays[tree])
    return arrays


def _with_infinities(values: Array) -> orjson.Fragment:
    template = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"null", b"%bInfinity")
    return orjson.Fragment(
        template % tuple(b"-" * (value < 0) for value in values[np.isinf(values)].tolist())
    )


def decode(data: bytes) -> Any:
    """The document, with the strings "inf", "-inf" and "nan" for the numbers that JSON lacks."""
    try:
        return orjson.loads(_standardised(data))
    except orjson.JSONDecodeError as error:
        if "unexpected end" in error.msg or not data.rstrip().endswith(b"}"):
            raise incomplete() from None
        raise damaged(
            f"it is not JSON ({error.msg}, near line {error.lineno}, column {error.colno})"
        ) from None


def _standardised(data: bytes) -> bytes:
    """Standard JSON, in which every quotation mark opens or closes a string."""
    if (last := data.rfind(b"\\")) >= 0:
        end = last + len(rb"\u0000")
        data = ESCAPE.sub(lambda match: rb"\u0022" if match[1] else rb"\u005c", data[:end]) + data[end:]
    for word, quoted in BARE_WORDS.items():
        if _contains(data, word.lstrip(b"-")):
            data = _replace_outside_strings(data, word, quoted)
    return data


def _contains(data: bytes, word: bytes) -> bool:
    # Capitals are rare and stand near the top; the search for one byte is far quicker than for a word.
    return data.find(word, 0, data.rfind(word[:1]) + len(word)) >= 0


def _replace_outside_strings(data: bytes, word: bytes, replacement: bytes) -> bytes:
    *pieces, last = data.split(word)
    parts, quotes = [], 0
    for piece in pieces:
        quotes += piece.count(b'"')
        parts += (piece, word if quotes % 2 else replacement)
    return b"".join([*parts, last])
