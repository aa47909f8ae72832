"""Training and prediction on an NVIDIA GPU: see docs/gpu.md. This file itself never touches CUDA."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from hornbeam.cuda.memory import Device

DLPACK_CUDA_KINDS = (2, 13)  # device memory and managed memory

_DEVICES: dict[int, "Device"] = {}


def open_device(ordinal: int) -> "Device":
    return _DEVICES.get(ordinal) or _DEVICES.setdefault(ordinal, _new_device(ordinal))


def _new_device(ordinal: int) -> "Device":
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0":
        from hornbeam.cuda.simulator import Simulator

        return Simulator(ordinal)
    from hornbeam.cuda.hardware import Hardware

    return Hardware(ordinal)


def device_named(name: str) -> "Device":
    """For "cuda" or "cuda:1"."""
    return open_device(int(name.partition(":")[2] or 0))


def ordinal_of(data: Any) -> int | None:
    """The number of the GPU that holds an array, or None for anything else."""
    if data is None or type(data) is np.ndarray:
        return None
    if hasattr(type(data), "__dlpack_device__"):
        with suppress(TypeError, ValueError):  # Arrow refuses text and nulls
            kind, ordinal = data.__dlpack_device__()
            return int(ordinal) if kind in DLPACK_CUDA_KINDS else None
    return 0 if hasattr(data, "__cuda_array_interface__") else None


def on_host(data: Any) -> Any:
    """A NumPy copy of an array on a GPU. Anything else is returned as it is."""
    if (ordinal := ordinal_of(data)) is None:
        return data
    device = open_device(ordinal)
    with device.in_use():
        return device.wrap(device.adopt(data)).fetch()


def beside(data: Any, values: Any) -> Any:
    """A NumPy array as it is, or as a CuPy array if `data` is on a GPU."""
    if (ordinal := ordinal_of(data)) is None:
        return values
    device = open_device(ordinal)
    with device.in_use():
        return device.put(values).view()
