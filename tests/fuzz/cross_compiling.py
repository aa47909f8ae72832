"""Compiling the kernels that this process has used for systems on which the tests cannot run them."""

from hornbeam.runtime.compiler.cross import cross_compile
from hornbeam.runtime.compiler.loader import loaded_kernels
from hornbeam.runtime.compiler.target import TARGETS

# What a kernel may call. A process with a warm cache has not loaded Numba's helpers, and the bits of the C
# library's mathematics differ between systems.
MEMORY_FUNCTIONS = {"memcpy", "memmove", "memset"}
SYSTEM_FUNCTIONS = {
    "linux-aarch64": {"sched_yield"},
    "macos-arm64": {"sched_yield", "bzero"},
    "windows-x86-64-v3": {"SwitchToThread", "__chkstk"},
}


def problems():
    kernels = list(loaded_kernels())
    assert kernels, "no kernel has been used"
    found = []
    for function, record_type in kernels:
        for target, system_functions in SYSTEM_FUNCTIONS.items():
            kernel = f"{function.__module__}.{function.__qualname__} for {target}"
            print(f"compiling {kernel}", flush=True)  # LLVM aborts the process if it cannot
            needs = cross_compile(function, record_type, TARGETS[target]).needs
            if unknown := needs - MEMORY_FUNCTIONS - system_functions:
                found.append(f"{kernel} needs {sorted(unknown)}, which a kernel may not call there.")
    return found
