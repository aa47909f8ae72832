"""Reading a decoded document without trusting it."""

import reprlib
import struct
from typing import Any

import numpy as np

from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array

REQUIRED: Any = object()
NOT_FINITE = ("inf", "-inf", "nan")  # as json_text.py hands them on
KIND_NAMES = {dict: "an object", list: "an array", str: "a string", int: "a whole number", bool: "a boolean"}


def damaged(problem: str) -> HornbeamError:
    """The error for a file with this problem."""
    return HornbeamError(f"The model file is damaged: {problem}.")


def incomplete() -> HornbeamError:
    """The error for a file that is cut short."""
    return HornbeamError("The model file is incomplete: it ends in the middle of the model.")


def as_numbers(items: Any, dtype: type) -> Array:
    """A flat list or typed array as `dtype`: int64, float32 or float64. Anything else raises ValueError."""
    whole = dtype is np.int64
    if isinstance(items, np.ndarray):
        if whole and items.dtype.kind == "f":
            raise ValueError
        return items.astype(dtype)
    if not isinstance(items, list):
        raise ValueError
    try:
        packed = struct.pack(f"{len(items)}{'q' if whole else 'd'}", *items)
    except struct.error:
        if whole or not all(isinstance(item, float | int) or item in NOT_FINITE for item in items):
            raise ValueError from None
        return np.array(items, np.float64).astype(dtype)
    return np.frombuffer(packed, np.int64 if whole else np.float64).astype(dtype)


def as_whole(text: Any) -> int:
    """The number that `text` spells in plain digits, or -1."""
    return int(text) if isinstance(text, str) and text.isascii() and text.isdigit() and len(text) < 19 else -1


class Section:
    """One object of a document. Whatever is absent or of the wrong type is refused by its path."""

    def __init__(self, content: dict[str, Any], path: str = "") -> None:
        self.content, self.path = content, path

    def __contains__(self, name: str) -> bool:
        return name in self.content

    def refuse(self, name: str, problem: str) -> HornbeamError:
        """The error for a member with this problem."""
        return damaged(f"{self.path}{name} {problem}")

    def get(self, name: str, kind: type = object, default: Any = REQUIRED) -> Any:
        """A member, which must be of this kind."""
        value = self.content.get(name, default)
        if value is REQUIRED:
            raise self.refuse(name, "is missing")
        if value is not default and not isinstance(value, kind):
            raise self.refuse(name, f"is {reprlib.repr(value)}, not {KIND_NAMES[kind]}")
        return value

    def section(self, name: str, default: Any = REQUIRED) -> "Section":
        return Section(self.get(name, dict, default), f"{self.path}{name}.")

    def whole(self, name: str, low: int, high: int, default: Any = REQUIRED) -> int:
        """A count, which XGBoost writes as a string."""
        text = self.get(name, str, default)
        if not low <= (number := as_whole(text)) <= high:
            raise self.refuse(name, f"is {reprlib.repr(text)}, not a whole number from {low} to {high}")
        return number

    def numbers(self, name: str, dtype: type, length: int | None = None) -> Array:
        """A member that is an array of numbers."""
        items = self.get(name)
        try:
            numbers = as_numbers(items, dtype)
        except ValueError:
            kind = "whole numbers" if dtype is np.int64 else "numbers"
            raise self.refuse(name, f"is not an array of {kind}") from None
        if length is not None and len(numbers) != length:
            raise self.refuse(name, f"has {len(numbers)} entries, not {length}")
        return numbers

    def finite(self, name: str, dtype: type, length: int | None = None) -> Array:
        """A member that is an array of finite numbers."""
        numbers = self.numbers(name, dtype, length)
        if np.count_nonzero(finite := np.isfinite(numbers)) < len(numbers):
            raise self.refuse(f"{name}[{finite.argmin()}]", f"is {numbers[finite.argmin()]}")
        return numbers

    def strings(self, name: str, length: int) -> tuple[str, ...] | None:
        """`length` strings, or None if there are none."""
        items = self.get(name, list, [])
        if not all(isinstance(item, str) for item in items):
            raise self.refuse(name, "is not an array of strings")
        if items and len(items) != length:
            raise self.refuse(name, f"has {len(items)} entries, not {length}")
        return tuple(items) or None
