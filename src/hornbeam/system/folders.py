"""Temporary folders that other users cannot read."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from hornbeam.system import windows


def make_private(prefix: str, suffix: str = "", parent: str | None = None) -> str:
    """A new folder in `parent`, or in the system's temporary folder, that only its owner can read."""
    if sys.platform == "win32":
        # Before Python 3.11.10 and 3.12.4, `mkdtemp` leaves the folder as open as its parent.
        path = os.path.join(parent or tempfile.gettempdir(), prefix + os.urandom(6).hex() + suffix)
        windows.make_private_folder(path)
        return path
    return tempfile.mkdtemp(prefix=prefix, suffix=suffix, dir=parent)


@contextmanager
def temporary_private(prefix: str) -> Iterator[str]:
    """A private folder that is removed, with all that it holds, when the block ends."""
    path = make_private(prefix)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
