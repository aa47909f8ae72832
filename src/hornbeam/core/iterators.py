"""DataIter, through which a matrix reads its rows a batch at a time."""

import itertools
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
from hornbeam.typing import PathLike

ROW_FIELDS = ("label", "weight", "base_margin", "group", "qid", "label_lower_bound", "label_upper_bound")
COLUMN_FIELDS = ("feature_names", "feature_types", "feature_weights")
FIELDS = ROW_FIELDS + COLUMN_FIELDS


class DataIter(ABC):
    """The base of a source that gives its rows a batch at a time. A subclass writes `reset` and `next`.

    Any kind of DMatrix takes one as its `data`. The batches are read several times, and must be the same
    each time.

    Parameters
    ----------
    cache_prefix : path or list of paths, optional
        Where pages go: a folder, or the start of a name in one. Several share the pages. By default it is
        the system's temporary folder.
    release_data, on_host : bool
        Accepted only for compatibility: they allow copies that Hornbeam never keeps.
    min_cache_page_bytes : int, optional
        Batches are joined until a page has this many cells.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> class Batches(xgb.DataIter):
    ...     def reset(self):
    ...         self.done = 0
    ...     def next(self, input_data):
    ...         if self.done == 3:
    ...             return False
    ...         X = np.random.default_rng(self.done).normal(size=(100, 2))
    ...         input_data(data=X, label=X[:, 0])
    ...         self.done += 1
    ...         return True
    >>> xgb.ExtMemQuantileDMatrix(Batches(cache_prefix="."))
    <ExtMemQuantileDMatrix rows=300 features=2 with label>
    """

    cache_prefix: PathLike | Sequence[PathLike] | None = None
    min_cache_page_bytes: int | None = None

    def __init__(
        self,
        cache_prefix: PathLike | Sequence[PathLike] | None = None,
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
        """Hand over the next batch.

        Parameters
        ----------
        input_data : callable
            Call it once with keywords of DMatrix's: `data`, and any of `label`, `weight`, `base_margin`,
            `group`, `qid`, the label bounds, `feature_names`, `feature_types` and `feature_weights`.

        Returns
        -------
        bool
            True if there was a batch. At the end, return False without calling `input_data`.
        """


def storage_at(given: Any, compress: bool | None = None) -> PageStorage:
    """Where pages are kept, from a `cache_prefix`."""
    prefixes = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(prefix, str | os.PathLike) for prefix in prefixes):
        raise HornbeamError(f"cache_prefix must be a path or a list of paths, not {given!r}.")
    return PageStorage(tuple(os.path.abspath(os.path.expanduser(prefix)) for prefix in prefixes), compress)


class _BatchReader:
    """An iterator's batches, as often as they are asked for."""

    def __init__(self, source: DataIter, options: dict[str, Any]) -> None:
        self._source, self._options = source, options
        self.feature_weights: Any = None

    def __call__(self) -> Iterator[Batch]:
        self._source.reset()
        try:
            for number in itertools.count():
                batches: list[Batch] = []
                try:
                    more = self._source.next(partial(self._take, batches))
                except Exception as error:
                    error.add_note(f"This was at batch {number} of {type(self._source).__name__}.")
                    raise
                if len(batches) != bool(more):
                    raise HornbeamError(
                        "next() must call input_data once and return True, or return False without calling "
                        f"it. At batch {number} it made {len(batches)} calls and returned {more!r}."
                    )
                if not batches:
                    return
                yield batches[0]
        finally:
            self._source.reset()

    def _take(self, batches: list[Batch], *, data: Any, **given: Any) -> None:
        """The `input_data` that the iterator calls."""
        if unknown := given.keys() - FIELDS:
            raise HornbeamError(f"input_data takes no {min(unknown)!r}.{suggestion(min(unknown), FIELDS)}")
        given = {name: on_host(value) for name, value in given.items()}
        names, types, weights = (given.pop(name, None) for name in COLUMN_FIELDS)
        labels = {"feature_names": names, "feature_types": None if isinstance(types, Categories) else types}
        options = self._options | {name: value for name, value in labels.items() if value is not None}
        self.feature_weights = self.feature_weights if weights is None else weights
        batches.append(read_batch(on_host(data), options, given))


def read_batches(
    source: DataIter, nthread: int | None, compress: bool | None = None, **options: Any
) -> DMatrixData:
    """DMatrixData whose features are read from the iterator each time. `options` are for `read_table`."""
    reader = _BatchReader(source, options)
    threads = thread_count(requested_threads(nthread))
    storage = storage_at(source.cache_prefix or tempfile.gettempdir(), compress)
    cells = source.min_cache_page_bytes
    table, schema, given = scan_batches(reader, storage, threads, least_page_cells=cells)
    data = DMatrixData(store_for(table), schema, Targets(rows=table.rows))
    return fields.with_fields(data, feature_weights=reader.feature_weights, **given)
