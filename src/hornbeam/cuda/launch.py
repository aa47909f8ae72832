"""Running a program, and how its threads share the work."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from hornbeam.cuda.memory import DeviceMirrors, Program
from hornbeam.runtime import Array, Record, compiled
from hornbeam.runtime.compiler import loader
from hornbeam.runtime.compiler.fingerprint import source_digest
from hornbeam.runtime.record import RecordType
from hornbeam.system.interrupts import import_whole
from hornbeam.system.lazy import import_on_first_use

if TYPE_CHECKING:
    from hornbeam.cuda import intrinsics
else:
    intrinsics = import_on_first_use("hornbeam.cuda.intrinsics")

MIN_CAPABILITY = 75  # Turing; the driver translates PTX for anything later
MAX_SHARED_WORDS = 48 * 1024 // 8  # every GPU gives a block this much unasked
FULL_GRID = 1024  # blocks enough to fill a large GPU


class ThreadIndex(NamedTuple):
    """Which thread of a launch this is."""

    block: int
    blocks: int
    thread: int  # within the block
    threads: int
    shared: Array  # int64, the block's own


@compiled
def across_grid(at: ThreadIndex, count: int) -> range:
    """This thread's part of `range(count)`. Neighbouring threads get neighbouring items."""
    return range(at.block * at.threads + at.thread, count, at.blocks * at.threads)


@compiled
def across_block(at: ThreadIndex, first: int, end: int) -> range:
    """This thread's part of `range(first, end)`, which its block shares."""
    return range(first + at.thread, end, at.threads)


@compiled
def clear_shared(at: ThreadIndex, words: int) -> None:
    for word in across_block(at, 0, words):
        at.shared[word] = 0


@cache
def _compiler_digest() -> str:
    """A digest of what device code depends on besides its phases and the compiler that the CPU shares."""
    return source_digest("hornbeam.cuda", ("compiler", "intrinsics", "launch"))


def code_of(program: Program, record_type: RecordType, form: str) -> tuple[str, bytes]:
    """A program's symbol, and its "ptx" or its "object_code" for the simulator."""
    symbol = loader.symbol_for(program.phases[-1], program, record_type, form, _compiler_digest()).lstrip("_")

    def compile_() -> bytes:
        make: Callable[..., bytes] = getattr(import_whole("hornbeam.cuda.compiler"), form)
        return make(program, record_type, symbol)

    return symbol, loader.cached_code(symbol, compile_)


class Launch:
    """A program bound to the mirror of a record. A call returns before the device has finished."""

    def __init__(self, program: Program, record: Record, mirrors: DeviceMirrors) -> None:
        self._device, self._record, self._threads = mirrors.device, mirrors[record], program.threads
        with self._device.in_use():
            self._launch = self._device.launcher(program, self._record.detail)

    def __call__(self, blocks: Any, *integers: Any) -> None:
        if blocks:
            with self._device.in_use():
                self._launch(int(blocks), *self._record.slots, *map(int, integers))

    def over(self, items: int, *integers: Any) -> None:
        """Launch enough blocks for a program that goes `across_grid` of this many items."""
        self(min(-(-items // self._threads), FULL_GRID), *integers)
