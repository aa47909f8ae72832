"""Warning of the levels in a set that a model does not know."""

import numpy as np

from hornbeam.boosting.samples import Samples
from hornbeam.data.matching import column_order, stored_values
from hornbeam.data.paged import pages_of
from hornbeam.data.schema import Schema
from hornbeam.data.unseen import UnseenByColumn, add_unseen, count_unseen, report_unseen, unknown_positions


def warn_of_unseen_levels(samples: Samples, schema: Schema, validate_features: bool = True) -> None:
    """Warn once for each column, over all pages and peers. Rows are read only if some level is unknown.

    Rows of no weight are not counted, since training leaves out the levels that only they have.
    """
    own = samples.schema
    if not (own.levels and schema.levels):
        return
    suspects = []
    for column, source in enumerate(column_order(own.names, own.columns, schema, validate_features)):
        if (
            column in schema.levels
            and source in own.levels
            and own.levels[source] is not schema.levels[column]
        ):
            levels = own.levels[source].tolist()
            if unknown := unknown_positions(levels, schema.codes[column], schema.missing):
                suspects.append((schema.label(column), source, levels, unknown))
    if not suspects:
        return
    weights = samples.targets.row_weights()
    found: UnseenByColumn = {}
    for rows, page in pages_of(samples.table()):
        for label, source, levels, unknown in suspects:
            codes = stored_values(page, source)
            if weights is not None:
                codes = codes[weights[rows] > 0]
            found = add_unseen(found, count_unseen(label, codes[~np.isnan(codes)], levels, unknown))
    report_unseen(samples.targets.peers.combine(found, add_unseen))
