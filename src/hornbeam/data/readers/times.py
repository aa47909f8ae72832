"""Dates, times and durations as float64 seconds. An instant gives the same bits in any unit or zone."""

import datetime
from typing import Any

import numpy as np

from hornbeam.errors import UnreadableType
from hornbeam.runtime import Array

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15, "as": 10**18}
EPOCH = datetime.datetime(1970, 1, 1)


def seconds(values: Array) -> Array:
    """The seconds of a datetime64 or timedelta64 array, with NaN for NaT."""
    unit, _ = np.datetime_data(values.dtype)
    if values.dtype.kind == "m" and unit in ("Y", "M"):
        raise UnreadableType("durations in months or years have no fixed length.")
    unit = unit if unit in TICKS_PER_SECOND else "s"
    ticks = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    whole = ticks // TICKS_PER_SECOND[unit]
    result: Array = whole + (ticks - whole * TICKS_PER_SECOND[unit]) / TICKS_PER_SECOND[unit]
    result[np.isnat(values)] = np.nan
    return result


def time_kind(value: Any) -> str | None:
    """Which of `schema.TIMES` an object is, if any."""
    if isinstance(value, datetime.date | np.datetime64):
        return "datetime"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return "duration"
    return "time" if isinstance(value, datetime.time) else None


def seconds_of(value: Any) -> float:
    """The seconds of an object that has a `time_kind`. A date or time without a zone is taken as UTC."""
    if isinstance(value, np.generic):
        return float(seconds(np.array([value]))[0])
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(EPOCH, value)
    if isinstance(value, datetime.datetime):
        value = value - (EPOCH if value.utcoffset() is None else EPOCH.replace(tzinfo=datetime.UTC))
    elif isinstance(value, datetime.date):
        value = value - EPOCH.date()
    nanoseconds: int = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    return float(value.days * 86_400 + value.seconds + nanoseconds / 10**9)
