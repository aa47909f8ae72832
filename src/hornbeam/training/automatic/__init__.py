"""Training with settings that are chosen from the data. docs/automatic.md describes the method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.callback import History, TrainingCallback
from hornbeam.core import Booster, DMatrix
from hornbeam.core.dmatrix import samples_of
from hornbeam.params import FIELD_OF, read_params
from hornbeam.runtime import Array
from hornbeam.training.holding_out import deal, take
from hornbeam.training.loop import train


@dataclass(frozen=True)
class AutomaticFit:
    booster: Booster  # trained on all rows
    settings: dict[str, Any]  # what was chosen, by the estimators' names; the rounds are `n_estimators`
    held_out_rows: Array  # ascending positions in `dtrain`; none if the data is too small to divide
    held_out_predictions: Array  # as `Booster.predict` gives them, by models that did not train on the row


def train_automatically(
    params: Mapping[str, Any],
    dtrain: DMatrix,
    *,
    evals: Iterable[tuple[DMatrix, str]] = (),
    callbacks: Sequence[TrainingCallback] | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int | None = False,
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> AutomaticFit:
    """Choose what `params` leaves unset on held-out rows, then `train` on all rows."""
    given = {FIELD_OF.get(name) for name, value in params.items() if value is not None}
    usual = {"learning_rate": 0.1, "subsample": 0.8, "colsample_bynode": 0.5}
    settings = {name: value for name, value in usual.items() if name not in given}
    params, targets = {**params, **settings}, samples_of(dtrain).targets
    dealt = deal(targets, read_params(params), 5 * -(-targets.rows // 200_000))
    held, rounds, predictions = np.flatnonzero(dealt == 0), 100, np.empty(0)
    if len(held):
        rest, valid = take(dtrain, np.flatnonzero((dealt != 0) & (dealt < 5))), take(dtrain, held)
        watched = [(valid, "held-out")]
        pilot = train(params, rest, 1000, evals=watched, obj=obj, early_stopping_rounds=20, verbose_eval=0)
        rounds, predictions = pilot.num_boosted_rounds(), pilot.predict(valid)
    booster = train(
        params,
        dtrain,
        rounds,
        evals=evals,
        obj=obj,
        evals_result=evals_result,
        verbose_eval=verbose_eval,
        callbacks=callbacks,
        custom_metric=custom_metric,
    )
    return AutomaticFit(booster, settings | {"n_estimators": rounds}, held, predictions)
