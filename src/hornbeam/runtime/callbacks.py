"""Steps written in Python, which compiled code invokes as it does any kernel."""

import ctypes
import inspect
import threading
from collections.abc import Callable
from typing import Any

from hornbeam.runtime.compiler.target import FAULT
from hornbeam.runtime.kernel import Kernel
from hornbeam.system import threads
from hornbeam.system.interrupts import uninterrupted

SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1  # on Windows, Ctrl-C does not end a wait


class _PythonKernel(Kernel):
    """A Python function behind the address and calling convention of a kernel."""

    def __init__(self, function: Callable[..., int], integers: int) -> None:
        self.function: Callable[..., int] = function
        self._entry = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (2 + integers))(lambda _, *rest: function(*rest))
        self._closure = (ctypes.c_int64 * 2)(ctypes.c_int64.from_buffer(self._entry).value, 0)

    def __call__(self, *integers: Any) -> int:
        if (result := self.function(*integers)) == FAULT:
            raise RuntimeError("a step failed outside PythonCallbacks.run")
        return result


class PythonCallbacks:
    """Makes kernels of Python functions, and carries their first exception to the caller of `run`."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []

    def as_kernel(self, function: Callable[..., Any]) -> Kernel:
        """A kernel that calls `function`, which takes integers and may return one."""

        def guarded(*integers: int) -> int:
            try:
                return FAULT if self._errors else int(function(*integers) or 0)
            except BaseException as error:
                self._errors.append(error)
                return FAULT

        return _PythonKernel(guarded, len(inspect.signature(function).parameters))

    def run(self, kernel: Callable[..., Any], *integers: Any) -> Any:
        """Call a kernel that invokes steps from `as_kernel`."""
        try:
            if threading.current_thread() is threading.main_thread():
                return self._run_aside(kernel, integers)
            return kernel(*integers)
        except BaseException:
            if not self._errors:
                raise
        try:
            raise self._errors[0]
        finally:
            self._errors.clear()

    def _run_aside(self, kernel: Callable[..., Any], integers: tuple[Any, ...]) -> Any:
        # On the main thread, Ctrl-C would strike at the entry of a step, where ctypes discards it.
        results: list[Any] = []
        finished = threading.Event()  # not `join`, which once interrupted takes the thread for finished

        def work() -> None:
            try:
                results.append(kernel(*integers))
            except BaseException as error:
                self._errors.append(error)
            finally:
                finished.set()

        thread = None
        try:
            with uninterrupted():
                thread = threads.start(work)
                if thread is None:
                    work()  # here, then, and Ctrl-C waits for the kernel to return
            while not finished.wait(SECONDS_BETWEEN_SIGNAL_CHECKS):
                pass
        except BaseException as error:
            self._errors.append(error)  # the next step fails, which ends the kernel
            if thread is not None:
                with uninterrupted():
                    finished.wait()
            raise
        if not results:
            raise self._errors[0]
        return results[0]
