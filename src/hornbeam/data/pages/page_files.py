"""Pages on disk. Each is a file of arrays, its *parts*, which are checked every time that they are read."""

import os
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from io import BytesIO
from typing import NamedTuple, TypeVar

import numpy as np

from hornbeam.data.pages.page_folders import PAGE_SUFFIX, PageFolder
from hornbeam.data.pages.paged_table import PageStorage
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.system.free_memory import available_memory
from hornbeam.system.libraries import xxhash, zstd

WORTHWHILE_SHARE = 2 / 3  # of its size: a part that compresses less is quicker to read as it is
ADVICE_BYTES = 2**20  # Linux reads only so much ahead for one request
Key = TypeVar("Key", bound=Hashable)  # of a part


class _Part(NamedTuple):
    """Where one array lies in its page's file, and its checksum."""

    start: int
    size: int
    compressed: bool
    digest: int


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Turn a failure of the file system into an error that starts with `failure`."""
    try:
        yield
    except OSError as error:
        raise HornbeamError(f"{failure}: {error.strerror}.") from error


class PageFiles:
    """The files of one table's pages, which go to the folders in turn.

    Only their owner can read them, and they last as long as this object.
    """

    def __init__(self, storage: PageStorage) -> None:
        self._folders: list[PageFolder] = []
        self._parts: list[dict[Hashable, _Part]] = []
        removals = ExitStack()
        self.remove = weakref.finalize(self, removals.close)
        for prefix in storage.prefixes:
            with _explained(f"cache_prefix {prefix!r} cannot hold pages"):
                self._folders.append(PageFolder(prefix))
            removals.callback(self._folders[-1].remove)
        self._compress = storage.compress
        self._available_memory = available_memory()

    def _path(self, page: int) -> str:
        return os.path.join(self._folders[page % len(self._folders)].path, f"{page}{PAGE_SUFFIX}")

    @property
    def size(self) -> int:
        """The bytes on disk."""
        return sum(part.size for parts in self._parts for part in parts.values())

    def append(self, arrays: Mapping[Key, Array], expected_bytes: float) -> None:
        """Write a page. `expected_bytes` estimates the size of all the pages together."""
        # From the system's cache, plain pages come several times faster than any can be unpacked.
        compress = expected_bytes > self._available_memory if self._compress is None else self._compress
        path = self._path(len(self._parts))
        parts: dict[Hashable, _Part] = {}
        with _explained(f"The page {path} cannot be written"), open(path, "xb") as file:
            for key, array in arrays.items():
                plain = array.reshape(-1).view(np.uint8).data
                packed = zstd.compress(plain, 1) if compress else plain
                stored = packed if len(packed) < WORTHWHILE_SHARE * len(plain) else plain
                digest = xxhash.xxh3_64_intdigest(stored)
                parts[key] = _Part(file.tell(), len(stored), stored is not plain, digest)
                file.write(stored)
        self._parts.append(parts)

    def read(self, page: int, arrays: Mapping[Key, Array]) -> None:
        """Fill arrays of the sizes that were written."""
        path = self._path(page)
        with _explained(f"The page {path} cannot be read"), open(path, "rb") as file:
            for key, array in arrays.items():
                part = self._parts[page][key]
                plain = array.reshape(-1).view(np.uint8).data
                stored = np.empty(part.size, np.uint8).data if part.compressed else plain
                file.seek(part.start)
                if file.readinto(stored) != part.size or xxhash.xxh3_64_intdigest(stored) != part.digest:
                    raise HornbeamError(f"The page {path} is damaged. Make the matrix again.")
                if part.compressed:
                    zstd.open(BytesIO(stored)).readinto(plain)

    def read_ahead(self, page: int, keys: Iterable[Hashable]) -> None:
        """Have the system fetch some parts into its cache, in the background."""
        if page >= len(self._parts) or not hasattr(os, "posix_fadvise"):
            return
        path = self._path(page)
        with _explained(f"The page {path} cannot be read"), open(path, "rb", buffering=0) as file:
            for start, size, _, _ in map(self._parts[page].__getitem__, keys):
                for offset in range(0, size, ADVICE_BYTES):
                    length = min(ADVICE_BYTES, size - offset)
                    os.posix_fadvise(file.fileno(), start + offset, length, os.POSIX_FADV_WILLNEED)

    @contextmanager
    def being_written(self) -> Iterator[None]:
        """Remove the files at once if writing fails, since a traceback may keep this object alive."""
        try:
            yield
        except BaseException:
            self.remove()
            raise
