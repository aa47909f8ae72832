"""What the training loop asks of a metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.errors import HornbeamError
from hornbeam.objectives.labels import ANY, Domain, checked_labels, row_weights
from hornbeam.params import Params
from hornbeam.runtime import Array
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
        shared = len(labels) == 1 and self.params.objective in ("reg:quantileerror", "reg:expectileerror")
        if len(labels) != self.outputs and not shared:
            hint = " For several classes use mlogloss, merror or auc." if self.has_classes else ""
            raise HornbeamError(
                f"{self.name} needs a column of labels for each output, but the model has {self.outputs} "
                f"outputs and the data has {len(labels)}.{hint}"
            )
        domain.check(labels, self.name)
        return labels

    def need_one_output(self) -> None:
        if self.outputs != 1:
            raise HornbeamError(f"{self.name} needs a model with one output, but this has {self.outputs}.")


class Metric(ABC):
    """A score of margins against one set of targets. Making one checks the labels."""

    maximised = False
    takes_argument = False

    def __init__(self, request: Request) -> None:
        self.name, self.request = request.name, request
        self._margins: Array | None = None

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
