"""The folder in which machine code is kept between processes.

Under the root is a folder for each compiler and target, and in that a file for each kernel. A file holds the
SHA-256 of its code and then the code. Its time of modification is, to within a day, that of its last use.
"""

import hashlib
import os
import re
import stat
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from hornbeam.system.interrupts import import_whole

DIGEST_BYTES = 32
DAY = 24 * 3600
UNUSED_FOR = 30 * DAY  # before a file may be pruned
ROOMY_FILES = 2000  # the current folder is not pruned below this: an image's kernels may wait months for use
FOLDER_NAME = re.compile(r"[0-9a-f]{20}")
FILE_NAME = re.compile(r"\w+_[0-9a-f]{16,}(\.lock|\.[0-9a-f]+\.part)?")


def root() -> Path | None:
    """The cache's top folder, or None for a user who has no home and names no other."""
    if chosen := os.environ.get("HORNBEAM_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    try:
        default = Path(import_whole("platformdirs").user_cache_dir("hornbeam"))
    except (KeyError, OSError, RuntimeError):
        return None
    return default if default.is_absolute() else None  # an unexpanded "~" would land in the working folder


def _is_own_group(group: int) -> bool:
    """Whether a group is this user's alone. Many systems make one each, and let it write new folders."""
    import grp
    import pwd

    try:
        user, entry = pwd.getpwuid(os.geteuid()), grp.getgrgid(group)
    except KeyError:
        return False
    is_personal = user.pw_uid != 0 and user.pw_gid == group and entry.gr_name == user.pw_name
    return is_personal and set(entry.gr_mem) <= {user.pw_name}


def _is_private(status: os.stat_result, *, may_be_sticky: bool = False) -> bool:
    """Whether only this user and the administrator can change a file or folder."""
    if not hasattr(os, "geteuid"):
        return True  # Windows shows no owner here. Its default folder is closed to other users.
    if status.st_uid not in (os.geteuid(), 0):
        return False
    if may_be_sticky and status.st_mode & stat.S_ISVTX:
        return True  # as in /tmp, others can add entries, but cannot replace ours
    if status.st_mode & stat.S_IWOTH:
        return False
    return not status.st_mode & stat.S_IWGRP or _is_own_group(status.st_gid)


def exposed_part(folder: Path) -> Path | None:
    """The folder or its root, if another user could put machine code there."""
    for path in (folder.parent, folder):
        with suppress(OSError):  # what does not exist is made private later
            if not _is_private(path.stat(), may_be_sticky=path != folder):
                return path
    return None


@cache
def _warn_of(exposed: Path) -> None:
    warnings.warn(
        f"Another user owns or can write to {exposed}, so no machine code is loaded from it, and each "
        "process compiles anew. Close it with `chmod go-w`, or set HORNBEAM_CACHE_DIR to a folder of yours.",
        stacklevel=1,
    )


def is_safe(folder: Path) -> bool:
    """Whether code from `folder` may be run. If not, the user is told once."""
    if exposed := exposed_part(folder):
        _warn_of(exposed)
    return exposed is None


def make(folder: Path) -> None:
    """Create `folder` and its root for this user alone, whatever the umask."""
    for path in (folder.parent, folder):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)


def _code_in(content: bytes) -> bytes | None:
    digest, code = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def read(path: Path) -> bytes | None:
    """The code in a file, unless the file is absent, damaged, another kernel's, or open to other users."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            code = _code_in(file.read()) if _is_private(status) else None
    except OSError:
        return None
    if code is None or path.name.encode() not in code:
        return None
    if time.time() - status.st_mtime > DAY:
        with suppress(OSError):
            os.utime(path)
    return code


def _open_unshared(name: str, flags: int) -> int:
    return os.open(name, flags, 0o644)


def write(path: Path, code: bytes) -> None:
    """Keep `code` if the folder allows it. Readers see all of the file or none."""
    part = path.with_name(f"{path.name}.{os.urandom(6).hex()}.part")
    with suppress(OSError):
        try:
            with open(part, "xb", opener=_open_unshared) as file:
                file.write(hashlib.sha256(code).digest() + code)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)


def _require_flock(lock_path: Path) -> None:
    """Raise `OSError` where files cannot be locked. Some releases of filelock would wait, and others warn."""
    if sys.platform != "win32":
        import fcntl

        with open(lock_path, "ab+", opener=_open_unshared) as file, suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Make others who want the same file wait, so that processes that start together share the work.

    It only saves time. Without a writable folder, the filelock package or `flock`, each compiles alone.
    """
    lock_path = path.with_name(f"{path.name}.lock")
    with ExitStack() as held:
        with suppress(OSError, ImportError):
            _require_flock(lock_path)
            held.enter_context(import_whole("filelock").FileLock(lock_path, timeout=60))
        yield


def _is_unused(path: Path) -> bool:
    status = path.lstat()
    return time.time() - max(status.st_mtime, status.st_atime) > UNUSED_FOR


def _is_ours(path: Path) -> bool:
    """Whether a file's name and content show that this cache made it."""
    if not FILE_NAME.fullmatch(path.name) or not stat.S_ISREG(path.lstat().st_mode):
        return False
    if path.suffix == ".lock":
        return path.stat().st_size < 1024
    return path.suffix == ".part" or _code_in(path.read_bytes()) is not None


def _remove_ours(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            if _is_ours(path):
                path.unlink()


def prune(current: Path) -> None:
    """Remove other folders that nobody has used for a month, and such files of a crowded `current`."""
    with suppress(OSError):
        for folder in list(current.parent.iterdir()):
            with suppress(OSError):
                if not FOLDER_NAME.fullmatch(folder.name) or folder.is_symlink() or exposed_part(folder):
                    continue
                files = list(folder.iterdir())
                if folder == current:
                    if len(files) > ROOMY_FILES:
                        _remove_ours([path for path in files if _is_unused(path)])
                elif time.time() - folder.stat().st_mtime > UNUSED_FOR and all(map(_is_unused, files)):
                    _remove_ours(files)
                    folder.rmdir()  # which fails if anything else was kept there
