"""The native interface's classes."""

import platform
from typing import Any

import hornbeam
from hornbeam.core.booster import Booster
from hornbeam.core.dmatrix import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from hornbeam.core.iterators import DataIter
from hornbeam.errors import HornbeamError

XGBoostError = HornbeamError

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]


def build_info() -> dict[str, Any]:
    """The releases that make the machine code, and XGBoost's feature flags."""
    from importlib.metadata import version

    flags = dict.fromkeys(("DEBUG", "USE_CUDA", "USE_FEDERATED", "USE_NCCL", "USE_OPENMP", "USE_RMM"), False)
    releases = {name: version(name) for name in ("llvmlite", "numba", "numpy")}
    return {**flags, **releases, "hornbeam": hornbeam.__version__, "python": platform.python_version()}


# Pickles name a class by its module, and this one will last.
Booster.__module__ = DMatrix.__module__ = QuantileDMatrix.__module__ = __name__
