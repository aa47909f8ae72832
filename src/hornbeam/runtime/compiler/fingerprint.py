"""Digests of all that a kernel's machine code depends on, found without importing Numba.

There are two: one of the compiler and its target, and one of the kernel. The second covers the bytecode of
every function that the kernel can reach, and the present value of every constant that they name. Bytecode
differs between versions of Python, so shipped kernels have a *portable* digest, which covers source instead.
"""

import builtins
import hashlib
import marshal
import pkgutil
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from opcode import opmap
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np

from hornbeam.runtime.compiler.target import BOUNDS_CHECKED, Target

COMPILED_FUNCTIONS: dict[Callable[..., Any], None] = {}  # in the order of their definition

# What a name from one of these means in compiled code is up to the compiler, so the name is enough.
LIBRARIES = ("builtins", "math", "operator", "_operator", "numpy")
OWN_INTRINSICS = ("hornbeam.runtime.", "hornbeam.cuda.intrinsics")

PLAIN_TYPES = {int, float, bool, complex, str, bytes, type(None), type(...), range, slice}
LOAD_GLOBAL, LOAD_ATTR, EXTENDED_ARG = opmap["LOAD_GLOBAL"], opmap["LOAD_ATTR"], opmap["EXTENDED_ARG"]
LOAD_METHOD = opmap.get("LOAD_METHOD")  # only Python 3.11 emits it
ATTRIBUTE_FLAG_BITS = 1 if sys.version_info >= (3, 12) else 0


class Opaque(Exception):
    """A kernel names something whose meaning cannot be seen from here, such as another library's function."""


def digest_of(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()


def source_digest(package: str, names: tuple[str, ...] = ()) -> str:
    """A digest of a package's modules, or of those named. It imports none, and they may lie in a zip file."""
    path = import_module(package).__path__
    parts = []
    for name in names or sorted(module.name for module in pkgutil.iter_modules(path)):
        spec: Any = PathFinder.find_spec(f"{package}.{name}", path)
        try:
            parts.append(spec.loader.get_data(spec.origin))
        except (AttributeError, OSError):  # a frozen application has code and no files
            parts.append(marshal.dumps(spec.loader.get_code(spec.name)))
    return digest_of(repr([digest_of(part) for part in parts]))


def _numba_version() -> str:
    """A digest of the file that holds it, since `importlib.metadata` takes longer than loading a kernel."""
    package = PathFinder.find_spec("numba") or find_spec("numba")
    try:
        spec: Any = package and PathFinder.find_spec("numba._version", package.submodule_search_locations)
        return digest_of(spec.loader.get_data(spec.origin))
    except (AttributeError, OSError):
        return str(import_module("numba").__version__)


def compiler_digest(target: Target) -> str:
    """A digest of what all kernels depend on, as it is installed at this moment."""
    sources = source_digest("hornbeam.runtime.jit"), source_digest("hornbeam.runtime.compiler", ("target",))
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
    return digest_of(repr((sources, target, python, llvmlite.__version__, _numba_version(), BOUNDS_CHECKED)))


def global_names(code: CodeType) -> Iterator[tuple[str, ...]]:
    """Each global that `code` loads, with the attributes that follow it: `np.int64` is ("np", "int64").

    `dis` tells the same, but would take longer than all the rest of a first fit.
    """
    bytecode = code.co_code
    operations, arguments = bytecode[::2], bytecode[1::2]
    start = operations.find(LOAD_GLOBAL)
    while start >= 0:
        first = start
        while first and operations[first - 1] == EXTENDED_ARG:
            first -= 1
        path: list[str] = []
        argument = 0
        for index in range(first, len(operations)):
            operation = operations[index]
            if operation == 0:  # room for the interpreter's caches
                continue
            argument = argument << 8 | arguments[index]
            if operation == EXTENDED_ARG:
                continue
            if index == start:
                path.append(code.co_names[argument >> 1])
            elif operation == LOAD_ATTR:
                path.append(code.co_names[argument >> ATTRIBUTE_FLAG_BITS])
            elif operation == LOAD_METHOD:
                path.append(code.co_names[argument])
            else:
                break
            argument = 0
        yield tuple(path)
        start = operations.find(LOAD_GLOBAL, start + 1)


@cache
def _read_code(code: CodeType) -> tuple[str, tuple[tuple[str, ...], ...]]:
    """A digest of `code` without its lines and file, and the globals that it and its inner functions load."""
    paths = dict.fromkeys(global_names(code))
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner, inner_paths = _read_code(constant)
            constants.append(inner)
            paths.update(dict.fromkeys(inner_paths))
        else:
            constants.append(_describe(constant, []))
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    parts = code.co_code.hex(), code.co_exceptiontable, code.co_names, signature, constants
    return digest_of(repr(parts)), tuple(paths)


def _is_known_to_compiler(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES or module.startswith(OWN_INTRINSICS)


def _is_intrinsic_or_library(module: ModuleType) -> bool:
    """Whether all of a module's attributes are the compiler's affair, so that none needs to be read."""
    name = module.__name__
    return name in LIBRARIES or name.startswith(("hornbeam.runtime.jit.", "hornbeam.cuda.intrinsics"))


@cache
def _describe_dtype(dtype: np.dtype[Any], is_aligned: bool) -> str:
    """NumPy spells a dtype slowly, and in its comparisons ignores whether one is aligned."""
    return f"{dtype!r}{is_aligned}"


def _describe(value: Any, callees: list[Any]) -> str:
    """Text that differs whenever `value` would compile differently. Compiled functions join `callees`."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return repr(value) if value == value else np.array(value).tobytes().hex()  # NaNs differ in their bits
    if kind is FunctionType and value in COMPILED_FUNCTIONS:
        callees.append(value)
        return "function"
    if isinstance(value, tuple):
        items = ",".join([_describe(item, callees) for item in value])
        return f"{getattr(kind, '_fields', '')}({items})"
    if isinstance(value, np.dtype):
        return _describe_dtype(value, value.isalignedstruct)
    if isinstance(value, np.ndarray | np.generic):
        return (
            f"{kind.__name__}({_describe(value.dtype, callees)},{value.shape},{digest_of(value.tobytes())})"
        )
    if isinstance(value, frozenset):
        return repr(sorted(_describe(item, callees) for item in value))
    if isinstance(value, Enum):
        return f"{_describe(kind, callees)}.{value.name}"
    if isinstance(value, ModuleType):
        if _is_intrinsic_or_library(value):
            return value.__name__
    elif isinstance(value, type) and issubclass(value, Enum):
        members = tuple((name, member.value) for name, member in value.__members__.items())
        return f"{value.__qualname__}{issubclass(value, int)}{_describe(members, callees)}"
    elif isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        defaults = tuple(getattr(value, "_field_defaults", {}).items())
        return f"{value.__qualname__}{value._fields}{_describe(defaults, callees)}"
    elif isinstance(value, np.ufunc):
        name = getattr(value, "__name__", "")
        if getattr(np, name, None) is value:
            return f"numpy.{name}"
    elif callable(value) and _is_known_to_compiler(module := getattr(value, "__module__", None) or ""):
        # A name that leads back to the value tells it from any other.
        name = getattr(value, "__name__", "")
        if getattr(sys.modules.get(module), name, None) is value:
            return f"{module}.{name}"
    raise Opaque(f"a {kind.__name__}")


@cache
def _module_digest(name: str) -> str:
    package, _, module = name.rpartition(".")
    if package.partition(".")[0] != "hornbeam":
        raise Opaque(f"a function of {name}")
    return source_digest(package, (module,))


def own_description(function: Any, is_portable: bool = False) -> tuple[str, list[Any]]:
    """Text for one function and the present values that it names, and the compiled functions among them."""
    digest, paths = _read_code(function.__code__)
    if is_portable:
        digest, paths = _module_digest(str(function.__module__)) + function.__qualname__, tuple(sorted(paths))
    parts: list[str] = [digest]
    callees: list[Any] = []
    for name, *attributes in paths:
        try:
            value = function.__globals__[name] if name in function.__globals__ else getattr(builtins, name)
            for attribute in attributes:
                if not isinstance(value, ModuleType) or _is_intrinsic_or_library(value):
                    break
                value = getattr(value, attribute)
        except AttributeError as error:
            raise Opaque(str(error)) from error
        parts.append(_describe(value, callees))
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
    parts.append(_describe((enclosed, defaults), callees))
    return ";".join(parts), callees


def kernel_digest(function: Callable[..., Any], *details: Any, is_portable: bool = False) -> str:
    """A digest of `function`, of `details` such as a record type, and of all that they reach."""
    reached: list[Any] = [function]
    parts = [_describe(details, reached)]
    numbers = {each: number for number, each in enumerate(dict.fromkeys(reached))}
    parts.append(repr([numbers[each] for each in reached]))
    queue = list(numbers)
    for each in queue:
        text, callees = own_description(each, is_portable)
        for callee in callees:
            if callee not in numbers:
                numbers[callee] = len(queue)
                queue.append(callee)
        parts.append(f"{text}{[numbers[callee] for callee in callees]}")
    return digest_of("\n".join(parts))


@cache
def _intrinsics_digest() -> str:
    return source_digest("hornbeam.runtime.jit")


def portable_digest(function: Callable[..., Any], *details: Any) -> str:
    """A digest of one of the package's own kernels that no version of Python, Numba or NumPy changes."""
    return kernel_digest(function, _intrinsics_digest(), *details, is_portable=True)
