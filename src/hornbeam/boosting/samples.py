"""What a DMatrix holds: features as values or only as bins, with their schema and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from hornbeam.config import requested_threads
from hornbeam.data.dataset import Dataset
from hornbeam.data.matching import column_order, conform, stored_values
from hornbeam.data.paged import Paged, copied, in_memory, pages_of
from hornbeam.data.schema import Schema
from hornbeam.data.table import Dense, Table
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.model.batches import joined
from hornbeam.model.forest import NODE, Tree
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.cpus import thread_count
from hornbeam.runtime.team import Team

if TYPE_CHECKING:
    from hornbeam.data.bin_pages import BinPages
    from hornbeam.data.bins import Bins
    from hornbeam.model.model import Model

CELLS_WORTH_A_THREAD = 100_000


class Binning(NamedTuple):
    """Bins, and all that they depend on besides the stored values."""

    settings: tuple[object, ...]
    weights: Array | None
    bins: "Bins | BinPages"


class Features:
    """Values that never change, and the bins last made of them. Threads that race just bin twice."""

    is_resident = False  # whether they are on a GPU: see resident.py
    promised_max_bin: int | None = None  # by a QuantileDMatrix that keeps its values there

    def __init__(self, table: Table | Paged) -> None:
        self.table: Table | Paged | None = table
        self.source: Table | Paged | None = None  # a way to get the values again, once `table` is let go
        self.binning: Binning | None = None

    @property
    def dtype(self) -> np.dtype | None:
        """The type of the values, unless they are in pages or have been let go."""
        return None if self.table is None or isinstance(self.table, Paged) else self.table.values.dtype

    def bins(
        self,
        view: Table | Paged,
        categorical: list[int],
        weights: Array | None,
        max_bin: int,
        team: Team,
        as_one: bool = False,
    ) -> "Bins | BinPages":
        """The bins of `view`, which holds these values but may give absent cells another meaning."""
        from hornbeam.data.bin_pages import bin_as_one, bin_in_pages
        from hornbeam.data.bins import make_bins

        settings = (max_bin, categorical, view.columns, not isinstance(view, Dense) and view.absent != 0)
        binning = self.binning
        if binning is None or binning.settings != settings or not same_weights(binning.weights, weights):
            binning = self.binning = None  # freed before its successor is made
            make: Any = make_bins if not isinstance(view, Paged) else bin_as_one if as_one else bin_in_pages
            binning = self.binning = Binning(
                settings, weights, make(view, categorical, weights, max_bin, team)
            )
        return binning.bins


def same_weights(first: Array | None, second: Array | None) -> bool:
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
        return Dataset(in_memory(self.table()), self.schema, self.targets, self.feature_weights)

    @property
    def only_bins(self) -> "Bins | BinPages | None":
        """The bins, if the values have been let go."""
        binning = self.features.binning
        return binning.bins if binning is not None and self.features.table is None else None

    @property
    def is_on_disk(self) -> bool:
        return getattr(self.only_bins, "files", None) is not None

    @property
    def is_sparse(self) -> bool:
        """Whether the features came as a sparse matrix."""
        if self.features.is_resident:
            return False
        held = self.only_bins or self.table()
        return not isinstance(held, Dense) and held.absent is not None

    def with_table(self, table: Table | Paged) -> Self:
        return replace(self, features=Features(table))

    def binned(self, params: Params, *, in_pages: bool = False) -> Self:
        """The same set, with bins in place of its values.

        It keeps a source of those if that costs little, or if its rows are there only to be predicted.
        """
        schema = replace(self.weighed_schema(), sparse_absent=params.sparse_absent)
        table = self.table_for(schema)
        binned = replace(self, features=Features(table), schema=schema)
        binned.own_bins(params.max_bin, params.nthread, as_one=not in_pages)
        binned.features.table = None
        weights, has_labels = (
            self.targets.weights,
            not (self.targets.labels is self.targets.lower_bound is None),
        )
        if in_pages or not has_labels or (weights is not None and not weights.all()):
            binned.features.source = table if isinstance(table, Paged) else copied(table)
        return binned

    def own_bins(self, max_bin: int, nthread: int | None, as_one: bool = False) -> "Bins | BinPages":
        if not self.targets.rows:
            raise HornbeamError("Data with no rows has no cuts.")
        table, weights = self.table(), self.targets.row_weights()
        cells = table.rows * table.columns if isinstance(table, Paged) else len(table.values)
        with Team(thread_count(requested_threads(nthread), cells / CELLS_WORTH_A_THREAD)) as team:
            return self.features.bins(table, self.schema.categorical, weights, max_bin, team, as_one)

    def table(self) -> Table | Paged:
        """Where only bins are kept, each stands for its least value."""
        bins = self.only_bins
        table = self.features.table if bins is None else bins.decode()
        assert table is not None
        return table

    def table_for(self, schema: Schema, validate_features: bool = True) -> Table | Paged:
        return self._conformed(self.table(), schema, validate_features)

    def _conformed(
        self, table: Table | Paged, schema: Schema, validate_features: bool = True
    ) -> Table | Paged:
        change = partial(
            conform, its_schema=self.schema, model_schema=schema, validate_features=validate_features
        )
        return table.map(change) if isinstance(table, Paged) else change(table)

    def truest_table(self, schema: Schema, validate_features: bool = True) -> Table | Paged:
        return self._conformed(self.features.source or self.table(), schema, validate_features)

    def _hides_marker(self, bins: "Bins | BinPages", schema: Schema) -> bool:
        """Whether cells that a model with `schema` takes for missing may have been binned with others."""
        is_unmarked = np.isnan(self.schema.missing) and not np.isnan(schema.missing)
        return bool(is_unmarked and bins.may_hide(schema.missing))

    def _bins_suit(self, schema: Schema, trees: Sequence[Tree], validate_features: bool) -> bool:
        """Whether the trees send the same way all the values that share a bin."""
        binning = self.features.binning
        if binning is None or (binning.weights is not None and not binning.weights.all()):
            return False  # a row of no weight may fit no bin
        if self._hides_marker(binning.bins, schema):
            return False
        order = column_order(self.schema.names, self.schema.columns, schema, validate_features)
        nodes = joined([tree.nodes for tree in trees], NODE)
        splits = nodes[nodes["left"] > 0]
        return binning.bins.can_split_at(np.asarray(order)[splits["feature"]], splits["threshold"])

    def scores_from_bins(self, schema: Schema, trees: Sequence[Tree], validate_features: bool = True) -> bool:
        """Whether `trees` are to be walked on the bins, which must then give what the values would.

        If only bins are left, and they would give something else, this is an error.
        """
        bins, source = self.only_bins, self.features.source
        if bins is None:
            return False
        if source is not None:
            is_slow = isinstance(source, Paged)
            return is_slow and self._reads_as(schema) and self._bins_suit(schema, trees, validate_features)
        self._check_marker(bins, schema)
        if not self._bins_suit(schema, trees, validate_features):
            raise HornbeamError(
                "This QuantileDMatrix keeps only bins, and the model splits inside them, so predictions "
                "would be off. To predict, evaluate or go on training, use a DMatrix, or make it with "
                "ref=dtrain, which keeps the values."
            )
        return True

    def _check_marker(self, bins: "Bins | BinPages", schema: Schema) -> None:
        if self._hides_marker(bins, schema):
            raise HornbeamError(
                f"The model takes {schema.missing:g} for missing, but this QuantileDMatrix has binned it "
                f"as a value. Make it with missing={schema.missing:g}."
            )

    def table_to_score(self, model: "Model", validate_features: bool = True) -> Table | Paged:
        """A table from which the model gives every row its true margins."""
        if self.scores_from_bins(model.schema, model.forest.trees, validate_features):
            return self.table_for(model.schema, validate_features)
        return self.truest_table(model.schema, validate_features)

    def check_predictable(self, model: "Model", validate_features: bool) -> None:
        if self.features.source is None:
            self.scores_from_bins(model.schema, model.forest.trees, validate_features)

    def decoded_pages(self, schema: Schema) -> Table | Paged:
        """As `table_for` of a set that has only bins, but large ones are decoded a page at a time."""
        from hornbeam.data.bin_pages import decode_in_pages

        bins = self.only_bins
        assert bins is not None
        return self._conformed(decode_in_pages(bins), schema)

    def values_for(self, schema: Schema, tree_method: str) -> Table | Paged:
        """The values, for a tree method that reads them again and again."""
        from hornbeam.data.value_pages import keep_values

        if self.only_bins is None:
            return self.table_for(schema)
        source = self.features.source
        if not (self.is_on_disk and isinstance(source, Paged)):
            raise HornbeamError(f"tree_method={tree_method!r} needs a DMatrix, not a QuantileDMatrix.")
        return self._conformed(keep_values(source) if tree_method == "approx" else source, schema)

    def _reads_as(self, schema: Schema) -> bool:
        own = replace(self.schema, sparse_absent=schema.sparse_absent)
        if np.isnan(schema.missing):  # the set's own marker has been applied already
            own = replace(own, missing=schema.missing)
        return own == schema

    def bins_for(self, schema: Schema, max_bin: int, team: Team) -> "Bins | BinPages":
        """Bins of the features as a model with `schema` reads them."""
        self.check_max_bin(self.features.promised_max_bin, max_bin)
        source = self.features.source if self.is_on_disk else None
        if (bins := self.only_bins) is not None:
            self._check_fixed_bins(bins, schema, max_bin)
            if self._reads_as(schema):
                return bins
            if source is None:
                self._check_marker(bins, schema)
        own = source or self.table()
        table = self._conformed(own, schema)
        if isinstance(table, Paged) or isinstance(own, Paged):
            unchanged = self._reads_as(schema)
        else:
            unchanged = table.values is own.values
        if bins is not None and unchanged and schema.categorical == self.schema.categorical:
            return bins
        features = self.features if bins is None and unchanged else Features(table)
        return features.bins(table, schema.categorical, self.targets.row_weights(), max_bin, team)

    def weighed_schema(self) -> Schema:
        """The schema without the levels that only rows of no weight have, as if those rows were dropped."""
        weights, peers = self.targets.row_weights() if self.schema.levels else None, self.targets.peers
        if weights is None or peers.combine(weights.all(), np.logical_and):
            return self.schema
        used = {column: np.zeros(len(known), bool) for column, known in self.schema.levels.items()}
        for rows, page in pages_of(self.table()):
            for column, marks in used.items():
                codes = stored_values(page, column)[weights[rows] > 0]
                marks[codes[~np.isnan(codes)].astype(np.intp)] = True
        levels = {
            column: known[peers.combine(used[column], np.logical_or)]
            for column, known in self.schema.levels.items()
        }
        return replace(self.schema, levels=levels)

    def feature_weights_for(self, schema: Schema) -> Array | None:
        if self.feature_weights is None:
            return None
        return self.feature_weights[list(column_order(self.schema.names, self.schema.columns, schema, True))]

    @staticmethod
    def check_max_bin(fixed: int | None, max_bin: int) -> None:
        if fixed not in (None, max_bin):
            raise HornbeamError(
                f"The QuantileDMatrix has max_bin={fixed}, but training has max_bin={max_bin}."
            )

    def _check_fixed_bins(self, bins: "Bins | BinPages", schema: Schema, max_bin: int) -> None:
        self.check_max_bin(bins.max_bin, max_bin)
        if bins.absent is not None and self.schema.sparse_absent != schema.sparse_absent:
            raise HornbeamError(
                f"The QuantileDMatrix was made with sparse_absent={self.schema.sparse_absent!r}, "
                f"but training has sparse_absent={schema.sparse_absent!r}."
            )
