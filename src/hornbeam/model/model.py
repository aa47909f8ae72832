"""Everything that a model file holds."""

from dataclasses import dataclass, field

from hornbeam.data.schema import Schema
from hornbeam.model.forest import Forest
from hornbeam.params import Params
from hornbeam.runtime import Array


@dataclass
class Model:
    schema: Schema
    params: Params
    intercept: Array  # (outputs,) float64 margins
    forest: Forest = field(default_factory=Forest)
    attributes: dict[str, str] = field(default_factory=dict)
    classes: Array | None = None  # a classifier's labels
    objective_state: dict[str, Array] = field(default_factory=dict)  # what a loss learns, such as position bias

    @property
    def outputs(self) -> int:
        return len(self.intercept)
