"""Arrays of labels or numbers as JSON, exactly and without pickling."""

import math
import re
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.model.files.section import Section
from hornbeam.runtime import Array

DTYPE_NAME = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\d*[A-Za-z]{1,2}\]")
SCALARS = (str, bool, int, float)
MAX_TEXT_CELLS = 1 << 26  # fixed-width strings take the longest one's room each


def pack(array: Array, what: str) -> dict[str, Any]:
    """A one-dimensional array as a JSON object. `what` names it in an error."""
    kind = array.dtype.kind
    if kind in "mM":
        return {"dtype": array.dtype.name, "values": array.astype(np.int64).tolist()}
    if kind == "S":
        return {"dtype": "bytes", "values": [each.decode("latin-1") for each in array.tolist()]}
    if kind == "f":
        array = array.astype(np.float64) if array.dtype.type is np.longdouble else array
        values = [each if math.isfinite(each) else str(each) for each in array.tolist()]
        return {"dtype": array.dtype.name, "values": values}
    values = [each.item() if isinstance(each, np.generic) else each for each in array.tolist()]
    for value in values:
        if not isinstance(value, SCALARS) or (isinstance(value, float) and not math.isfinite(value)):
            raise HornbeamError(
                f"The model cannot be saved: {what} include {value!r}, which is no string or number."
            )
    dtype = array.dtype.name if kind in "biu" else "str" if kind == "U" else "object"
    return {"dtype": dtype, "values": values}


def unpack(parent: Section, name: str) -> Array:
    """The array that `pack` made into a member of `parent`."""
    section = parent.section(name)
    dtype, values = section.get("dtype", str), section.get("values", list)
    try:
        if all(isinstance(value, SCALARS) for value in values):
            return _array(values, dtype)
    except (ValueError, TypeError, OverflowError, AttributeError):
        pass
    raise parent.refuse(name, "is not an array of a known type")


def _array(values: list[Any], dtype: str) -> Array:
    if dtype == "object":
        return np.array(values, object)
    if dtype in ("str", "bytes"):
        texts = values if dtype == "str" else [each.encode("latin-1") for each in values]
        fits = len(texts) * max(map(len, texts), default=0) <= MAX_TEXT_CELLS
        return np.array(texts, dtype if fits else object)
    if not DTYPE_NAME.fullmatch(dtype):
        raise ValueError
    return np.array(values, np.int64).astype(dtype) if "time" in dtype else np.array(values, dtype)
