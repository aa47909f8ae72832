"""Calling a kernel as a builtin function, for work so short that ctypes would be much of their cost."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from hornbeam.runtime.compiler.loader import assembled
from hornbeam.runtime.compiler.target import BOUNDS_CHECKED
from hornbeam.runtime.kernel import Kernel

METH_FASTCALL = 0x80
NANOSECONDS_WORTH_THE_GIL = 15_000  # handing it to another thread and getting it back takes about as long


class MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class FastCall:
    """A kernel as a function of so many arrays, which it gets by `id`, and then of integers."""

    def __init__(self, kernel: Kernel, arrays: int, integers: int) -> None:
        def releasing(*arguments: Any) -> int:
            return kernel(*map(id, arguments[:arrays]), *arguments[arrays:])

        # The builtin owns its `self`, and through that the kernel.
        owned = kernel.__index__(), kernel
        builtin = _new_builtin(ctypes.addressof(_definition(arrays, integers)), owned, None)
        self._releasing, self._holding = releasing, releasing if BOUNDS_CHECKED else builtin

    def for_duration(self, nanoseconds: float) -> Callable[..., int]:
        """The function for work of about this length. Only short work keeps the GIL."""
        return self._holding if nanoseconds < NANOSECONDS_WORTH_THE_GIL else self._releasing


def _python(name: str) -> str:
    return f"inttoptr (i64 {ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value} to ptr)"


@cache
def _definition(arrays: int, integers: int) -> MethodDefinition:
    """A builtin that unpacks its arguments and calls the kernel whose address its `self` holds."""
    as_integer, lines, passed = _python("PyLong_AsLongLong"), [], ""
    for index in range(arrays + integers):
        lines.append(f"%pointer{index} = getelementptr i64, ptr %arguments, i64 {index}")
        lines.append(f"%object{index} = load i64, ptr %pointer{index}")
        if index >= arrays:
            lines.append(f"%integer{index} = call i64 {as_integer}(i64 %object{index})")
        passed += f", i64 %{'object' if index < arrays else 'integer'}{index}"
    symbol, loads = f"direct_{arrays}_{integers}", "\n".join(lines)
    text = f"""
        define ptr @{symbol}(ptr %self, ptr %arguments, i64 %count) {{
            {loads}
            %address = call i64 {_python("PyTuple_GetItem")}(ptr %self, i64 0)
            %closure = call ptr {_python("PyLong_AsVoidPtr")}(i64 %address)
            %entry = load ptr, ptr %closure
            %second = getelementptr i64, ptr %closure, i64 1
            %record = load ptr, ptr %second
            %result = call i64 %entry(ptr %record{passed})
            %boxed = call ptr {_python("PyLong_FromLongLong")}(i64 %result)
            ret ptr %boxed
        }}"""
    definition = MethodDefinition(b"kernel", assembled(text, symbol), METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins read it until the process ends
    return definition
