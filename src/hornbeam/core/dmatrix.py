"""DMatrix, and its kinds that keep only bins."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hornbeam.core import archive, fields
from hornbeam.core.arguments import keywords_by_position
from hornbeam.core.categories import Categories
from hornbeam.core.iterators import DataIter, read_batches
from hornbeam.cuda import device_id_of, on_host
from hornbeam.data.pages.paged_table import in_memory, pages_of
from hornbeam.data.readers.containers import read_table, relabel
from hornbeam.data.readers.floats import read_marker
from hornbeam.data.readers.libsvm import read_libsvm
from hornbeam.data.readers.vectors import read_vector
from hornbeam.data.schema import checked_names, checked_types
from hornbeam.data.table import Dense, Table
from hornbeam.data.take import take_rows
from hornbeam.data.targets import Targets
from hornbeam.data.thresholds import to_float32
from hornbeam.errors import HornbeamError
from hornbeam.params import Params, read_params
from hornbeam.runtime import Array
from hornbeam.storage import pickling
from hornbeam.storage.base import BinRequest
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import store_for
from hornbeam.system.interrupts import importing


class DMatrix:
    """A copy of some features, with their labels and weights. It keeps its bins between trainings.

    `data` is an array, a frame, a sparse matrix, or the path of a LIBSVM file or of one from `save_binary`.
    From a `DataIter`, the copy is kept in pages on disk. Reading prints nothing and uses one thread,
    whatever `silent` and `nthread` allow.
    """

    _samples: DMatrixData  # replaced whole by every setter, so nothing derived from it can go stale
    _early_weights: Array | None = None  # too few for the rows, so they wait for queries

    @keywords_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        given = _read(data, missing, feature_names, feature_types, enable_categorical, nthread, copy=True)
        self._fill(
            _detached(given),
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )

    @keywords_by_position
    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Set whatever is not None: all of it, or after an error none."""
        samples = self._samples
        if feature_names is not None or feature_types is not None:
            names = samples.schema.names if feature_names is None else feature_names
            samples = _relabelled(
                samples, names, samples.schema.types if feature_types is None else feature_types
            )
        self._fill(
            samples,
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )

    def _fill(self, samples: DMatrixData, weight: Any, **given: Any) -> None:
        weights = self._early_weights if weight is None else read_vector("weight", on_host(weight))
        no_queries = samples.targets.query_starts is given["group"] is given["qid"] is None
        early = no_queries and weights is not None and 0 < len(weights) < samples.targets.rows
        self._samples = fields.with_fields(samples, weight=[] if early else weights, **given)
        self._early_weights = weights if early else None

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "_samples"}
        return own | {"_hornbeam": pickling.to_state(self._samples)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = state.copy()
        saved = (
            own.pop("_hornbeam") if "_hornbeam" in own else pickling.state_from_version_0(own.pop("_samples"))
        )
        vars(self).update(own)
        self._samples = pickling.from_state(saved)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def get_float_info(self, field: str) -> Array:
        return fields.float_field(data_of(self) if field == "weight" else self._samples, field)

    def get_uint_info(self, field: str) -> Array:
        fields.check_field(field, ("group_ptr",))
        return fields.query_starts(self._samples.targets)

    def set_float_info(self, field: str, data: Any) -> None:
        fields.check_field(field, fields.FLOAT_FIELDS)
        self.set_info(**{field: data})

    def set_float_info_npy2d(self, field: str, data: Any) -> None:
        self.set_float_info(field, data)

    def set_uint_info(self, field: str, data: Any) -> None:
        fields.check_field(field, ("group", "qid"))
        self.set_info(**{field: data})

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """A weight for each row, or for each query."""
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Margins that take the place of the model's intercept."""
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """The number of rows in each query."""
        self.set_info(group=group)

    def get_label(self) -> Array:
        return self.get_float_info("label")

    def get_weight(self) -> Array:
        return self.get_float_info("weight")

    def get_base_margin(self) -> Array:
        return self.get_float_info("base_margin")

    def get_group(self) -> Array:
        return np.diff(self.get_uint_info("group_ptr"))

    def get_data(self) -> Any:
        """A CSR matrix of the stored values that are not missing."""
        return _present_cells(in_memory(self._samples.features.table()))

    def get_quantile_cut(self) -> tuple[Array, Array]:
        """Where each column's cuts start, and the cuts, each column's led by minus infinity."""
        data = self._samples
        if (bins := data.features.last_bins) is None:
            max_bin, weights = data.features.max_bin or Params.max_bin, data.targets.row_weights()
            with data.binning_team(None) as team:
                request = BinRequest(data.schema.categorical, weights, max_bin, team, data.communicator)
                bins = data.features.bins(data.view(data.schema), request)
        cuts = [np.append(-np.inf, bins.thresholds(column)) for column in range(bins.columns)]
        return np.cumsum([0, *map(len, cuts)]).astype(np.uint64), to_float32(np.concatenate(cuts))

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self._samples.schema)

    def num_row(self) -> int:
        return self._samples.targets.rows

    def num_col(self) -> int:
        return self._samples.schema.columns

    def num_nonmissing(self) -> int:
        return sum(
            int(np.count_nonzero(page.values == page.values))
            for _, page in pages_of(self._samples.features.table())
        )

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """The given rows. With `allow_groups`, each stays in its query."""
        if not self._samples.features.keeps_values:
            raise HornbeamError("A QuantileDMatrix cannot be sliced or cross-validated. Use a DMatrix.")
        if self._samples.targets.query_starts is not None and not allow_groups:
            raise HornbeamError(
                "A slice may divide this DMatrix's queries. Pass allow_groups=True to go ahead."
            )
        return dmatrix_from(DMatrixData.of(take_rows(data_of(self).to_dataset(), rindex)))

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that `DMatrix(fname)` reads back."""
        if not self._samples.features.keeps_values:
            raise HornbeamError("A QuantileDMatrix has no values to save. Use a DMatrix.")
        archive.save_archive(data_of(self).to_dataset(), fname)

    @property
    def feature_names(self) -> list[str] | None:
        names = self._samples.schema.names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._samples = _relabelled(self._samples, names, self._samples.schema.types)

    @property
    def feature_types(self) -> list[str] | None:
        types = self._samples.schema.types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._samples = _relabelled(self._samples, self._samples.schema.names, types)


class QuantileDMatrix(DMatrix):
    """Keeps only the bins of its features, for training with `hist` in less memory.

    Given `ref`, it is for evaluation and keeps its values. `max_bin` and `sparse_absent` must be those of
    the training parameters.
    """

    @keywords_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        sparse_absent: str | None = None,
    ) -> None:
        params = read_params({"max_bin": max_bin, "nthread": nthread, "sparse_absent": sparse_absent})
        copy = ref is not None or device_id_of(data) is not None
        fixed = params.max_bin if ref is None else None
        samples = fields.with_fields(
            _read(
                data,
                missing,
                feature_names,
                feature_types,
                enable_categorical,
                nthread,
                copy=copy,
                max_bin=fixed,
            ),
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )
        if ref is not None:
            data_of(ref)
        if samples.features.is_on_device:  # the GPU bins them when training starts
            self._samples = samples
        elif ref is not None or not samples.targets.rows:
            self._samples = samples.with_table(in_memory(samples.features.table()))
        else:
            self._samples = _only_bins(samples, params, on_disk=False)


class ExtMemQuantileDMatrix(DMatrix):
    """Keeps the bins of a `DataIter`'s batches in pages on disk, for training on more than fits in memory.

    Given `ref`, it is for evaluation and its pages hold values. Pages are compressed if they are too many for
    the system to cache, unless `compress` decides. `cache_host_ratio` is for XGBoost's GPU cache.
    """

    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        cache_host_ratio: float | None = None,
        sparse_absent: str | None = None,
        compress: bool | None = None,
    ) -> None:
        params = read_params({"max_bin": max_bin, "nthread": nthread, "sparse_absent": sparse_absent})
        if not isinstance(data, DataIter):
            raise TypeError(f"An ExtMemQuantileDMatrix needs a DataIter, not a {type(data).__name__}.")
        if cache_host_ratio is not None:
            raise HornbeamError("cache_host_ratio must be None: pages are kept on disk, never on a GPU.")
        if ref is not None:
            data_of(ref)
        samples = read_batches(
            data, nthread, compress, missing=missing, enable_categorical=enable_categorical
        )
        keeps_values = ref is not None or not samples.targets.rows
        self._samples = _detached(samples) if keeps_values else _only_bins(samples, params, on_disk=True)


def _detached(samples: DMatrixData) -> DMatrixData:
    return replace(samples, features=samples.features.detached())


def _only_bins(samples: DMatrixData, params: Params, *, on_disk: bool) -> DMatrixData:
    from hornbeam.storage.bins import keep_only_bins  # late: a process that only predicts needs no binning

    return keep_only_bins(samples, params, on_disk=on_disk)


def data_of(data: DMatrix) -> DMatrixData:
    if not isinstance(data, DMatrix):
        raise TypeError(
            f"A Hornbeam DMatrix is needed, not a {type(data).__module__}.{type(data).__name__}. "
            "To predict on arrays and frames, use inplace_predict."
        )
    if data._early_weights is not None:
        raise HornbeamError(
            f"weight has length {len(data._early_weights)}, but the data has {data.num_row()} rows "
            "and no queries."
        )
    return data._samples


def dmatrix_view(
    data: Any, missing: float, feature_types: Any, enable_categorical: bool, **given: Any
) -> DMatrix:
    """A DMatrix that may share the caller's memory, and so must not outlive the call that it serves."""
    samples = _read(data, missing, None, feature_types, enable_categorical, None, copy=False)
    return dmatrix_from(fields.with_fields(samples, **given))


def dmatrix_from(samples: DMatrixData) -> DMatrix:
    """A DMatrix of this very data: the inverse of `data_of`."""
    matrix = DMatrix.__new__(DMatrix)
    matrix._samples = samples
    return matrix


def _read(
    data: Any,
    missing: Any,
    names: Any,
    types: Any,
    enable_categorical: bool,
    nthread: int | None,
    *,
    copy: bool,
    max_bin: int | None = None,
) -> DMatrixData:
    """The features, with no targets unless they come from a file. `max_bin` is for those on a GPU."""
    options = {
        "missing": missing,
        "feature_names": names,
        "feature_types": None if isinstance(types, Categories) else types,
        "enable_categorical": enable_categorical,
    }
    if isinstance(data, DataIter):
        return read_batches(data, nthread, **options)
    if (device_id := device_id_of(data)) is not None:
        from hornbeam.storage.device import read_on_device

        return read_on_device(data, device_id, copy=copy, max_bin=max_bin, **options)
    if not isinstance(data, str | os.PathLike):
        table, schema = read_table(data, copy=copy, **options)
        return DMatrixData(store_for(table), schema, Targets(rows=table.rows))
    path = os.path.expanduser(data)
    if not archive.is_archive(path):
        return DMatrixData.of(read_libsvm(path, **options))
    if not np.isnan(read_marker(missing)):
        raise HornbeamError("A file from save_binary has its missing values marked already.")
    samples = DMatrixData.of(archive.load_archive(path))
    schema = samples.schema
    return _relabelled(
        samples, schema.names if names is None else names, options["feature_types"] or schema.types
    )


def _relabelled(samples: DMatrixData, names: Any, types: Any) -> DMatrixData:
    old = samples.schema
    if samples.features.keeps_values:
        schemas = [relabel(page, old, names, types) for _, page in pages_of(samples.features.table())]
        return replace(samples, schema=schemas[0])
    schema = replace(old, names=checked_names(names, old.columns), types=checked_types(types, old.columns))
    if schema.categorical != old.categorical:
        raise HornbeamError("A QuantileDMatrix is binned as it is made, so give it feature_types then.")
    return replace(samples, schema=schema)


def _present_cells(table: Table) -> Any:
    with importing():
        from scipy.sparse import csr_matrix

    shape = table.rows, table.columns
    if isinstance(table, Dense):
        present = ~np.isnan(table.matrix)
        starts = np.append(0, present.sum(axis=1).cumsum())
        return csr_matrix((table.matrix[present], present.nonzero()[1], starts), shape=shape)
    present = ~np.isnan(table.values)
    starts = np.append(0, present.cumsum())[table.row_starts]
    return csr_matrix((table.values[present], table.column_of[present], starts), shape=shape)
