"""The build back end: Hatchling's, with a hook that puts compiled kernels in a wheel.

An editable install gets no kernels, and needs none of the libraries that compile them.
"""

import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.build import *  # noqa: F403 - all the other hooks of a back end
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parents[1]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """What Hornbeam needs to run, since it compiles its own kernels. No kernel needs an estimator."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [each for each in project["dependencies"] if not each.startswith("scikit-learn")]


def compile_kernels(folder: str, *options: str) -> None:
    """Write an archive for each target to `folder`, by running the source."""
    # Not by PYTHONPATH, from which pip's isolation removes any folder that an editable install names.
    source = ascii(str(ROOT / "src"))
    program = f"import sys; sys.path.insert(0, {source}); from hornbeam.warmup.shipping import main; main()"
    subprocess.run([sys.executable, "-c", program, folder, *options], check=True)


class KernelsHook(BuildHookInterface):
    """Adds this system's kernels, or else those that `release.py` names in `HORNBEAM_WHEEL_KERNELS`."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        if folder := os.environ.get("HORNBEAM_WHEEL_KERNELS"):
            platform = Path(folder).name
        else:
            self._scratch = TemporaryDirectory()  # until the wheel is written
            folder = self._scratch.name
            # On a Mac, Python names a minor version of the system, which no installer accepts in a tag.
            platform = "macosx_11_0_arm64" if sys.platform == "darwin" else sysconfig.get_platform()
            compile_kernels(folder)
        for archive in Path(folder).iterdir():
            build_data["force_include"][str(archive)] = f"hornbeam/kernels/{archive.name}"
            build_data["pure_python"] = False
            build_data["tag"] = "py3-none-" + platform.replace("-", "_").replace(".", "_")
