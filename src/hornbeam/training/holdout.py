"""Setting rows aside for validation: whole queries, or rows that are spread evenly over the labels."""

import numpy as np

from hornbeam.core import DMatrix
from hornbeam.core.dmatrix import data_of, dmatrix_from
from hornbeam.data.dataset import Dataset
from hornbeam.data.pages.paged_table import join, pages_of
from hornbeam.data.take import take_table, take_targets
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.model.objective_facts import facts_of
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.storage.data import DMatrixData

FOLDS = 5
MAX_HELD_OUT = 50_000  # more rows would tell little more
NEVER = -1


def deal(targets: Targets, params: Params, hands: int) -> Array:
    """Each row's hand, from 0. It is NEVER for a row of no weight, and for the only row of its class."""
    # The legacy generator's stream is frozen, so a seed means the same under any NumPy.
    random = np.random.RandomState(params.seed % 2**32)
    weights = targets.row_weights()
    rows = np.arange(targets.rows) if weights is None else np.flatnonzero(weights)
    dealt = np.full(targets.rows, NEVER)
    if targets.query_starts is not None:
        queries, query_of_row = np.unique(targets.query_of_row()[rows], return_inverse=True)
        dealt[rows] = random.permutation(len(queries))[query_of_row] % hands
        return dealt
    rows = random.permutation(rows)
    if targets.labels is not None:
        rows = rows[np.lexsort(targets.labels[:, rows])]
        if params.num_class > 1 or (facts_of(params.objective).task == "binary" and len(targets.labels) == 1):
            _, counts = np.unique(targets.labels[0, rows], return_counts=True)
            rows = rows[np.repeat(counts > 1, counts)]
    dealt[rows] = (np.arange(len(rows)) + hands // 2) % hands  # the first hand gets neither extreme
    return dealt


def sampled_folds(targets: Targets, params: Params, most_rows: int) -> list[tuple[Array, Array]]:
    """The training and held-out rows of each fold of a sample. Too few rows or queries give no folds."""
    units = targets.rows if targets.query_starts is None else len(targets.query_starts) - 1
    stride = max(1, min(-(-targets.rows // most_rows), units // FOLDS))
    dealt = deal(targets, params, FOLDS * stride)
    sampled = dealt % stride == 0
    hands = np.unique(dealt[sampled & (dealt != NEVER)])
    folds = [(np.flatnonzero(sampled & (dealt != hand)), np.flatnonzero(dealt == hand)) for hand in hands]
    return folds if len(folds) > 1 else []


def take(data: DMatrix, rows: Array) -> DMatrix:
    """The rows at ascending positions, in memory. Pages are read one at a time."""
    samples = data_of(data).truest()
    parts = [
        take_table(page, rows[slice(*np.searchsorted(rows, (span.start, span.stop)))] - span.start)
        for span, page in pages_of(samples.features.table())
    ]
    targets = take_targets(samples.targets, rows)
    return dmatrix_from(
        DMatrixData.of(Dataset(join(parts), samples.schema, targets, samples.feature_weights))
    )


def hold_out(data: DMatrix, params: Params) -> tuple[DMatrix, DMatrix]:
    """A set to train on, and a fifth of the rows to validate on, or fewer where they are many."""
    targets = data_of(data).targets
    dealt = deal(targets, params, max(FOLDS, targets.rows // MAX_HELD_OUT))
    hands = np.unique(dealt[dealt != NEVER])
    if len(hands) < 2:
        raise HornbeamError(
            "Early stopping cannot hold out validation data, because there are too few "
            f"{'rows' if targets.query_starts is None else 'queries'}. Give an eval_set."
        )
    return take(data, np.flatnonzero(dealt != hands[0])), take(data, np.flatnonzero(dealt == hands[0]))
