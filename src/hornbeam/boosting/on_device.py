"""Margins and training sessions that stay on a GPU between rounds."""

from collections.abc import Callable, Sequence

import numpy as np

from hornbeam.boosting import resident
from hornbeam.boosting.margins import RunningMargins
from hornbeam.boosting.samples import Samples
from hornbeam.boosting.session import Session
from hornbeam.cuda import device_named
from hornbeam.cuda.grower import DeviceGrower
from hornbeam.cuda.losses import device_form
from hornbeam.cuda.memory import Twins
from hornbeam.cuda.predict import DeviceTreeAdder
from hornbeam.cuda.tables import Matrix
from hornbeam.data.gradients import Gradients
from hornbeam.data.paged import Paged, pages_of
from hornbeam.model.forest import Tree
from hornbeam.model.model import Model
from hornbeam.objectives import Objective
from hornbeam.runtime import Array
from hornbeam.runtime.once import once
from hornbeam.runtime.team import Team
from hornbeam.tree.grower import Grower


class DeviceMargins(RunningMargins):
    """The true margins are `on_device`. `values` holds them only after `read`."""

    def __init__(self, model: Model, samples: Samples, team: Team) -> None:
        super().__init__(model, samples, team)
        self.on_device = device_named(model.params.device).empty(self.values.shape, np.float64)
        self._device_adder: DeviceTreeAdder | None = None

    def _restart(self, start: Array) -> None:
        with (device := self.on_device.device).in_use():
            self.on_device.view()[...] = device.put(start).view()

    @once
    def _resident_table(self) -> Matrix | None:
        return resident.matrix_for(self._samples, self._model.schema, self.on_device.device)

    def _add(self, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        table = self._resident_table or self._table_for(trees)
        if not isinstance(table, Paged):
            self._device_adder = self._device_adder or DeviceTreeAdder(table, self.on_device)
            self._device_adder.add(trees, scales)
            return
        values = self.read()
        for rows, page in pages_of(table):
            margins = self.on_device.device.put(values[:, rows])
            DeviceTreeAdder(page, margins).add(trees, scales)
            values[:, rows] = margins.fetch()
        self.on_device.send(values)

    def least(self, weights: Array | None) -> float:
        if weights is not None and not weights.all():
            return super().least(weights)
        with self.on_device.device.in_use():
            return float(self.on_device.view().min())

    def read(self) -> Array:
        return self.on_device.fetch(self.values)


class DeviceSession(Session):
    _margins: DeviceMargins
    _filled_on_host = True

    @once
    def _twins(self) -> Twins:
        twins = Twins(self._margins.on_device.device)
        twins[self._margins.values] = self._margins.on_device
        twins.reserve(self._gradients.grad, self._gradients.hess)
        return twins

    def _bind(self, objective: Objective) -> Callable[[int], None]:
        fill = device_form(objective, self._gradients, self._twins)
        self._filled_on_host = fill is None
        if fill is not None:
            return lambda round_number: fill()
        fill_on_host, margins = super()._bind(objective), self._margins

        def read_and_fill(round_number: int) -> None:
            margins.read()
            fill_on_host(round_number)

        return read_and_fill

    def _make_grower(self, gradients: Gradients) -> Grower:
        params, twins = self._params, self._twins
        bins = resident.bins_for(self._samples, self._model.schema, params.max_bin, twins.device, self._team)
        return DeviceGrower(
            bins, params, gradients, twins, filled_on_host=self._filled_on_host, **self._grower_settings()
        )
