"""The systems that an x86-64 Linux machine can run a wheel on: its own, Arm under qemu, Windows under Wine.

Each has a Python from conda-forge and its packages in a folder of `.venv/platforms`.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDERS = CHECKOUT / ".venv" / "platforms"
PYTHON_VERSION = "3.12"


def find_program(names, advice):
    """The path of the first of these programs that is installed. Without one, say what to install."""
    for name in names:
        if path := shutil.which(name):
            return path
    sys.exit(f"This needs {names[0]}, which is not installed. {advice}")


def run_or_exit(*command, **options):
    if subprocess.run(command, **options).returncode:
        sys.exit(f"This command failed: {' '.join(map(str, command))}")


class Linux:
    """x86-64 Linux, whose results the other systems must match."""

    name = "linux"
    wheel_tag = "manylinux2014_x86_64"
    conda_platform = "linux-64"
    conda_packages = ()
    uv_platform = "x86_64-manylinux_2_28"
    packages_folder = f"lib/python{PYTHON_VERSION}/site-packages"

    def __init__(self):
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            sys.exit("This runs on x86-64 Linux only. On any other system, use `make test`.")
        self.micromamba = find_program(["micromamba"], "It fetches each system's Python from conda-forge.")
        self.folder = FOLDERS / self.name
        self.prefix = self.folder / "python"

    def install(self, wheels):
        """Install this system's wheel from the folder `wheels`, and on first use all that the tests need."""
        found = list(wheels.glob(f"hornbeam-*-{self.wheel_tag}.whl"))
        if len(found) != 1:
            sys.exit(f"{wheels} must hold one wheel for {self.wheel_tag}, and holds {len(found)}.")
        finished = self.folder / "finished"
        if not finished.exists():
            print(f"Setting up {self.folder}", flush=True)
            shutil.rmtree(self.folder, ignore_errors=True)  # what an interrupted run left
            self._create(self.prefix, self.conda_platform, f"python={PYTHON_VERSION}", *self.conda_packages)
            self._adapt()
            finished.touch()
        # Unlike pip, uv judges markers such as `sys_platform` by the system that it installs for.
        uv = FOLDERS / "uv" / "bin" / "uv"
        if not uv.exists():
            self._create(FOLDERS / "uv", Linux.conda_platform, "uv")
        run_or_exit(
            *(uv, "pip", "install", "--quiet", "--python", sys.executable, "--only-binary", ":all:"),
            *("--python-platform", self.uv_platform, "--python-version", PYTHON_VERSION),
            *("--target", self.prefix / self.packages_folder, "--reinstall-package", "hornbeam"),
            f"{found[0]}[test]",
        )

    def _create(self, prefix, conda_platform, *packages):
        run_or_exit(
            *(self.micromamba, "create", "--quiet", "--yes", "--prefix", prefix),
            *("--platform", conda_platform, "--override-channels", "--channel", "conda-forge", *packages),
        )

    def _adapt(self):
        """Make the new Python fit to run on this machine."""

    def _command(self):
        return [self.prefix / "bin" / "python"]

    def path(self, path):
        """A path of this machine, as the system's programs spell it."""
        return str(path)

    def _environment(self):
        # These could bring in the checkout's sources, or name this machine's own processor.
        left_out = ("PYTHON", "HORNBEAM_", "NUMBA_", "OPENBLAS_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
        return inherited | {"HORNBEAM_CACHE_DIR": self.path(self.folder / "kernels")}

    def python(self, *arguments):
        """Run the system's Python in the checkout, and return its exit status."""
        return subprocess.call([*self._command(), *arguments], cwd=CHECKOUT, env=self._environment())


class Arm(Linux):
    """64-bit Arm Linux, under qemu. QEMU_CPU names the emulated processor."""

    name = "arm"
    wheel_tag = "manylinux2014_aarch64"
    conda_platform = "linux-aarch64"
    conda_packages = ("sysroot_linux-aarch64=2.28", "libstdcxx")
    uv_platform = "aarch64-manylinux_2_28"

    def __init__(self):
        super().__init__()
        find_program(["qemu-aarch64"], "On Debian: apt-get install --no-install-recommends qemu-user")

    def _adapt(self):
        # The script becomes `sys.executable`, so that child processes are emulated too.
        script = self.prefix / "bin" / "emulated"
        script.write_text(
            "#!/bin/sh\n"
            'prefix=$(dirname "$(dirname "$0")")\n'
            'sysroot="$prefix/aarch64-conda-linux-gnu/sysroot"\n'
            'exec qemu-aarch64 -L "$sysroot" -0 "$0" "$prefix/bin/python3" "$@"\n'
        )
        script.chmod(0o755)

    def _command(self):
        return [self.prefix / "bin" / "emulated"]

    def _environment(self):
        return {"QEMU_CPU": "neoverse-n1"} | super()._environment()


class Windows(Linux):
    """x86-64 Windows, under Wine."""

    name = "windows"
    wheel_tag = "win_amd64"
    conda_platform = "win-64"
    uv_platform = "x86_64-pc-windows-msvc"
    packages_folder = "Lib/site-packages"

    def __init__(self):
        super().__init__()
        self.wine = find_program(
            ["wine64", "/usr/lib/wine/wine64", "wine"],
            "On Debian: apt-get install --no-install-recommends wine64",
        )

    def _adapt(self):
        # Python does without these two, for which it would call functions that Wine 8 lacks.
        (self.prefix / "DLLs" / "_wmi.pyd").unlink()
        (self.prefix / self.packages_folder / "wine.pth").write_text(
            'import _winapi; vars(_winapi).pop("CopyFile2", None)\n'
        )
        run_or_exit(self.wine, "winecfg", "-v", "win10", env=self._environment())

    def _command(self):
        # Python under Wine cannot start with its output sent straight to a file, so it goes through a pipe.
        through_a_pipe = ["bash", "-o", "pipefail", "-c", '"$@" 2>&1 | cat', "bash"]
        return [*through_a_pipe, self.wine, self.prefix / "python.exe"]

    def path(self, path):
        return f"Z:{path}"

    def _environment(self):
        return super()._environment() | {
            "WINEPREFIX": str(self.folder / "wine"),
            "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
            # No downloads or dialogs, and Microsoft's C library, since NumPy needs more than Wine's has.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d;ucrtbase=n,b",
            "WINEPATH": self.path(self.prefix / "Library" / "bin"),
        }
