"""How much memory this process can still get."""

from contextlib import suppress

from hornbeam.system.cpus import control_groups
from hornbeam.system.interrupts import import_whole


def available_memory() -> int:
    """Bytes that are free or only cache files, within any container's limit."""
    psutil = import_whole("psutil")

    limits, used = [psutil.virtual_memory().available], psutil.Process().memory_info().rss
    for folder in control_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((folder / name).read_text()) - used)
    return int(min(limits))
