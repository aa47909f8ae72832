"""Margins that stay on a GPU between rounds, with their gradients."""

from collections.abc import Callable, Sequence

import numpy as np

from hornbeam.boosting.backends import hist_request
from hornbeam.boosting.margins import RunningMargins
from hornbeam.cuda import device_named
from hornbeam.cuda.backend import HistOnDevice
from hornbeam.cuda.losses import device_form
from hornbeam.cuda.memory import DeviceMirrors
from hornbeam.cuda.predict import DeviceTreeAdder
from hornbeam.cuda.tables import Matrix
from hornbeam.data.gradients import Gradients
from hornbeam.data.table import Table
from hornbeam.model.forest import Tree
from hornbeam.model.model import Model
from hornbeam.objectives import Loss
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.team import Team
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.device import bins_on_device
from hornbeam.system.once import once


class DeviceMargins(RunningMargins):
    """A set's margins on a device. `values` holds them only after `read`."""

    def __init__(self, model: Model, data: DMatrixData, team: Team) -> None:
        super().__init__(model, data, team)
        self._features, self._device = data.features, device_named(model.params.device)
        self._on_device = self._device.empty(self.values.shape, np.float64)
        self._device_adder: DeviceTreeAdder | None = None
        self._mirrors = DeviceMirrors(self._device)
        self._mirrors[self.values] = self._on_device

    def read(self) -> Array:
        return self._on_device.fetch(self.values)

    def least(self, weights: Array | None) -> float:
        if weights is not None and not weights.all():
            return super().least(weights)
        with self._device.in_use():
            return float(self._on_device.view().min())

    def _restart(self, start: Array) -> None:
        with self._device.in_use():
            self._on_device.view()[...] = self._device.put(start).view()

    @once
    def _matrix(self) -> Matrix | None:
        return self._features.on_device(self._view, self._device)

    def _add(self, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        if self._matrix is None:
            super()._add(trees, scales)
        else:
            self._add_to_all(self._matrix, trees, scales)

    def _add_to_all(self, table: Table | Matrix, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        self._device_adder = self._device_adder or DeviceTreeAdder(table, self._on_device)
        self._device_adder.add(trees, scales)

    def _add_to_page(self, rows: slice, page: Table, trees: Sequence[Tree], scales: Sequence[float]) -> None:
        with self._device.in_use():
            whole = self._on_device.view()
            part = self._device.wrap(whole[:, rows].copy())
            DeviceTreeAdder(page, part).add(trees, scales)
            whole[:, rows] = part.view()

    def bind_objective(self, objective: Loss, gradients: Gradients) -> Callable[[int], None]:
        self._mirrors.reserve(gradients.grad, gradients.hess)
        if (fill := device_form(objective, gradients, self._mirrors.copy())) is not None:
            return lambda round_number: fill()
        fill_on_host = super().bind_objective(objective, gradients)

        def fill_and_publish(round_number: int) -> None:
            self.read()
            fill_on_host(round_number)
            self.publish(gradients)

        return fill_and_publish

    def publish(self, gradients: Gradients) -> None:
        self._mirrors.reserve(gradients.grad, gradients.hess)
        self._mirrors.send(gradients.grad, gradients.hess)

    def backend(self, data: DMatrixData, params: Params, weights: Array | None) -> HistOnDevice:
        request = hist_request(data, self._model.schema, params, self._team)
        bins = bins_on_device(data.features, data.view(self._model.schema), request, self._device)
        return HistOnDevice(bins, self._mirrors)
