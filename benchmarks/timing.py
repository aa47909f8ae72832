"""One timed call, and the memory that it adds."""

import ctypes
import gc
import re
import time
from pathlib import Path
from typing import NamedTuple

SETTLE_SECONDS = 0.05  # OpenMP's threads keep spinning after a fit


class Trial(NamedTuple):
    seconds: float
    megabytes: float
    result: object


def megabytes(name):
    """A figure of this process, such as VmRSS or its peak VmHWM. Only Linux has them."""
    return int(re.search(name + r":\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def trial(call, weigh=False):
    gc.collect()
    if weigh:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS") if weigh else 0
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    result = call()
    return Trial(time.perf_counter() - start, megabytes("VmHWM") - before if weigh else 0, result)
