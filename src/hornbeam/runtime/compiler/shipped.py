"""The kernels that a wheel brings, already compiled.

Each target has a zip file in the package's folder `kernels`, with an entry for each kernel: its object file,
and as its comment the symbol that this defines. `hornbeam.warmup.shipping` writes them, and an editable
install has none.
"""

import os
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from hornbeam.runtime.compiler import fingerprint
from hornbeam.runtime.compiler.target import BOUNDS_CHECKED, TARGETS, Target, host
from hornbeam.runtime.record import RecordType

FOLDER = "kernels"

# The microarchitectures of the x86-64 psABI, by LLVM's names for their features.
_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
NEEDED_FEATURES = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


def targets_of_system(machine: Target) -> list[str]:
    """The names of the targets that differ from `machine` only in their processor, best first."""
    own = machine.system, machine.object_header
    return [name for name, target in TARGETS.items() if (target.system, target.object_header) == own]


def targets_for(machine: Target, is_chosen: bool = False) -> Iterator[str]:
    """The names of the targets whose code `machine` can run, best first.

    A processor that the user has chosen gets only the code that was compiled for just that one.
    """
    features = {each[1:] for each in machine.features.split(",") if each.startswith("+")}
    for name in targets_of_system(machine):
        target = TARGETS[name]
        if is_chosen:
            if (machine.cpu, machine.features) == (target.cpu, target.features):
                yield name
        elif NEEDED_FEATURES.get(target.cpu, set()) <= features:
            yield name


@cache
def archive() -> ZipFile | None:
    """The shipped kernels that suit this process best, if there are any. Its `comment` names their target."""
    if BOUNDS_CHECKED:
        return None
    for name in targets_for(host(), is_chosen=bool(os.environ.get("NUMBA_CPU_NAME"))):
        with suppress(OSError):
            if content := pkgutil.get_data("hornbeam", f"{FOLDER}/{name}.zip"):
                return ZipFile(BytesIO(content))
    return None


def name_of(function: Callable[..., Any], record_type: RecordType) -> str:
    """A kernel's name in every archive. Unlike its name in the cache, this is the same under any Python."""
    return f"{function.__name__}_{fingerprint.portable_digest(function, record_type)[:24]}"


def find(function: Callable[..., Any], record_type: RecordType) -> tuple[bytes, str] | None:
    """A kernel's shipped object file and its symbol, unless it must be compiled."""
    kernels = archive()
    if kernels is None:
        return None
    try:
        entry = kernels.getinfo(name_of(function, record_type))
    except (fingerprint.Opaque, KeyError):
        return None
    return kernels.read(entry), entry.comment.decode()
