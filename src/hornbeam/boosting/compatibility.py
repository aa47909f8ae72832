"""What `xgboost_compatible=True` does to a model and to its training set.

The parameter also implies `sparse_absent="missing"`, and the learner rounds the intercept.
"""

import math
from dataclasses import replace

import numpy as np

from hornbeam.data.pages.paged_table import map_pages
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.data.thresholds import is_ordinary
from hornbeam.errors import HornbeamError
from hornbeam.model.files import obstacles, writing
from hornbeam.model.model import Model
from hornbeam.params import Params
from hornbeam.storage.data import DMatrixData


def without_marker(schema: Schema) -> Schema:
    """The schema of a model that, like XGBoost's, leaves it to each set to name its missing marker."""
    if obstacle := obstacles.marker_as_code(schema):
        raise HornbeamError(f"xgboost_compatible=True cannot be met: {obstacle}")
    return replace(schema, missing=math.nan)


def check_trees(model: Model) -> None:
    """Refuse to turn the parameter on for trees that were grown to mean more than XGBoost's can."""
    obstacle = writing.rounding_obstacle(model) or obstacles.absent_cells(model)
    if obstacle is not None:
        raise HornbeamError(
            f"xgboost_compatible=True comes too late for this model: {obstacle.cause}. "
            "Give it from the first round."
        )


def as_xgboost_reads(data: DMatrixData, params: Params) -> DMatrixData:
    """The set with its features rounded to float32, so that every threshold between them is ordinary."""
    if params.tree_method == "hist":
        data.features.check_max_bin(params.max_bin)
    else:
        data = data.with_values(params.tree_method)
    features = data.features
    if features.is_float32:
        return data
    if not features.keeps_values and (bins := features.last_bins) is not None:
        reads_absent_alike = bins.absent is None or data.schema.sparse_absent == "missing"
        if reads_absent_alike and is_ordinary(bins.cuts.edges).all():
            return data
    # A bin stands for its least value, so rounding merges just the bins that float32 cannot tell apart.
    return data.with_table(map_pages(features.table(), _rounded_page))


def _rounded_page(table: Table) -> Table:
    with np.errstate(over="ignore"):
        return replace(table, values=table.values.astype(np.float32, copy=False))
