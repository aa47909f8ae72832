"""Compiling the kernels that a wheel ships: `python -m hornbeam.warmup.shipping FOLDER`.

Processes take the parts of the tour side by side, with an empty cache in common. So each kernel is lowered
by just one of them, which then also compiles it for the targets.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from hornbeam.runtime.compiler import loader, shipped
from hornbeam.runtime.compiler.cross import cross_compile
from hornbeam.runtime.compiler.target import TARGETS, host
from hornbeam.runtime.record import RecordType
from hornbeam.system.cpus import available_threads
from hornbeam.warmup import STAGES

MAX_PROCESSES = 6

# All that a kernel may call. Numba's helpers are not loaded, and C libraries' mathematics differ in bits.
MEMORY_FUNCTIONS = {"memcpy", "memmove", "memset"}
SYSTEM_FUNCTIONS = {
    "linux": {"sched_yield"},
    "darwin": {"sched_yield", "bzero"},
    "windows": {"SwitchToThread", "__chkstk"},
}


def object_file(function: Callable[..., Any], record_type: RecordType, target: str) -> bytes:
    """A kernel's code for the named target, which must need nothing that a process there might lack."""
    made = cross_compile(function, record_type, TARGETS[target], shipped.symbol_for(function, record_type))
    if unknown := made.needs - MEMORY_FUNCTIONS - SYSTEM_FUNCTIONS[TARGETS[target].system[1]]:
        raise RuntimeError(
            f"On {target}, {made.symbol} needs {sorted(unknown)}, which a kernel may not call."
        )
    return made.code


def _compile_part(part: Callable[[], None], targets: Sequence[str]) -> dict[tuple[str, str], bytes]:
    """Take a part of the tour. Returns the code of the kernels that were new, by target and symbol."""
    before = len(loader.compiled_kernels())
    part()
    return {
        (name, shipped.symbol_for(*kernel)): object_file(*kernel, name)
        for kernel in loader.compiled_kernels()[before:]
        for name in targets
    }


def write_archives(folder: Path, targets: Sequence[str]) -> None:
    """Write a zip file of every kernel for each of the named targets."""
    if shipped.archive() is not None:
        raise RuntimeError("This is an installed wheel, whose kernels are compiled already. Use the source.")
    parts = [part for stage in STAGES.values() for part in stage]
    codes: dict[tuple[str, str], bytes] = {}
    with TemporaryDirectory() as cache:
        os.environ |= {"HORNBEAM_CACHE_DIR": cache, "NUMBA_BOUNDSCHECK": "0"}
        with ProcessPoolExecutor(min(available_threads(), MAX_PROCESSES), get_context("spawn")) as pool:
            for made in pool.map(partial(_compile_part, targets=targets), parts):
                codes |= made
    folder.mkdir(parents=True, exist_ok=True)
    for name in targets:
        with ZipFile(folder / f"{name}.zip", "w") as archive:
            archive.comment = name.encode()
            for symbol in sorted(symbol for target, symbol in codes if target == name):
                archive.writestr(ZipInfo(symbol), codes[name, symbol], ZIP_DEFLATED)  # with no date


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile the kernels that a wheel ships.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all-systems", action="store_true", help="not only this machine's")
    options = parser.parse_args()
    targets = [name for name, each in TARGETS.items() if options.all_systems or each.system == host().system]
    if targets:  # on other systems, Numba compiles each kernel when it is first used
        write_archives(options.folder, targets)


if __name__ == "__main__":
    main()
