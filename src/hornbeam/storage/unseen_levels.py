"""Warning of the levels in a set that a model does not know."""

import numpy as np

from hornbeam.data.pages.paged_table import pages_of
from hornbeam.data.readers.conform import column_order, stored_values
from hornbeam.data.readers.unseen_levels import (
    UnseenByColumn,
    add_unseen,
    count_unseen,
    report_unseen,
    unknown_positions,
)
from hornbeam.data.schema import Schema
from hornbeam.storage.data import DMatrixData


def warn_of_unseen_levels(data: DMatrixData, schema: Schema, validate_features: bool = True) -> None:
    """Warn once for each column, over all pages and workers. Rows are read only if some level is unknown.

    Rows of no weight are not counted, since training leaves out the levels that only they have.
    """
    own = data.schema
    if not (own.levels and schema.levels):
        return
    suspects = []
    for column, source in enumerate(column_order(own.names, own.columns, schema, validate_features)):
        known, given = schema.levels.get(column), own.levels.get(source)
        if known is not None and given is not None and given is not known:
            levels = given.tolist()
            if unknown := unknown_positions(levels, schema.codes[column], schema.missing):
                suspects.append((schema.label(column), source, levels, unknown))
    if not suspects:
        return
    weights = data.targets.row_weights()
    found: UnseenByColumn = {}
    for rows, page in pages_of(data.features.table()):
        for label, source, levels, unknown in suspects:
            codes = stored_values(page, source)
            if weights is not None:
                codes = codes[weights[rows] > 0]
            found = add_unseen(found, count_unseen(label, codes[~np.isnan(codes)], levels, unknown))
    report_unseen(data.communicator.allreduce(found, add_unseen))
