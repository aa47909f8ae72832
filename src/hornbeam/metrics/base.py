"""What the training loop asks of a metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.data.gather import RowGather
from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.model.objective_facts import facts_of
from hornbeam.objectives.labels import ANY, Domain, checked_labels, row_weights
from hornbeam.objectives.rows import RowMeans
from hornbeam.params import Params
from hornbeam.runtime import Array, Record
from hornbeam.runtime.communicator import LOCAL, Communicator
from hornbeam.runtime.team import Team

Measure = Callable[[], float]


@dataclass(frozen=True)
class Request:
    """Which metric is wanted, and of what."""

    name: str
    argument: float | None  # the number after the @
    params: Params
    targets: Targets
    outputs: int
    team: Team
    communicator: Communicator

    @property
    def weights(self) -> Array | None:
        return row_weights(self.targets)

    @property
    def has_classes(self) -> bool:
        """Whether there is an output for each class of one label."""
        return self.outputs > 1 and self.params.num_class == self.outputs

    def labels(self, domain: Domain = ANY) -> Array:
        """The labels as (outputs, rows), or as (1, rows) for several quantiles or expectiles."""
        labels = checked_labels(self.targets, self.name)
        facts = facts_of(self.params.objective)
        shared = len(labels) == 1 and facts.task == "regression" and facts.outputs_from is not None
        if len(labels) != self.outputs and not shared:
            hint = " For several classes use mlogloss, merror or auc." if self.has_classes else ""
            raise HornbeamError(
                f"{self.name} needs a column of labels for each output, but the model has {self.outputs} "
                f"outputs and the data has {len(labels)}.{hint}"
            )
        domain.check(labels, self.name, self.targets)
        return labels

    def row_means(self, term: Any, source: Record, outputs: int = 1) -> RowMeans:
        shape = outputs, self.targets.rows
        return RowMeans(term, source, shape, self.weights, self.team, self.communicator)

    def need_one_output(self) -> None:
        if self.outputs != 1:
            raise HornbeamError(f"{self.name} needs a model with one output, but this has {self.outputs}.")


class Metric(ABC):
    """A score of margins against one set of targets. Making one checks the labels."""

    maximised = False
    takes_argument = False
    orders_rows = False

    def __init__(self, request: Request) -> None:
        self.name, self.request = request.name, request
        self._margins: Array | None = None

    @classmethod
    def needs_all_rows(cls, targets: Targets) -> bool:
        """Whether workers cannot just score their own rows and add up."""
        return cls.orders_rows

    def __call__(self, margins: Array) -> float:
        """The score of margins (outputs, rows). It is quickest when given the same array every round."""
        if margins is not self._margins:
            if margins.shape != (shape := (self.request.outputs, self.request.targets.rows)):
                raise HornbeamError(f"{self.name} needs margins of shape {shape}, but got {margins.shape}.")
            self._margins = np.ascontiguousarray(margins, np.float64)
            self._measure = self.bind(self._margins)
        return self._measure()

    @abstractmethod
    def bind(self, margins: Array) -> Measure:
        """A call that scores whatever `margins` then holds."""


class Gathered(Metric):
    """A metric that needs all the rows in one order. The first of the workers measures for all."""

    def __init__(self, request: Request, kind: type[Metric]) -> None:
        super().__init__(request)
        self._gathering = RowGather(request.targets, request.communicator)
        whole = self._gathering.targets
        self._metric = None if whole is None else kind(replace(request, targets=whole, communicator=LOCAL))

    def bind(self, margins: Array) -> Measure:
        whole = np.empty((len(margins), self._gathering.count))
        measure = (lambda: None) if self._metric is None else self._metric.bind(whole)

        def gather_and_measure() -> float:
            whole[:] = self._gathering.rows(margins.T).T
            return float(self.request.communicator.broadcast(measure()))

        return gather_and_measure
