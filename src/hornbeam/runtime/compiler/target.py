"""The machine that kernels are compiled for."""

import os
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

FAULT = -(2**63)  # what a kernel returns when a bounds check, or a step in Python, fails
BOUNDS_CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0"


class Target(NamedTuple):
    """A system, a processor and a layout of Python's objects: all of a machine that shapes a kernel."""

    triple: str  # LLVM's name for the architecture and the system
    cpu: str = "generic"
    features: str = ""  # changes to what `cpu` implies, such as "+avx2,-fma"
    object_header: int = 16  # bytes before the fields of a Python object: 32 if Python is free-threaded

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def system(self) -> tuple[str, str]:
        """The architecture and the operating system, without the vendor and version that triples add."""
        architecture = self.triple.partition("-")[0].replace("arm64", "aarch64")
        known = "linux", "windows", "darwin"
        return architecture, next((name for name in known if name in self.triple), self.triple)

    def machine(self, effort: int = 3) -> Any:
        """LLVM's code generator, set to make object files that `loader.linked` can load."""
        if self.triple == llvm.get_process_triple():
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
        else:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
        # LLVM loads ELF on Windows too. llvmlite asks for that by itself only when it runs there.
        triple = self.triple + "-elf" if self.is_windows and os.name != "nt" else self.triple
        relocation = "static" if self.is_x86 else "default"
        return llvm.Target.from_triple(triple).create_target_machine(
            self.cpu, self.features, opt=effort, reloc=relocation, jit=True
        )


# Each system's best processor comes first.
TARGETS = {
    "linux-x86-64-v4": Target("x86_64-unknown-linux-gnu", "x86-64-v4"),
    "linux-x86-64-v3": Target("x86_64-unknown-linux-gnu", "x86-64-v3"),
    "linux-x86-64-v2": Target("x86_64-unknown-linux-gnu", "x86-64-v2"),
    "linux-aarch64": Target("aarch64-unknown-linux-gnu", "generic"),
    "macos-arm64": Target("arm64-apple-darwin", "apple-m1"),
    "windows-x86-64-v4": Target("x86_64-pc-windows-msvc", "x86-64-v4"),
    "windows-x86-64-v3": Target("x86_64-pc-windows-msvc", "x86-64-v3"),
    "windows-x86-64-v2": Target("x86_64-pc-windows-msvc", "x86-64-v2"),
}


@cache
def host() -> Target:
    """The target whose code this process runs. Numba's variables select a narrower processor."""
    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = "" if cpu else llvm.get_host_cpu_features().flatten()
    return Target(
        triple=llvm.get_process_triple(),
        cpu=cpu or llvm.get_host_cpu_name(),
        features=os.environ.get("NUMBA_CPU_FEATURES", features),
        object_header=object.__basicsize__,
    )
