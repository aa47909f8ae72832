"""Finding a kernel's machine code: in this process, in the wheel, in the disk cache, or by compiling it."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from hornbeam.errors import QUIET
from hornbeam.runtime.compiler import disk_cache, fingerprint, shipped
from hornbeam.runtime.compiler.target import Target, host
from hornbeam.runtime.record import RecordType
from hornbeam.system.interrupts import import_whole, uninterrupted

UNCACHED = "_uncached"  # ends the symbol of a kernel whose dependencies cannot all be seen

_loaded: dict[tuple[Callable[..., Any], RecordType], tuple[Any, int]] = {}
_compiled: list[tuple[Callable[..., Any], RecordType]] = []
_addresses: dict[str, int] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in mid-compilation would inherit locks that nobody will release.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

# Read now. After an upgrade under a running process, it would hold the code of other functions than these.
shipped.archive()


def machine_code(function: Callable[..., Any], record_type: RecordType) -> tuple[Any, int]:
    """`function` compiled for one type of record: a callable that releases the GIL, and its address."""
    key = (function, record_type)
    if (found := _loaded.get(key)) is None:
        with _lock:
            if (found := _loaded.get(key)) is None:
                found = _loaded[key] = _load(function, record_type)
    return found


def loaded_kernels() -> list[tuple[Callable[..., Any], RecordType]]:
    """The function and the record type of every kernel that this process has made."""
    with _lock:
        return list(_loaded)


def compiled_kernels() -> list[tuple[Callable[..., Any], RecordType]]:
    """Those of `loaded_kernels` that this process had to compile."""
    with _lock:
        return _compiled.copy()


def target_machine(effort: int = 3) -> Any:
    """LLVM's code generator for this process."""
    return host().machine(effort)


@cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine._owned = True  # never freed: helper threads may still be running its code at exit
    return engine


@cache
def _compiler_digest(target: Target) -> str:
    return fingerprint.compiler_digest(target)


@cache
def cache_folder() -> Path | None:
    """Where the kernels of this compiler and target are kept, if anywhere."""
    root = disk_cache.root()
    return None if root is None else root / _compiler_digest(host())[:20]


def symbol_for(function: Callable[..., Any], *details: Any, target: Target | None = None) -> str:
    """A name for one compilation of `function`. Processes agree on it only if the code would be alike."""
    name = re.sub(r"\W", "_", function.__name__, flags=re.ASCII)
    try:
        kernel = fingerprint.kernel_digest(function, *details)
    except fingerprint.Opaque:
        return f"{name}_{os.urandom(12).hex()}{UNCACHED}"
    digest = fingerprint.digest_of(_compiler_digest(target or host()) + kernel)
    return f"{name}_{digest[:24]}"


def cached_code(symbol: str, compile_: Callable[[], bytes]) -> bytes:
    """The code that is kept under a name from `symbol_for`, or else what `compile_` gives."""
    with _lock:
        folder = cache_folder()
        if folder is None or symbol.endswith(UNCACHED) or not disk_cache.is_safe(folder):
            return _compile(compile_)
        return disk_cache.read(folder / symbol) or _compile_and_store(compile_, folder / symbol)


def _load(function: Callable[..., Any], record_type: RecordType) -> tuple[Any, int]:
    address = linked(*(shipped.find(function, record_type) or cached_kernel(function, record_type)))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * function.__code__.co_argcount)
    return prototype(address), address


def cached_kernel(function: Callable[..., Any], record_type: RecordType) -> tuple[bytes, str]:
    """A kernel's object file, from the cache or the compiler, and its symbol."""
    symbol = symbol_for(function, record_type)

    def compile_() -> bytes:
        _compiled.append((function, record_type))
        compiler = import_whole("hornbeam.runtime.jit.compiler")
        return bytes(compiler.object_code(function, record_type, symbol))

    return cached_code(symbol, compile_), symbol


def assembled(text: str, symbol: str) -> int:
    """The address of a function given as LLVM's text. It is not kept on disk, so it may hold addresses."""
    with _lock, uninterrupted():
        return linked(target_machine(0).emit_object(llvm.parse_assembly(text)), symbol)


def linked(code: bytes, symbol: str) -> int:
    """The address of a function, once its object file is part of this process."""
    with _lock:
        if symbol not in _addresses:  # functions that are written alike have one symbol
            with uninterrupted():
                engine = _engine()
                engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                engine.finalize_object()
                _addresses[symbol] = int(engine.get_function_address(symbol))
        return _addresses[symbol]


def _compile(compile_: Callable[[], bytes]) -> bytes:
    _announce()
    # Numba imports and registers its parts as it goes, and cannot recover from being stopped half way.
    with uninterrupted():
        return compile_()


def _compile_and_store(compile_: Callable[[], bytes], path: Path) -> bytes:
    """Compile a kernel and keep it, unless another process does so first."""
    with suppress(OSError):
        disk_cache.make(path.parent)
    if not disk_cache.is_safe(path.parent):  # another user may just have made it
        return _compile(compile_)
    with disk_cache.claimed(path):
        if code := disk_cache.read(path):
            return code
        code = _compile(compile_)
        # The compiler is imported late, so an upgrade under a running process could have changed it.
        if fingerprint.compiler_digest(host()) == _compiler_digest(host()):
            disk_cache.write(path, code)
    _prune_once(path.parent)
    return code


@cache
def _prune_once(folder: Path) -> None:
    disk_cache.prune(folder)


@cache
def _announce() -> None:
    """Explain the pause, once. A notebook shows standard error too."""
    if sys.stderr is not None and not QUIET.get():
        print(
            "hornbeam: Numba is compiling code that this install lacks. It takes some seconds.",
            file=sys.stderr,
        )
