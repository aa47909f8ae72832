"""Arrays and records in a device's memory, and the little that a device must do to hold and run them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hornbeam.runtime import Array, Record
from hornbeam.runtime.record import Foreign, RecordType


class Program(NamedTuple):
    """A GPU kernel. The threads of a block finish each phase before any of them starts the next."""

    phases: tuple[Callable[..., None], ...]  # each takes a record, a `ThreadIndex` and the same integers
    threads: int = 256  # in a block, at most: phases must work with any number
    shared_words: int = 0  # of 8 bytes, unset at first


class Device(ABC):
    """A GPU or its simulator. Every other method, and `xp`, is for use within `in_use`."""

    xp: Any  # CuPy, or NumPy in its place

    def __init__(self, device_id: int) -> None:
        self.device_id = device_id
        self._loaded: dict[tuple[Program, RecordType], Callable[..., None]] = {}

    @abstractmethod
    def in_use(self) -> AbstractContextManager[Any]:
        """Make this the calling thread's device. Work on it is done in the order of the calls."""

    @abstractmethod
    def adopt(self, data: Any) -> Any:
        """Another library's device array as one of `xp`, with no copy."""

    @abstractmethod
    def address_of(self, array: Any) -> int: ...

    @abstractmethod
    def copy_in(self, array: Any, source: int, size: int) -> None:
        """Fill the first bytes of an array of `xp` from an address on the host."""

    @abstractmethod
    def copy_out(self, array: Any, target: int, size: int) -> None: ...

    @abstractmethod
    def clear(self, array: Any, size: int) -> None: ...

    @abstractmethod
    def load(self, program: Program, record_type: RecordType) -> Callable[..., None]:
        """A call that takes a number of blocks, the address of a record and the program's integers."""

    def allocate(self, size: int) -> Any:
        return self.xp.empty(size, np.uint8)

    def launcher(self, program: Program, record_type: RecordType) -> Callable[..., None]:
        if (program, record_type) not in self._loaded:
            self._loaded[program, record_type] = self.load(program, record_type)
        return self._loaded[program, record_type]

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> "DeviceArray":
        shape, dtype = (shape,) if isinstance(shape, int) else shape, np.dtype(dtype)
        with self.in_use():
            return DeviceArray(self, self.allocate(max(1, math.prod(shape)) * dtype.itemsize), shape, dtype)

    def put(self, values: Array) -> "DeviceArray":
        array = self.empty(values.shape, values.dtype)
        array.send(np.ascontiguousarray(values))
        return array

    def wrap(self, array: Any) -> "DeviceArray":
        with self.in_use():
            return DeviceArray(self, self.xp.ascontiguousarray(array), array.shape, array.dtype)


class DeviceArray(Foreign):
    """Contiguous memory of any NumPy type. Copies to and from the host may cover only its first items."""

    kind = "array"

    def __init__(self, device: Device, memory: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.device, self.memory, self.shape, self.dtype = device, memory, shape, dtype
        self.detail, self.slots = (dtype, len(shape)), (device.address_of(memory), *shape)
        self.nbytes = math.prod(shape) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def _copy(self, copy: Callable[[Any, int, int], None], host: Array) -> None:
        assert host.dtype == self.dtype
        assert host.flags.c_contiguous
        assert host.nbytes <= self.nbytes
        if host.nbytes:
            with self.device.in_use():
                copy(self.memory, host.ctypes.data, host.nbytes)

    def send(self, values: Array) -> None:
        self._copy(self.device.copy_in, values)

    def fetch(self, out: Array | None = None) -> Array:
        out = np.empty(self.shape, self.dtype) if out is None else out
        self._copy(self.device.copy_out, out)
        return out

    def clear(self, length: int | None = None) -> None:
        """Write zeros, perhaps only to the start of the first axis."""
        assert length is None or length <= len(self)
        if size := self.nbytes if length is None else self.nbytes // len(self) * length:
            with self.device.in_use():
                self.device.clear(self.memory, size)

    def view(self) -> Any:
        """The same memory as an array of `xp`."""
        return self.memory.reshape(-1).view(self.dtype)[: math.prod(self.shape)].reshape(self.shape)


class DeviceRecord(Foreign):
    """A record, packed into a device's memory."""

    kind = "record"

    def __init__(self, device: Device, record: Record) -> None:
        self.record = record  # keeps its arrays alive
        self._packed = device.put(np.frombuffer(bytes(record), np.uint8))
        self.detail, self.slots = record.record_type, self._packed.slots[:1]


class DeviceMirrors:
    """The device's copy of each array and record of the host, made when first asked for."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._known: dict[int, tuple[Any, Any]] = {}  # the original is kept, so that its id stays its own

    def __getitem__(self, original: Any) -> Any:
        if not isinstance(original, np.ndarray | Record):
            return original
        if id(original) not in self._known:
            self[original] = self._copy(original)
        return self._known[id(original)][1]

    def __setitem__(self, original: Array | Record, mirror: Foreign) -> None:
        self._known[id(original)] = original, mirror

    def _copy(self, original: Array | Record) -> Foreign:
        if isinstance(original, np.ndarray):
            return self.device.put(original)
        fields = {name: self[getattr(original, name)] for name in original.__dataclass_fields__}
        return DeviceRecord(self.device, replace(original, **fields))

    def copy(self) -> "DeviceMirrors":
        """The same mirrors, in a collection whose later ones are freed with it."""
        copied = DeviceMirrors(self.device)
        copied._known = self._known.copy()
        return copied

    def reserve(self, *originals: Array) -> None:
        """Give mirrors to arrays whose values do not matter yet."""
        for original in originals:
            if id(original) not in self._known:
                self[original] = self.device.empty(original.shape, original.dtype)

    def send(self, *originals: Array, length: int | None = None) -> None:
        for original in originals:
            self[original].send(original[:length])

    def fetch(self, *originals: Array, length: int | None = None) -> None:
        for original in originals:
            self[original].fetch(original[:length])
