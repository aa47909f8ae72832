"""The private folders that hold pages, and the removal of those that a killed process left behind.

A folder is locked for as long as it is in use. The system releases the lock however its process ends, so a
folder that can be locked is abandoned. Without such locks, as on Windows, none counts as abandoned.
"""

import glob
import os
import platform
import shutil
import sys
import zlib
from contextlib import suppress

from hornbeam.system import folders

PAGE_SUFFIX = ".page"


def _folder_suffix() -> str:
    """The ending of this machine's folders. A shared disk may not show another machine's locks."""
    return f".{zlib.crc32(platform.node().encode()):08x}.pages"


def _lock(folder: str) -> int | None:
    """A descriptor that holds the folder's lock until it is closed, or None if the lock cannot be had."""
    if sys.platform == "win32":  # a handle on the folder could keep the user from deleting its parent
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _remove_abandoned(parent: str) -> None:
    for name in glob.glob(f"*{_folder_suffix()}", root_dir=parent, include_hidden=True):
        folder = os.path.join(parent, name)
        with suppress(OSError):  # another user's, or just removed
            files = os.listdir(folder)
            # An empty folder may be so new that its maker has yet to lock it.
            holds_only_pages = bool(files) and all(file.endswith(PAGE_SUFFIX) for file in files)
            if holds_only_pages and (descriptor := _lock(folder)) is not None:
                shutil.rmtree(folder, ignore_errors=True)
                os.close(descriptor)


class PageFolder:
    """A new folder under `prefix`, which is a folder or the start of a name in one."""

    def __init__(self, prefix: str) -> None:
        parent, name = (prefix, "hornbeam") if os.path.isdir(prefix) else os.path.split(prefix)
        parent = os.path.abspath(parent)
        _remove_abandoned(parent)
        self.path = folders.make_private(f"{name}-", _folder_suffix(), parent)
        self._descriptor = _lock(self.path)
        self._maker = os.getpid()

    def remove(self) -> None:
        if os.getpid() != self._maker:  # a forked child leaves its parent's pages
            return
        shutil.rmtree(self.path, ignore_errors=True)
        if self._descriptor is not None:
            os.close(self._descriptor)
