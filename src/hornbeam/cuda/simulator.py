"""A stand-in for a GPU, chosen by `NUMBA_ENABLE_CUDASIM=1`.

Numba's simulator supplies blocks, threads, barriers and shared memory. Each thread runs the kernel's own LLVM
code, compiled for this processor: Python's arithmetic would hide differences in width and rounding.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from hornbeam.cuda.launch import code_of
from hornbeam.cuda.memory import Device, Program
from hornbeam.runtime.compiler import loader
from hornbeam.runtime.record import RecordType

GARBAGE = 0xA5  # in new memory, so that reading it too soon shows
_one_launch = threading.Lock()  # Numba's simulator runs no two at once

# Runs one phase: it takes the phase, the block, the thread, and the address of the block's shared memory.
Phase = Callable[[int, int, int, int], None]


def _thread(run: Phase, phases: int, shared_words: int) -> None:
    shared = cuda.shared.array(shared_words + 1, np.int64)
    if cuda.threadIdx.x == 0:
        shared.view(np.uint8).fill(GARBAGE)
    for phase in range(phases):
        cuda.syncthreads()
        run(phase, cuda.blockIdx.x, cuda.threadIdx.x, shared.ctypes.data)


class Simulator(Device):
    """A device whose memory is NumPy's, and whose threads are Python's."""

    xp = np
    threads = 2  # in a block

    def in_use(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def adopt(self, data: Any) -> Any:
        if not hasattr(data, "__cuda_array_interface__"):
            return np.from_dlpack(data)
        return np.asarray(SimpleNamespace(__array_interface__=data.__cuda_array_interface__, owner=data))

    def address_of(self, array: Any) -> int:
        return int(array.ctypes.data)

    def allocate(self, size: int) -> Any:
        return np.full(size, GARBAGE, np.uint8)

    def copy_in(self, array: Any, source: int, size: int) -> None:
        ctypes.memmove(array.ctypes.data, source, size)

    def copy_out(self, array: Any, target: int, size: int) -> None:
        ctypes.memmove(target, array.ctypes.data, size)

    def clear(self, array: Any, size: int) -> None:
        ctypes.memset(array.ctypes.data, 0, size)

    def load(self, program: Program, record_type: RecordType) -> Callable[..., None]:
        symbol, code = code_of(program, record_type, "object_code")
        words = [ctypes.c_int64] * (6 + program.phases[0].__code__.co_argcount)
        entry = ctypes.CFUNCTYPE(*words)(loader.linked(code, symbol))

        def launch(blocks: int, *integers: int) -> None:
            threads = min(self.threads, program.threads)

            def run(phase: int, block: int, thread: int, shared: int) -> None:
                if entry(phase, block, blocks, thread, threads, shared, *integers):
                    raise IndexError(f"{program.phases[phase].__name__} went out of bounds")

            self.schedule(program, run, blocks, threads)

        return launch

    def schedule(self, program: Program, run: Phase, blocks: int, threads: int) -> None:
        with _one_launch:
            cuda.jit(_thread)[blocks, threads](run, len(program.phases), program.shared_words)
