"""Compiling the kernels that this process has used for systems on which the tests cannot run them."""

from hornbeam.runtime.compiler.loader import loaded_kernels
from hornbeam.warmup.shipping import object_file


def problems():
    kernels = loaded_kernels()
    assert kernels, "no kernel has been used"
    found = []
    for function, record_type in kernels:
        for target in ("linux-aarch64", "macos-arm64", "windows-x86-64-v3"):
            # LLVM aborts the process if it cannot.
            print(f"compiling {function.__module__}.{function.__qualname__} for {target}", flush=True)
            try:
                object_file(function, record_type, target)
            except RuntimeError as error:
                found.append(str(error))
    return found
