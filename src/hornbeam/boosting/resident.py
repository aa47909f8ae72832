"""Sets whose features were given on a GPU, and stay there."""

from typing import Any

import numpy as np

from hornbeam.boosting.samples import Features, Samples, same_weights
from hornbeam.cuda import open_device
from hornbeam.cuda.bins import DeviceBins, copy_bins, make_bins
from hornbeam.cuda.memory import Device
from hornbeam.cuda.tables import Matrix
from hornbeam.data.bins import Bins
from hornbeam.data.floats import read_marker
from hornbeam.data.paged import Paged
from hornbeam.data.schema import Schema, checked_names, checked_types
from hornbeam.data.table import Table
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.runtime import Array
from hornbeam.runtime.once import once
from hornbeam.runtime.team import Team


class ResidentFeatures(Features):
    """Whatever needs `table` gets a copy on the host, which is made once."""

    is_resident = True

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.source, self.binning = matrix, None, None
        self._device_binning: tuple[tuple[Any, ...], Array | None, DeviceBins] | None = None

    @once
    def table(self) -> Table:  # type: ignore[override]
        return self.matrix.on_host()

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.values.dtype

    def device_bins(self, categorical: list[int], weights: Array | None, max_bin: int) -> DeviceBins:
        kept, settings = self._device_binning, (max_bin, categorical)
        if kept is None or kept[0] != settings or not same_weights(kept[1], weights):
            kept = self._device_binning = None  # freed before its successor is made
            kept = self._device_binning = (
                settings,
                weights,
                make_bins(self.matrix, categorical, weights, max_bin),
            )
        return kept[2]

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.table,)


def read_resident(
    data: Any,
    ordinal: int,
    *,
    copy: bool,
    missing: Any,
    feature_types: Any,
    feature_names: Any = None,
    enable_categorical: bool = True,
) -> Samples:
    matrix, marker = Matrix.of(data, open_device(ordinal), copy=copy), read_marker(missing)
    names, types = checked_names(feature_names, matrix.columns), checked_types(feature_types, matrix.columns)
    matrix, schema = matrix.without_marker(marker), Schema(matrix.columns, names, types, missing=marker)
    if schema.categorical and not enable_categorical:
        raise HornbeamError(
            f"{schema.label(schema.categorical[0])} is categorical, but enable_categorical is off."
        )
    matrix.check_codes(schema.categorical, schema)
    return Samples(ResidentFeatures(matrix), schema, Targets(rows=matrix.rows))


def matrix_for(
    samples: Samples, schema: Schema, device: Device, validate_features: bool = True
) -> Matrix | None:
    """The features as a model with `schema` reads them, if they can be had on `device` without the host."""
    features = samples.features
    if not isinstance(features, ResidentFeatures) or features.matrix.values.device is not device:
        return None
    return features.matrix.conformed(samples.schema, schema, validate_features)


def bins_for(samples: Samples, schema: Schema, max_bin: int, device: Device, team: Team) -> DeviceBins:
    features, weights = samples.features, samples.targets.row_weights()
    if (matrix := matrix_for(samples, schema, device)) is not None:
        samples.check_max_bin(features.promised_max_bin, max_bin)
        unchanged = isinstance(features, ResidentFeatures) and matrix is features.matrix
        holder: Any = features if unchanged else ResidentFeatures(matrix)
        return holder.device_bins(schema.categorical, weights, max_bin)
    in_pages = samples.targets.peers.size > 1 or samples.is_on_disk or isinstance(features.table, Paged)
    if in_pages or not isinstance(bins := samples.bins_for(schema, max_bin, team), Bins):
        raise HornbeamError(
            "device='cuda' needs all the rows in one memory, not in pages or with several workers. "
            "Use a QuantileDMatrix, or device='cpu'."
        )
    return copy_bins(bins, device)
