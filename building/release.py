"""Build a wheel for each platform into `dist`. One machine of any kind compiles the kernels for them all."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import backend

# Each wheel's tag, and how the names of its targets start. Kernels need no particular C library.
PLATFORMS = {
    "manylinux2014_x86_64": "linux-x86-64",
    "manylinux2014_aarch64": "linux-aarch64",
    "macosx_11_0_arm64": "macos-arm64",
    "win_amd64": "windows-x86-64",
}

os.chdir(backend.ROOT)
with TemporaryDirectory() as scratch:
    backend.compile_kernels(scratch, "--all-systems")
    for platform, prefix in PLATFORMS.items():
        folder = Path(scratch, platform)
        folder.mkdir()
        for archive in Path(scratch).glob(f"{prefix}*.zip"):
            archive.rename(folder / archive.name)
        os.environ["HORNBEAM_WHEEL_KERNELS"] = str(folder)
        print(Path("dist", backend.build_wheel("dist")))
