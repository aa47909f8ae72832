"""The growth loop of `tree/`, with the steps that touch rows and histograms moved to a device."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from hornbeam.cuda.bins import DeviceBins
from hornbeam.cuda.leaves import finishing_on_device
from hornbeam.cuda.memory import Twins
from hornbeam.cuda.partition import DeviceRows
from hornbeam.cuda.search import DeviceSearch
from hornbeam.cuda.shards import rounding_on_device, sampling_on_device
from hornbeam.data.gradients import Gradients
from hornbeam.errors import HornbeamError
from hornbeam.model.forest import Tree
from hornbeam.params import Params
from hornbeam.runtime import Kernel
from hornbeam.runtime.peers import Company
from hornbeam.runtime.team import Team
from hornbeam.tree.candidates import Candidates
from hornbeam.tree.features import FeatureStep
from hornbeam.tree.grow import Growth
from hornbeam.tree.grower import Grower
from hornbeam.tree.leaves import Grown
from hornbeam.tree.nodes import Nodes
from hornbeam.tree.quantize import QuantizeArgs
from hornbeam.tree.workspace import Blueprint, Steps


@dataclass(frozen=True, kw_only=True)
class DeviceBlueprint(Blueprint):
    twins: Twins

    @property
    def rows_are_elsewhere(self) -> bool:
        return True

    def workspace(self, grown: Grown, company: Company, workspaces: int) -> Kernel:
        grow, moving = super().workspace(grown, company, workspaces), (self.twins, company.relay)
        growth = grow.record
        assert isinstance(growth, Growth)
        return grow.replacing(
            sample_rows=growth.sample_rows and sampling_on_device(growth.sample_rows, *moving),
            quantize=rounding_on_device(growth.quantize, *moving),
        )

    def _histogram_steps(
        self,
        bins: Any,
        nodes: Nodes,
        rounding: QuantizeArgs,
        features: FeatureStep,
        finish: Kernel,
        company: Company,
        workspaces: int,
    ) -> Steps:
        twins, words, step = self.twins, rounding.out, company.relay.step
        twins[words.values] = twins.device.empty((len(words.planes), len(nodes.leaf_of)), np.int64)
        rows = DeviceRows(bins, nodes, rounding.weights, self.batch, twins)
        winners = Candidates.empty(nodes, self.batch, 1, features.allowed)
        search = DeviceSearch(
            bins,
            self.rules,
            self.params,
            nodes,
            winners,
            words=words,
            order=rows.order,
            max_depth=self.max_depth,
            twins=twins,
        )
        finish = finishing_on_device(finish, rows.label_rows, twins, company.relay)
        return Steps(winners, step(rows.plant), step(rows.partition), step(search.search), finish)


class DeviceGrower(Grower):
    """Reads and changes the twins of the gradients. If the host fills those, it sends them first."""

    def __init__(
        self,
        bins: DeviceBins,
        params: Params,
        gradients: Gradients,
        twins: Twins,
        *,
        filled_on_host: bool,
        **settings: Any,
    ) -> None:
        self._twins, self._filled_on_host = twins, filled_on_host
        twins.reserve(gradients.grad, gradients.hess)
        super().__init__(bins, params, gradients, Company(Team(1)), **settings)  # type: ignore[arg-type]

    def _prepare(self, table: Any, categorical: list[int]) -> Any:
        return table

    def _equip(self, blueprint: Blueprint) -> None:
        parts = {field.name: getattr(blueprint, field.name) for field in fields(Blueprint)}
        super()._equip(DeviceBlueprint(**parts, twins=self._twins.copy()))
        self._together = partial(self._company.relay.run, self._together)

    def grow(self, round: int, learning_rate: float) -> list[Tree]:
        if self._filled_on_host:
            self._twins.send(self._gradients.grad, self._gradients.hess)
        return super().grow(round, learning_rate)

    def _not_finite(self, round: int) -> HornbeamError:
        self._twins.fetch(self._gradients.grad, self._gradients.hess)
        return super()._not_finite(round)
