"""Reading a DMatrix's features from whatever it is given, and naming them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.core import archive
from hornbeam.core.iterators import DataIter, read_batches
from hornbeam.cuda import device_id_of
from hornbeam.data.pages.paged_table import pages_of
from hornbeam.data.readers.containers import read_table, relabel
from hornbeam.data.readers.libsvm import read_libsvm
from hornbeam.data.readers.numbers import read_marker
from hornbeam.data.schema import checked_names, checked_types
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import store_for
from hornbeam.typing import PathLike, TableLike


def read_source(
    source: TableLike | DataIter | PathLike,
    options: dict[str, Any],
    *,
    copy: bool,
    nthread: int | None = None,
    max_bin: int | None = None,
) -> DMatrixData:
    """The features, with no targets unless an iterator or a file has them.

    `options` are from `table_options`, and `max_bin` is for features on a GPU.
    """
    if isinstance(source, DataIter):
        return read_batches(source, nthread, **options)
    if (device_id := device_id_of(source)) is not None:
        from hornbeam.storage.device import read_on_device

        return read_on_device(source, device_id, copy=copy, max_bin=max_bin, **options)
    if not isinstance(source, str | os.PathLike):
        table, schema = read_table(source, copy=copy, **options)
        return DMatrixData(store_for(table), schema, Targets(rows=table.rows))
    path = os.path.expanduser(source)
    if not archive.is_archive(path):
        return DMatrixData.of(read_libsvm(path, **options))
    if not np.isnan(read_marker(options["missing"])):
        raise HornbeamError("A file from save_binary has its missing values marked already.")
    data = DMatrixData.of(archive.load_archive(path))
    names = data.schema.names if options["feature_names"] is None else options["feature_names"]
    return relabelled(data, names, options["feature_types"] or data.schema.types)


def detached(data: DMatrixData) -> DMatrixData:
    """The same data, which no longer reads from the iterator that it came from."""
    return replace(data, features=data.features.detached())


def relabelled(data: DMatrixData, names: Sequence[str] | None, types: Sequence[str] | None) -> DMatrixData:
    """The same data with other feature names and types."""
    old = data.schema
    if data.features.keeps_values:
        schemas = [relabel(page, old, names, types) for _, page in pages_of(data.features.table())]
        return replace(data, schema=schemas[0])
    schema = replace(old, names=checked_names(names, old.columns), types=checked_types(types, old.columns))
    if schema.categorical != old.categorical:
        raise HornbeamError("A QuantileDMatrix is binned as it is made, so give it feature_types then.")
    return replace(data, schema=schema)
