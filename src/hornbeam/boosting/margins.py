"""The margins of one set of rows, kept up with a growing model."""

from collections.abc import Sequence

import numpy as np

from hornbeam.boosting.dropout import has_dropout
from hornbeam.boosting.samples import Samples
from hornbeam.data.paged import Paged, pages_of
from hornbeam.data.table import Table
from hornbeam.errors import HornbeamError
from hornbeam.model.forest import Forest, Tree
from hornbeam.model.model import Model
from hornbeam.model.predict import TreeAdder
from hornbeam.runtime import Array, aligned
from hornbeam.runtime.once import once
from hornbeam.runtime.team import Team


class RunningMargins:
    """Trees are always added in order, so the bits are those of a fresh prediction."""

    def __init__(self, model: Model, samples: Samples, team: Team) -> None:
        self.values = aligned((model.outputs, samples.targets.rows), np.float64)
        base_margin = samples.targets.base_margin
        if base_margin is not None and len(base_margin) != model.outputs:
            raise HornbeamError(
                f"base_margin has {len(base_margin)} columns, but the model has {model.outputs} outputs."
            )
        self._start = model.intercept[:, None] if base_margin is None else base_margin
        self._model, self._samples, self._team = model, samples, team
        self._edition: object = None
        self._added = 0
        self._adder: TreeAdder | None = None

    # Tables are made late: a new model's training set needs none, since the grower adds its own leaves.
    @once
    def _true_table(self) -> Table | Paged:
        return self._samples.truest_table(self._model.schema)

    @once
    def _decoded_bins(self) -> Table | Paged:
        if has_dropout(self._model.params):  # which reads the table in every round
            return self._samples.table_for(self._model.schema)
        return self._samples.decoded_pages(self._model.schema)

    def _table_for(self, trees: Sequence[Tree]) -> Table | Paged:
        """A table that gives these trees' true leaves. If it is not in pages, it is always the same one."""
        if self._samples.scores_from_bins(self._model.schema, trees):
            return self._decoded_bins
        return self._true_table

    def _add(self, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        table = self._table_for(trees)
        if not isinstance(table, Paged):
            self._adder = self._adder or TreeAdder(table, self.values, self._team)
            self._adder.add(trees, scales)
            return
        for rows, page in pages_of(table):
            margins = np.ascontiguousarray(self.values[:, rows])
            TreeAdder(page, margins, self._team).add(trees, scales)
            self.values[:, rows] = margins

    def _restart(self, start: Array) -> None:
        self.values[...] = start

    def start_shifted(self, shift: Array) -> None:
        """Hold the margins before any tree, plus a constant for each output."""
        self._edition = None
        self._restart(self._start + shift[:, None])

    def read(self) -> Array:
        return self.values

    def least(self, weights: Array | None) -> float:
        """The least margin of the rows that have weight."""
        return float(self.read().min(initial=np.inf, where=True if weights is None else weights > 0))

    def catch_up(self, forest: Forest) -> Array:
        self.advance(forest)
        return self.read()

    def advance(self, forest: Forest) -> None:
        edition, self._edition = self._edition, None
        if edition is not forest.edition:
            self._restart(self._start)
            self._added = 0
        if self._added < len(forest.trees):
            self._add(forest.trees[self._added :], forest.scales[self._added :])
        self.now_hold(forest)

    def leave_out(self, forest: Forest, dropped: Sequence[int]) -> None:
        """Hold the margins without some trees. Subtracting them would make the bits depend on history."""
        self._edition = None
        self._restart(self._start)
        kept = sorted(set(range(len(forest.trees))).difference(dropped))
        self._add([forest.trees[each] for each in kept], [forest.scales[each] for each in kept])

    def forget(self) -> None:
        """Note that the values are no longer those of any forest."""
        self._edition = None

    def now_hold(self, forest: Forest) -> None:
        """Note that the values include all of `forest`."""
        self._added, self._edition = len(forest.trees), forest.edition


def running_margins(model: Model, samples: Samples, team: Team) -> RunningMargins:
    if model.params.device == "cpu":
        return RunningMargins(model, samples, team)
    from hornbeam.boosting.on_device import DeviceMargins

    return DeviceMargins(model, samples, team)
