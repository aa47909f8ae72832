"""Pages on disk. Each is a file of arrays, its *parts*, which are checked every time that they are read."""

import os
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hornbeam.data.pages.page_folders import PAGE_SUFFIX, PageFolder
from hornbeam.data.pages.paged_table import Storage
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.system.libraries import xxhash, zstandard
from hornbeam.system.memory import available_memory

WORTHWHILE_SHARE = 2 / 3  # of its size: a part that compresses less is quicker to read as it is
ADVICE_BYTES = 2**20  # Linux reads only so much ahead for one request


class _Part(NamedTuple):
    start: int
    size: int
    compressed: bool
    digest: int


def _remove(folders: list[PageFolder]) -> None:
    for folder in folders:
        folder.remove()


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HornbeamError(f"{failure}: {error.strerror}.") from error


class PageFiles:
    """Pages go to the folders in turn. Only their owner can read them, and they last as long as this."""

    def __init__(self, storage: Storage) -> None:
        self._folders: list[PageFolder] = []
        self._parts: list[dict[Hashable, _Part]] = []
        self.remove = weakref.finalize(self, _remove, self._folders)
        for prefix in storage.prefixes:
            with _explained(f"cache_prefix {prefix!r} cannot hold pages"):
                self._folders.append(PageFolder(prefix))
        self._compress = storage.compress
        self._available_memory = available_memory()

    def _path(self, page: int) -> str:
        return os.path.join(self._folders[page % len(self._folders)].path, f"{page}{PAGE_SUFFIX}")

    @property
    def size(self) -> int:
        return sum(part.size for parts in self._parts for part in parts.values())

    def append(self, arrays: Mapping[Hashable, Array], expected_bytes: float) -> None:
        """Write a page. `expected_bytes` estimates the size of all the pages together."""
        # From the system's cache, plain pages come several times faster than any can be unpacked.
        compress = expected_bytes > self._available_memory if self._compress is None else self._compress
        path, parts, start = self._path(len(self._parts)), {}, 0
        with _explained(f"The page {path} cannot be written"), open(path, "xb") as file:
            for key, array in arrays.items():
                plain = array.reshape(-1).view(np.uint8).data
                packed = zstandard.compress(plain, 1) if compress else plain
                stored = packed if len(packed) < WORTHWHILE_SHARE * len(plain) else plain
                parts[key] = _Part(start, len(stored), stored is not plain, xxhash.xxh3_64_intdigest(stored))
                start += file.write(stored)
        self._parts.append(parts)

    def read(self, page: int, arrays: Mapping[Hashable, Array]) -> None:
        """Fill arrays of the sizes that were written."""
        path = self._path(page)
        with _explained(f"The page {path} cannot be read"), open(path, "rb") as file:
            for key, array in arrays.items():
                part, plain = self._parts[page][key], array.reshape(-1).view(np.uint8).data
                stored = np.empty(part.size, np.uint8).data if part.compressed else plain
                file.seek(part.start)
                if file.readinto(stored) != part.size or xxhash.xxh3_64_intdigest(stored) != part.digest:
                    raise HornbeamError(f"The page {path} is damaged. Make the matrix again.")
                if part.compressed:
                    zstandard.ZstdDecompressor().stream_reader(stored).readinto(plain)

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
        """After a failure, the room is given back at once, though a traceback may still hold this."""
        try:
            yield
        except BaseException:
            self.remove()
            raise
