"""Losses for two classes."""

from typing import Any

import numpy as np

from hornbeam.objectives.labels import BINARY, UNIT_INTERVAL
from hornbeam.objectives.pointwise import MIN_HESSIAN, Pointwise
from hornbeam.objectives.rows import narrow
from hornbeam.runtime import Array, compiled, select
from hornbeam.runtime.elementary import exp32
from hornbeam.runtime.team import Team

MIN_FLOAT32 = 2.0**-126


class Logistic(Pointwise):
    """Cross-entropy, with the log odds as the margin."""

    domain = UNIT_INTERVAL
    scales_positives = True
    fits_shift = True

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Array) -> tuple[Any, Any]:
        margin, label = narrow(margin), narrow(label)
        odds = exp32(-abs(margin))
        likelier = 1.0 / (1.0 + odds)
        rarer = odds * likelier  # 1 − likelier, without the cancellation
        return select(margin > 0.0, (1.0 - label) - rarer, rarer - label), max(likelier * rarer, MIN_HESSIAN)

    def estimate_intercept(self, team: Team) -> Array:
        if self.params.scale_pos_weight != 1:
            return 4 * self.label_means - 2  # one Newton step from 0, where XGBoost starts in this case
        return super().estimate_intercept(team)


class Hinge(Pointwise):
    """max(0, 1 − side·margin), where the side is −1 for the label 0 and 1 for the label 1."""

    domain = BINARY

    @staticmethod
    @compiled
    def derivatives(margin: Any, label: Any, settings: Array) -> tuple[Any, Any]:
        side = 2.0 * label - 1.0
        return select(side * margin < 1.0, -side, 0.0), select(side * margin < 1.0, 1.0, MIN_FLOAT32)

    def estimate_intercept(self, team: Team) -> Array:
        return (self.label_means > 0.5).astype(np.float64)
