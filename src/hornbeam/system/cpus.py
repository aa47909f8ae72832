"""How many threads to use."""

import math
import os
from functools import cache
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _quota_in(folder: Path) -> float:
    """The processors that one control group allows, in either version's files."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except OSError:
            continue
        return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf


def control_groups(controller: str, root: Path = CGROUP_ROOT, membership: Path = OWN_CGROUPS) -> list[Path]:
    """The folders of this process's control group and of those above it."""
    try:
        groups = [line.split(":", 2) for line in membership.read_text().splitlines()]
    except OSError:
        return []
    folders = []
    for _, controllers, group in groups:
        if controllers == "" or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            folders += [root / controllers / folder for folder in (path, *path.parents)]
    return folders


@cache
def container_quota(root: Path = CGROUP_ROOT, membership: Path = OWN_CGROUPS) -> float:
    """The tightest CPU quota on this process."""
    return min(map(_quota_in, control_groups("cpu", root, membership)), default=math.inf)


def available_threads() -> int:
    """The processors that affinity and container quotas leave to this process."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(processors, container_quota())))


def thread_count(requested: int | None, useful: float = math.inf) -> int:
    """Threads for work that can keep `useful` of them busy.

    With no request, `OMP_NUM_THREADS` is obeyed too: joblib and job schedulers set it to share a machine.
    """
    if useful < 2:
        return 1
    if requested is None or requested <= 0:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        requested = min(available_threads(), int(limit) if limit.isdigit() and int(limit) else 2**31)
    return int(min(requested, useful, 1024))
