"""Bringing targets and scores to the first of the workers, for what cannot be added up from parts."""

import numpy as np

from hornbeam.data.targets import Targets, read_targets
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator


class RowGather:
    """The first of the workers gets all rows in the order of their ids, and the others get none."""

    def __init__(self, own: Targets, communicator: Communicator) -> None:
        self._communicator, ids = communicator, own.id_of(np.arange(own.rows))
        self._order = np.argsort(self._joined(ids))
        self.count = len(self._order)
        queries = None
        if own.query_starts is not None and own.query_rows is not None:
            queries = ids[own.query_rows[own.query_starts[:-1]]][own.query_of_row()]
        fields = {
            "label": None if own.labels is None else own.labels.T,
            "weight": own.row_weights(),
            "base_margin": None if own.base_margin is None else own.base_margin.T,
            "qid": queries,
            "label_lower_bound": own.lower_bound,
            "label_upper_bound": own.upper_bound,
        }
        whole = {name: self.rows(values) for name, values in fields.items() if values is not None}
        self.targets = None if self._communicator.rank else read_targets(self.count, **whole)  # type: ignore[arg-type]

    def _joined(self, values: Array) -> Array:
        return np.concatenate(self._communicator.gather(values) or [values[:0]])

    def rows(self, values: Array) -> Array:
        """`values` has this process's rows along its first axis."""
        return self._joined(values)[self._order]
