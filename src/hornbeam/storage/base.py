"""The interface of the forms in which a DMatrix keeps its features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from hornbeam.binning.request import BinRequest
from hornbeam.data.pages.paged_table import AnyTable, PagedTable, map_pages
from hornbeam.data.readers.conform import conform
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.errors import HornbeamError
from hornbeam.model.forest import Tree
from hornbeam.runtime import Array

if TYPE_CHECKING:
    from hornbeam.binning.binned_matrix import Binned, BinnedMatrix
    from hornbeam.binning.binned_pages import BinnedPages
    from hornbeam.cuda.memory import Device
    from hornbeam.cuda.tables import Matrix

AnyBins = TypeVar("AnyBins", bound="Binned")
# Gives a table in which some trees find every row's true leaf. If it is not in pages, it is always the same.
TableReader: TypeAlias = Callable[[Sequence[Tree]], Table | PagedTable]


@dataclass(frozen=True)
class SchemaView:
    """How a model reads the columns of a DMatrix."""

    own: Schema
    model: Schema
    validate_features: bool = True

    def of(self, table: AnyTable) -> AnyTable:
        """A table of the DMatrix, with the model's columns, levels and missing values."""
        change = partial(
            conform, its_schema=self.own, model_schema=self.model, validate_features=self.validate_features
        )
        return map_pages(table, change)

    @property
    def changes_nothing(self) -> bool:
        """Whether stored cells mean to the model what they mean to the DMatrix."""
        own = replace(self.own, sparse_absent=self.model.sparse_absent)
        if np.isnan(self.model.missing):  # the DMatrix has applied its own marker already
            own = replace(own, missing=self.model.missing)
        return own == self.model


class BinCache(Generic[AnyBins]):
    """The bins last made of some values. Threads that race just bin twice."""

    def __init__(self) -> None:
        self._entry: tuple[tuple[object, ...], Array | None, AnyBins] | None = None

    @property
    def last(self) -> AnyBins | None:
        entry = self._entry
        return None if entry is None else entry[2]

    def get(self, request: BinRequest, form: object, make: Callable[[], AnyBins]) -> AnyBins:
        """The bins for a request. `form` is all else that they depend on, such as what absent cells mean."""
        key, entry = (request.max_bin, request.categorical, form), self._entry
        if entry is None or entry[0] != key or not _same_weights(entry[1], request.weights):
            entry = self._entry = None  # freed before its successor is made
            entry = self._entry = key, request.weights, make()
        return entry[2]


def _same_weights(first: Array | None, second: Array | None) -> bool:
    return first is second or (first is not None and second is not None and np.array_equal(first, second))


class ValueSource(NamedTuple):
    """The values behind a store that keeps bins."""

    store: "FeatureStore"
    levels: dict[int, Array]  # of their codes. They include any that only rows of no weight have


class FeatureStore(ABC):
    """The features of a DMatrix. They never change."""

    keeps_values = True  # else it keeps bins
    is_paged = False
    is_on_device = False
    is_float32 = False  # whether every value is known to be one
    max_bin: int | None = None  # that training must use, if a QuantileDMatrix has fixed it
    source: ValueSource | None = None

    @property
    @abstractmethod
    def is_sparse(self) -> bool:
        """Whether the features came as a sparse matrix."""

    @abstractmethod
    def table(self) -> Table | PagedTable:
        """The features as they are kept. A bin stands for its least value."""

    def reader(self, view: SchemaView, *, is_read_often: bool = False) -> TableReader:
        """The means to score the rows. Its tables are made when first needed, and last as long as it does."""
        table = lazily(lambda: view.of(self.table()))
        return lambda trees: table()

    @abstractmethod
    def bins(self, view: SchemaView, request: BinRequest) -> "BinnedMatrix | BinnedPages":
        """Bins of the features as the model reads them."""

    @property
    @abstractmethod
    def last_bins(self) -> "BinnedMatrix | BinnedPages | None":
        """The bins that are at hand, if any."""

    def on_device(self, view: SchemaView, device: "Device") -> "Matrix | None":
        """The features as the model reads them, if they can be had on `device` without the host."""
        return None

    def detached(self) -> "FeatureStore":
        """The same features, in a form that reads no iterator again."""
        return self

    def check_max_bin(self, max_bin: int) -> None:
        if self.max_bin not in (None, max_bin):
            raise HornbeamError(
                f"The QuantileDMatrix has max_bin={self.max_bin}, but training has max_bin={max_bin}."
            )


def lazily(make: Callable[[], Table | PagedTable]) -> Callable[[], Table | PagedTable]:
    """A call that makes a table the first time, and then gives the same one."""
    made: list[Table | PagedTable] = []

    def table() -> Table | PagedTable:
        if not made:
            made.append(make())
        return made[0]

    return table
