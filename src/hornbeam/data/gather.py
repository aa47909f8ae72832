"""Bringing targets and scores to the first of the workers, for what cannot be added up from parts."""

from typing import Any

import numpy as np

from hornbeam.data.targets import Targets, read_targets
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator


class RowGather:
    """A gather of rows: the first worker gets them all in the order of their ids, and the others none."""

    def __init__(self, own: Targets, communicator: Communicator) -> None:
        self._communicator = communicator
        ids = own.id_of(np.arange(own.rows))
        self._order = np.argsort(self._joined(ids))
        self.count = len(self._order)
        fields = own.as_given()
        if own.query_starts is not None:  # a query is known among all workers by the id of its first row
            fields["qid"] = ids[own.first_rows()][fields["qid"]]
        whole: dict[str, Any] = {
            name: self.rows(values) for name, values in fields.items() if values is not None
        }
        self.targets = None if self._communicator.rank else read_targets(self.count, **whole)

    def _joined(self, values: Array) -> Array:
        return np.concatenate(self._communicator.gather(values) or [values[:0]])

    def rows(self, values: Array) -> Array:
        """The gathered `values`, which have this worker's rows along their first axis."""
        return self._joined(values)[self._order]
