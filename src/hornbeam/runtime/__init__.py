"""Compiled code and the threads that run it. See docs/architecture.md for how kernels are written."""

import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from hornbeam.runtime.kernel import Kernel, compiled, invoke, select
from hornbeam.runtime.record import Array, Const, Record, aligned


def import_on_first_use(name: str) -> ModuleType:
    spec = importlib.util.find_spec(name)
    assert spec is not None
    assert spec.loader is not None
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# The intrinsics need Numba, which a process that finds its kernels in the cache never imports.
if TYPE_CHECKING:
    from hornbeam.runtime.jit import machine, simd
else:
    machine = import_on_first_use("hornbeam.runtime.jit.machine")
    simd = import_on_first_use("hornbeam.runtime.jit.simd")

__all__ = [
    "Array",
    "Const",
    "Kernel",
    "Record",
    "aligned",
    "compiled",
    "invoke",
    "machine",
    "select",
    "simd",
]
