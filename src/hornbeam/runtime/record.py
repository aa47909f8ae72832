"""Records: the named bundles of arrays and numbers that kernels take."""

import dataclasses
import math
import struct
from collections.abc import Hashable
from types import FunctionType
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias, dataclass_transform

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hornbeam.system.once import once

Array: TypeAlias = NDArray[Any]
Const: TypeAlias = Annotated[int, "fixed when the kernel is compiled"]

CACHE_LINE = 64


class FieldType(NamedTuple):
    """What the compiler knows about one field. A change to it selects another compilation."""

    name: str
    kind: str  # int, float, array or record; const and function fields take no memory
    detail: Hashable = None


RecordType: TypeAlias = tuple[FieldType, ...]


class Foreign:
    """A field that says itself how a record holds it, such as an array in a device's memory."""

    kind: str
    detail: Hashable
    slots: tuple[int, ...]


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """A frozen dataclass that compiled code reads through one pointer.

    A field holds a number, a C-contiguous array, another record, a `Kernel`, a `Const` or a compiled
    function. In memory, an array is its address followed by its shape, and everything is 8 bytes wide.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)

    # Packed on first use, since many records never meet a kernel.
    @once
    def record_type(self) -> RecordType:
        return self._packed[0]

    @once
    def address(self) -> int:
        return int(np.frombuffer(self._packed[1], np.uint8).ctypes.data)

    def __bytes__(self) -> bytes:
        return self._packed[1]

    @once
    def _packed(self) -> tuple[RecordType, bytes]:
        types: list[FieldType] = []
        slots: list[Any] = []
        formats = ""
        for name, field in self.__dataclass_fields__.items():
            value = getattr(self, name)
            if isinstance(value, np.ndarray):
                assert value.flags.c_contiguous, f"{type(self).__name__}.{name} is not contiguous"
                types.append(FieldType(name, "array", (value.dtype, value.ndim)))
                slots += (value.ctypes.data, *value.shape)
                formats += "q" * (1 + value.ndim)
            elif field.type is Const:
                types.append(FieldType(name, "const", int(value)))
            elif isinstance(value, FunctionType):
                types.append(FieldType(name, "function", value))
            elif isinstance(value, Record):
                types.append(FieldType(name, "record", value.record_type))
                slots.append(value.address)
                formats += "q"
            elif isinstance(value, Foreign):
                types.append(FieldType(name, value.kind, value.detail))
                slots += value.slots
                formats += "q" * len(value.slots)
            else:
                types.append(FieldType(name, "float" if field.type is float else "int"))
                slots.append(0 if value is None else value)
                formats += "d" if field.type is float else "q"
        return tuple(types), struct.pack(formats, *slots)

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing to a copy, so it is built anew from the fields.
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike, *, zeroed: bool = False) -> Array:
    """An array that starts on a cache line, with a spare line after it for vector loads that overrun."""
    count = shape if isinstance(shape, int) else math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    raw = (np.zeros if zeroed else np.empty)(size + 2 * CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
