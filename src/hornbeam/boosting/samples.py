"""What a DMatrix holds: features as values or only as bins, with their schema and targets."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from hornbeam.config import requested_threads
from hornbeam.data.dataset import Dataset
from hornbeam.data.matching import column_order, conform, stored_values
from hornbeam.data.schema import Schema
from hornbeam.data.sparse import with_sparse_absent
from hornbeam.data.table import Sparse, Table
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.cpus import thread_count
from hornbeam.runtime.team import Team

if TYPE_CHECKING:
    from hornbeam.data.bins import Bins

CELLS_WORTH_A_THREAD = 100_000


class Binning(NamedTuple):
    """Bins, and all that they depend on besides the stored values."""

    settings: tuple[object, ...]
    weights: Array | None
    bins: "Bins"


class Features:
    """Values that never change, and the bins last made of them. Threads that race just bin twice."""

    def __init__(self, table: Table) -> None:
        self.table: Table | None = table
        self.binning: Binning | None = None

    def bins(
        self, view: Table, categorical: list[int], weights: Array | None, max_bin: int, team: Team
    ) -> "Bins":
        """The bins of `view`, which holds these values but may give absent cells another meaning."""
        from hornbeam.data.bins import make_bins

        settings = (max_bin, categorical, view.columns, isinstance(view, Sparse) and math.isnan(view.absent))
        binning = self.binning
        if binning is None or binning.settings != settings or not _same(binning.weights, weights):
            binning = self.binning = None  # freed before its successor is made
            binning = self.binning = Binning(
                settings, weights, make_bins(view, categorical, weights, max_bin, team)
            )
        return binning.bins


def _same(first: Array | None, second: Array | None) -> bool:
    return first is second or (first is not None and second is not None and np.array_equal(first, second))


@dataclass(frozen=True, eq=False)
class Samples:
    """Never changed, so whatever is derived from one stays true for as long as it lives."""

    features: Features
    schema: Schema
    targets: Targets
    feature_weights: Array | None = None
    shown_types: dict[str, type] = field(default_factory=dict, init=False)  # the getters' own notes

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(Features(dataset.table), dataset.schema, dataset.targets, dataset.feature_weights)

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.table(), self.schema, self.targets, self.feature_weights)

    @property
    def only_bins(self) -> "Bins | None":
        """The bins, if the values have been let go."""
        binning = self.features.binning
        return binning.bins if binning is not None and self.features.table is None else None

    def binned(self, params: Params) -> Self:
        """The same set, with bins in place of its values."""
        table, schema = with_sparse_absent(self.table(), self.schema, params.sparse_absent)
        binned = replace(self, features=Features(table), schema=schema)
        binned.own_bins(params.max_bin, params.nthread)
        binned.features.table = None
        return binned

    def own_bins(self, max_bin: int, nthread: int | None) -> "Bins":
        if not self.targets.rows:
            raise HornbeamError("Data with no rows has no cuts.")
        cells = len(self.table().values)
        with Team(thread_count(requested_threads(nthread), cells / CELLS_WORTH_A_THREAD)) as team:
            return self.bins_for(self.schema, max_bin, team)

    def table(self) -> Table:
        bins = self.only_bins
        table = self.features.table if bins is None else bins.decode()
        assert table is not None
        return table

    def table_for(self, schema: Schema, validate_features: bool = True) -> Table:
        return conform(self.table(), self.schema, schema, validate_features=validate_features)

    def bins_for(self, schema: Schema, max_bin: int, team: Team) -> "Bins":
        """Bins of the features as a model with `schema` reads them."""
        if (bins := self.only_bins) is not None:
            self._check_fixed_bins(bins, schema, max_bin)
            if replace(self.schema, sparse_absent=schema.sparse_absent) == schema:
                return bins
        own = self.table()
        table = conform(own, self.schema, schema)
        unchanged = table.values is own.values
        if bins is not None and unchanged and schema.categorical == self.schema.categorical:
            return bins
        features = self.features if bins is None and unchanged else Features(table)
        return features.bins(table, schema.categorical, self.targets.row_weights(), max_bin, team)

    def weighed_schema(self) -> Schema:
        """The schema without the levels that only rows of no weight have, as if those rows were dropped."""
        weights = self.targets.row_weights() if self.schema.levels else None
        if weights is None or weights.all():
            return self.schema
        table, levels = self.table(), {}
        for column, known in self.schema.levels.items():
            codes = np.unique(stored_values(table, column)[weights > 0])
            levels[column] = known[codes[~np.isnan(codes)].astype(np.intp)]
        return replace(self.schema, levels=levels)

    def feature_weights_for(self, schema: Schema) -> Array | None:
        if self.feature_weights is None:
            return None
        return self.feature_weights[list(column_order(self.schema.names, self.schema.columns, schema, True))]

    def _check_fixed_bins(self, bins: "Bins", schema: Schema, max_bin: int) -> None:
        if bins.max_bin != max_bin:
            raise HornbeamError(
                f"The QuantileDMatrix has max_bin={bins.max_bin}, but training has max_bin={max_bin}."
            )
        if bins.absent is not None and self.schema.sparse_absent != schema.sparse_absent:
            raise HornbeamError(
                f"The QuantileDMatrix was made with sparse_absent={self.schema.sparse_absent!r}, "
                f"but training has sparse_absent={schema.sparse_absent!r}."
            )
