"""DataIter, through which a matrix reads its rows a batch at a time."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from hornbeam.config import requested_threads
from hornbeam.core import fields
from hornbeam.core.arguments import whole_number
from hornbeam.core.categories import Categories
from hornbeam.cuda import on_host
from hornbeam.data.pages.from_batches import Batch, read_batch, scan_batches
from hornbeam.data.pages.paged_table import PageStorage
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError, suggestion
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import store_for
from hornbeam.system.cpus import thread_count

Path = str | os.PathLike[str]
ROW_FIELDS = ("label", "weight", "base_margin", "group", "qid", "label_lower_bound", "label_upper_bound")
COLUMN_FIELDS = ("feature_names", "feature_types", "feature_weights")


class DataIter(ABC):
    """Batches of rows, which are read several times. A subclass writes `reset` and `next`.

    `cache_prefix` is where pages go: a folder, the start of a name in one, or a list of those, which share
    the pages. By default it is the system's temporary folder. Batches are joined until a page has
    `min_cache_page_bytes` cells. `release_data` and `on_host` allow copies that Hornbeam never keeps.
    """

    cache_prefix: Path | Sequence[Path] | None = None
    min_cache_page_bytes: int | None = None

    def __init__(
        self,
        cache_prefix: Path | Sequence[Path] | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix, self.on_host = cache_prefix, on_host
        if min_cache_page_bytes is not None:
            self.min_cache_page_bytes = whole_number("min_cache_page_bytes", min_cache_page_bytes, 0)

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=...)` as you would DMatrix, and return True; at the end, False."""


def storage_at(given: Any, compress: bool | None = None) -> PageStorage:
    prefixes = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(prefix, str | os.PathLike) for prefix in prefixes):
        raise HornbeamError(f"cache_prefix must be a path or a list of paths, not {given!r}.")
    return PageStorage(tuple(os.path.abspath(os.path.expanduser(prefix)) for prefix in prefixes), compress)


class _Passes:
    """An iterator's batches, as often as they are asked for."""

    def __init__(self, source: DataIter, options: dict[str, Any]) -> None:
        self._source, self._options = source, options
        self.feature_weights: Any = None

    def __call__(self) -> Iterator[Batch]:
        self._source.reset()
        try:
            number = 0
            while (batch := self._next(number)) is not None:
                yield batch
                number += 1
        finally:
            self._source.reset()

    def _next(self, number: int) -> Batch | None:
        batches: list[Batch] = []
        try:
            more = self._source.next(partial(self._take, batches))
        except Exception as error:
            error.add_note(f"This was at batch {number} of {type(self._source).__name__}.")
            raise
        if len(batches) != bool(more):
            raise HornbeamError(
                "next() must call input_data once and return True, or return False without calling it. "
                f"At batch {number} it made {len(batches)} calls and returned {more!r}."
            )
        return batches[0] if batches else None

    def _take(self, batches: list[Batch], *, data: Any, **given: Any) -> None:
        for name in given.keys() - {*ROW_FIELDS, *COLUMN_FIELDS}:
            raise HornbeamError(
                f"input_data takes no {name!r}.{suggestion(name, ROW_FIELDS + COLUMN_FIELDS)}"
            )
        data, given = on_host(data), {name: on_host(value) for name, value in given.items()}
        names, types, weights = (given.pop(name, None) for name in COLUMN_FIELDS)
        labels = {"feature_names": names, "feature_types": None if isinstance(types, Categories) else types}
        options = self._options | {name: value for name, value in labels.items() if value is not None}
        self.feature_weights = self.feature_weights if weights is None else weights
        batches.append(read_batch(data, options, given))


def read_batches(
    source: DataIter, nthread: int | None, compress: bool | None = None, **options: Any
) -> DMatrixData:
    """DMatrixData whose features are read from the iterator each time. `options` are for `read_table`."""
    passes, threads = _Passes(source, options), thread_count(requested_threads(nthread))
    storage = storage_at(source.cache_prefix or tempfile.gettempdir(), compress)
    table, schema, given = scan_batches(
        passes, storage, threads, least_page_cells=source.min_cache_page_bytes
    )
    samples = DMatrixData(store_for(table), schema, Targets(rows=table.rows))
    return fields.with_fields(samples, feature_weights=passes.feature_weights, **given)
