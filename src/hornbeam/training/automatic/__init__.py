"""Training with settings that are chosen from the data. docs/automatic.md describes the method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.callback import History, TrainingCallback
from hornbeam.core import Booster, DMatrix
from hornbeam.core.booster import verbosity_of
from hornbeam.core.dmatrix import data_of
from hornbeam.data.readers.unseen_levels import collecting_unseen
from hornbeam.errors import HornbeamError, warning_once
from hornbeam.objectives import make_objective
from hornbeam.params import FIELD_OF, as_dict, read_params
from hornbeam.runtime import Array
from hornbeam.training.automatic import rules
from hornbeam.training.automatic.search import Fold, Search, Trial
from hornbeam.training.holdout import sampled_folds
from hornbeam.training.loop import checked_evals, leave_in, train
from hornbeam.training.progress import progress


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
    evals: Iterable[tuple[DMatrix, str]] | None = (),
    callbacks: Sequence[TrainingCallback] | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int | None = False,
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> AutomaticFit:
    """Choose what `params` leaves unset on held-out rows, then `train` on all rows.

    The keywords are those of `train`, and serve that last training. After Ctrl-C, the exception's `booster`
    holds its finished rounds, or if it had not begun, the best trial so far.
    """
    known, samples, evals = read_params(params), data_of(dtrain), checked_evals(evals, dtrain)
    if known.process_type == "update":
        raise HornbeamError("Automatic settings are for a new model, not for process_type='update'.")
    if obj is None:
        make_objective(known, samples.targets)  # so that a bad label is reported by its own row number
    given = {FIELD_OF[name] for name, value in params.items() if name in FIELD_OF and value is not None}
    own_rate = known.learning_rate if "learning_rate" in given else None
    start = rules.starting_settings(known, samples)
    matters = [
        [[rules.left_open(change, given) for change in ladder] for ladder in ladders]
        for ladders in rules.changes_to_try(known, start, samples)
    ]
    settings = rules.left_open(start, given)
    with verbosity_of(Booster(as_dict(known))), progress() as shown, warning_once():
        plan = rules.plan_search(dtrain, known)
        search = Search(known, [], plan, shown, obj, custom_metric)
        try:
            divisions = sampled_folds(samples.targets, known, plan.rows)[: plan.folds]
            search.folds = [Fold.of(dtrain, known, *rows) for rows in divisions]
            with collecting_unseen():
                best = search.run(settings, matters, own_rate or 0) if divisions else None
                rows, predictions = _held_out(best, search.folds)
        except KeyboardInterrupt as interrupt:
            trial = search.best or next(iter(search.trials), None)
            leave_in(interrupt, trial.boosters[0] if trial else Booster(params, [dtrain]))
            raise
        if best is None:
            settings |= rules.schedule(rules.UNTESTED_DISTANCE, 1.0, plan.rounds, own_rate)
        else:
            growth = samples.targets.rows / search.folds[0].train.num_row()
            settings = best.settings | rules.schedule(best.rate * best.rounds, growth, plan.rounds, own_rate)
        del search, best  # the folds are copies
        booster = train(
            {**params, **{name: value for name, value in settings.items() if name != "n_estimators"}},
            dtrain,
            settings["n_estimators"],
            evals=evals,
            obj=obj,
            early_stopping_rounds=early_stopping_rounds if evals else None,
            evals_result=evals_result,
            verbose_eval=verbose_eval,
            callbacks=callbacks,
            custom_metric=custom_metric,
        )
    return AutomaticFit(booster, settings | {"n_estimators": booster.num_boosted_rounds()}, rows, predictions)


def _held_out(best: Trial | None, folds: list[Fold]) -> tuple[Array, Array]:
    if best is None:
        return np.empty(0, np.intp), np.empty(0, np.float32)
    rows = np.concatenate([fold.held_out_rows for fold in folds])
    parts = [booster.predict(fold.held_out) for booster, fold in zip(best.boosters, folds, strict=True)]
    order = np.argsort(rows)
    return rows[order], np.concatenate(parts)[order]
