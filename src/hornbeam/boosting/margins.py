"""The margins of one set of rows, kept up with a growing model."""

from collections.abc import Sequence

import numpy as np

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

    @once
    def _table(self) -> Table | Paged:
        # Made late: a new model's training set never needs one, since the grower adds its own leaves.
        return self._samples.table_for(self._model.schema)

    @once
    def _adder(self) -> TreeAdder:
        assert not isinstance(self._table, Paged)
        return TreeAdder(self._table, self.values, self._team)

    def _add(self, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        if not isinstance(self._table, Paged):
            self._adder.add(trees, scales)
            return
        for rows, page in pages_of(self._samples.table_to_score(self._model)):
            margins = np.ascontiguousarray(self.values[:, rows])
            TreeAdder(page, margins, self._team).add(trees, scales)
            self.values[:, rows] = margins

    def _restart(self) -> None:
        self.values[...] = self._start

    def read(self) -> Array:
        return self.values

    def catch_up(self, forest: Forest) -> Array:
        self.advance(forest)
        return self.read()

    def advance(self, forest: Forest) -> None:
        edition, self._edition = self._edition, None
        if edition is not forest.edition:
            self._restart()
            self._added = 0
        if self._added < len(forest.trees):
            self._add(forest.trees[self._added :], forest.scales[self._added :])
        self.now_hold(forest)

    def leave_out(self, forest: Forest, dropped: Sequence[int]) -> None:
        """Hold the margins without some trees. Subtracting them would make the bits depend on history."""
        self._edition = None
        self._restart()
        kept = sorted(set(range(len(forest.trees))).difference(dropped))
        self._add([forest.trees[each] for each in kept], [forest.scales[each] for each in kept])

    def now_hold(self, forest: Forest) -> None:
        """Note that the values include all of `forest`."""
        self._added, self._edition = len(forest.trees), forest.edition


def running_margins(model: Model, samples: Samples, team: Team) -> RunningMargins:
    if model.params.device == "cpu":
        return RunningMargins(model, samples, team)
    from hornbeam.boosting.on_device import DeviceMargins

    return DeviceMargins(model, samples, team)
