"""Finding a kernel's machine code: in this process, in the disk cache, or by compiling it."""

import contextlib
import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from hornbeam.runtime.record import RecordType

FAULT = -(2**63)  # what a kernel returns when a bounds check, or a step in Python, fails
BOUNDS_CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0"
DIGEST_BYTES = 32

_loaded: dict[tuple[Callable[..., Any], RecordType], tuple[Any, int]] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in mid-compilation would inherit locks that nobody will release.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def machine_code(function: Callable[..., Any], record_type: RecordType) -> tuple[Any, int]:
    """`function` compiled for one type of record: a callable that releases the GIL, and its address."""
    key = (function, record_type)
    if (found := _loaded.get(key)) is None:
        with _lock:
            if (found := _loaded.get(key)) is None:
                found = _loaded[key] = _load(function, record_type)
    return found


@cache
def processor() -> tuple[str, str]:
    """The name and features to compile for. Numba's variables select a narrower processor."""
    name = os.environ.get("NUMBA_CPU_NAME")
    host_features = "" if name else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", host_features)


def target_machine(effort: int = 3) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, opt=effort, reloc=relocation, jit=True)


@cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine._owned = True  # never freed: helper threads may still be running its code at exit
    return engine


@cache
def cache_folder() -> Path:
    """Where kernels are kept. Another processor, or a change to any kernel's source, gives another."""
    digest = hashlib.sha256(repr((processor(), llvmlite.__version__, BOUNDS_CHECKED)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        if b"hornbeam.runtime" in (text := source.read_bytes()):
            digest.update(text)
    root = os.environ.get("HORNBEAM_CACHE_DIR") or import_module("platformdirs").user_cache_dir("hornbeam")
    return Path(root) / digest.hexdigest()[:20]


def _describe(item: Any) -> Any:
    """`item` without the addresses that differ between processes."""
    if isinstance(item, tuple):
        return [_describe(part) for part in item]
    return f"{item.__module__}.{item.__qualname__}" if isinstance(item, FunctionType) else item


def symbol_for(function: Callable[..., Any], *details: Any) -> str:
    """A name for one compilation of `function`, the same in every process."""
    variant = hashlib.sha256(repr(_describe((function, *details))).encode()).hexdigest()[:16]
    return f"{function.__name__}_{variant}"


def cached_code(symbol: str, compile_: Callable[[], bytes]) -> bytes:
    path = cache_folder() / symbol
    with _lock:
        return _read(path) or _compile_and_store(compile_, path)


def _load(function: Callable[..., Any], record_type: RecordType) -> tuple[Any, int]:
    symbol = symbol_for(function, record_type)

    def compile_() -> bytes:
        return bytes(
            import_module("hornbeam.runtime.jit.compiler").object_code(function, record_type, symbol)
        )

    address = linked(cached_code(symbol, compile_), symbol)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * function.__code__.co_argcount)
    return prototype(address), address


def assembled(text: str, symbol: str) -> int:
    """The address of a function given as LLVM's text. It is not kept on disk, so it may hold addresses."""
    with _lock:
        return linked(target_machine(0).emit_object(llvm.parse_assembly(text)), symbol)


def linked(code: bytes, symbol: str) -> int:
    """The address of a function, once its object file is part of this process."""
    with _lock:
        engine = _engine()
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(symbol))


def _read(path: Path) -> bytes | None:
    """The code in a cache file, unless the file is absent, half-written or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _compile_and_store(compile_: Callable[[], bytes], path: Path) -> bytes:
    with contextlib.ExitStack() as held:
        # Processes that start together share the work. Where nothing is writable, each compiles alone.
        with contextlib.suppress(OSError, ImportError):  # `make gpu-check` may have no filelock
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            from filelock import FileLock

            held.enter_context(FileLock(path.with_suffix(".lock"), timeout=60))
        if code := _read(path):
            return code
        _announce()
        code = compile_()
        with contextlib.suppress(OSError):
            path.write_bytes(hashlib.sha256(code).digest() + code)
        return code


@cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("hornbeam: compiling for this processor, once; later runs start at once.", file=sys.stderr)
