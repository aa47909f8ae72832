"""The `cats` section: the value behind each code of each categorical feature."""

from itertools import pairwise
from typing import Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.model.files.section import Section
from hornbeam.model.node_arrays import starts_of
from hornbeam.runtime import Array

INTEGER_TYPES = dict(enumerate(map(np.dtype, ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")), start=9))
TYPE_OF = {dtype: number for number, dtype in INTEGER_TYPES.items()}
NO_LEVELS = {"offsets": np.zeros(0, np.int32), "values": np.zeros(0, np.int8)}


def is_plain(levels: Array) -> bool:
    """Whether XGBoost has such levels. Others are written as their text, and kept among the extras."""
    return _is_integer(levels) or (levels.dtype.kind == "O" and len(levels) > 0)


def _is_integer(levels: Array) -> bool:
    return levels.dtype in TYPE_OF and levels.max(initial=0) < 2**63


def as_text(levels: Array) -> list[str]:
    return list(map(str, levels.tolist()))


def cats_section(schema: Schema) -> dict[str, Any]:
    if not schema.levels:
        return {"enc": [], "feature_segments": NO_LEVELS["offsets"], "sorted_idx": NO_LEVELS["offsets"]}
    encodings: list[Any] = [NO_LEVELS] * schema.columns
    counts = np.zeros(schema.columns, np.int64)
    orders = []
    for column, levels in sorted(schema.levels.items()):
        encodings[column], order = _integers(levels) if _is_integer(levels) else _strings(as_text(levels))
        counts[column] = len(levels)
        orders.append(order)
    return {
        "enc": encodings,
        "feature_segments": starts_of(counts).astype(np.int32),
        "sorted_idx": np.concatenate(orders).astype(np.int32),
    }


def _integers(levels: Array) -> tuple[dict[str, Any], Array]:
    """A feature's entry in `enc`, and its codes in XGBoost's order of their levels."""
    # UBJSON's only unsigned type is a byte, so the wider ones travel as their signed twins.
    values = levels if levels.itemsize == 1 else levels.view(f"i{levels.itemsize}")
    encoding = {"type": TYPE_OF[levels.dtype], "values": np.ascontiguousarray(values)}
    return encoding, levels.argsort(kind="stable")


def _strings(levels: list[str]) -> tuple[dict[str, Any], Array]:
    """A feature's entry in `enc`, and its codes in XGBoost's order of their levels."""
    # Python keeps the bytes of a name that is not UTF-8 as lone surrogates.
    encoded = [level.encode(errors="surrogatepass") for level in levels]
    offsets = starts_of(np.array(list(map(len, encoded)), np.int64))
    if offsets[-1] < 2**31:
        offsets = offsets.astype(np.int32)
    as_signed = bytes(byte ^ 0x80 for byte in range(256))  # XGBoost orders strings by their signed bytes
    order = sorted(range(len(encoded)), key=lambda code: encoded[code].translate(as_signed))
    return {"offsets": offsets, "values": np.frombuffer(b"".join(encoded), np.int8)}, np.array(order)


def read_levels(cats: Section, features: int) -> dict[int, Array]:
    """The levels of each feature that has any, by column."""
    encodings = cats.get("enc", list, [])
    if encodings and len(encodings) != features:
        raise cats.refuse("enc", f"has {len(encodings)} entries, not {features}")
    found = {}
    for column, content in enumerate(encodings):
        if not isinstance(content, dict):
            raise cats.refuse(f"enc[{column}]", "is not an object")
        encoding = Section(content, f"{cats.path}enc[{column}].")
        levels = _read_integers(encoding) if "type" in encoding else _read_strings(encoding)
        if len(set(levels.tolist())) < len(levels):
            raise encoding.refuse("values", "holds a level twice")
        if len(levels):
            found[column] = levels
    return found


def _read_integers(encoding: Section) -> Array:
    if (dtype := INTEGER_TYPES.get(encoding.get("type", int))) is None:
        raise encoding.refuse("type", "is not a type of integer")
    return encoding.numbers("values", np.int64).astype(dtype)


def _read_strings(encoding: Section) -> Array:
    offsets = encoding.numbers("offsets", np.int64).tolist()
    raw = encoding.numbers("values", np.int64).astype(np.uint8).tobytes()
    if offsets != sorted(offsets) or (offsets[:1] or [0]) != [0] or (offsets[-1:] or [0]) != [len(raw)]:
        raise encoding.refuse("offsets", "does not divide values into strings")
    try:
        texts = [raw[start:end].decode(errors="surrogatepass") for start, end in pairwise(offsets)]
        return np.array(texts, object)
    except UnicodeDecodeError:
        raise encoding.refuse("values", "is not UTF-8") from None
