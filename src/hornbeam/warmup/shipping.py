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
from hornbeam.runtime.compiler.cross import ObjectFile, cross_compile, external_symbols
from hornbeam.runtime.compiler.target import TARGETS, host
from hornbeam.runtime.record import RecordType
from hornbeam.system.cpus import thread_count
from hornbeam.system.free_memory import available_memory
from hornbeam.warmup import STAGES

MAX_PROCESSES = 6
BYTES_PER_PROCESS = 2**30

# All that a kernel may call. Numba's helpers are not loaded, and C libraries' mathematics differ in bits.
MEMORY_FUNCTIONS = {"memcpy", "memmove", "memset"}
SYSTEM_FUNCTIONS = {
    "linux": {"sched_yield"},
    "darwin": {"sched_yield", "bzero"},
    "windows": {"SwitchToThread", "__chkstk"},
}


def object_file(function: Callable[..., Any], record_type: RecordType, target: str) -> ObjectFile:
    """A kernel's code for the named target, which must need nothing that a process there might lack."""
    if TARGETS[target] == host():  # the tour has run this very code
        code, symbol = loader.cached_kernel(function, record_type)
        made = ObjectFile(symbol=symbol, code=code, needs=external_symbols(code))
    else:
        made = cross_compile(function, record_type, TARGETS[target])
    if unknown := made.needs - MEMORY_FUNCTIONS - SYSTEM_FUNCTIONS[TARGETS[target].system[1]]:
        raise RuntimeError(f"On {target}, {made.symbol} needs {sorted(unknown)}, which no kernel may call.")
    return made


def _compile_part(part: Callable[[], None], targets: Sequence[str]) -> dict[tuple[str, str], ObjectFile]:
    """Take a part of the tour. Returns the code of the kernels that were new, by target and name."""
    before = len(loader.compiled_kernels())
    part()
    return {
        (target, shipped.name_of(*kernel)): object_file(*kernel, target)
        for kernel in loader.compiled_kernels()[before:]
        for target in targets
    }


def write_archives(folder: Path, targets: Sequence[str]) -> None:
    """Write a zip file of every kernel for each of the named targets."""
    if shipped.archive() is not None:
        raise RuntimeError("This is an installed wheel, whose kernels are compiled already. Use the source.")
    parts = [part for stage in STAGES.values() for part in stage]
    files: dict[tuple[str, str], ObjectFile] = {}
    with TemporaryDirectory() as cache:
        os.environ |= {"HORNBEAM_CACHE_DIR": cache, "NUMBA_BOUNDSCHECK": "0"}
        if best := next(shipped.targets_for(host()), None):
            os.environ |= {"NUMBA_CPU_NAME": TARGETS[best].cpu, "NUMBA_CPU_FEATURES": ""}
        processes = thread_count(None, min(MAX_PROCESSES, available_memory() // BYTES_PER_PROCESS))
        with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
            for made in pool.map(partial(_compile_part, targets=targets), parts):
                files |= made
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        with ZipFile(folder / f"{target}.zip", "w") as archive:
            archive.comment = target.encode()
            for name in sorted(name for each, name in files if each == target):
                entry = ZipInfo(name)  # with no date, so that builds are alike
                entry.comment = files[target, name].symbol.encode()
                archive.writestr(entry, files[target, name].code, ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile the kernels that a wheel ships.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all-systems", action="store_true", help="not only this machine's")
    options = parser.parse_args()
    targets = list(TARGETS) if options.all_systems else shipped.targets_of_system(host())
    if targets:  # on other systems, Numba compiles each kernel when it is first used
        write_archives(options.folder, targets)


if __name__ == "__main__":
    main()
