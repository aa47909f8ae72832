"""Training with settings that are chosen from the data. docs/automatic.md describes the method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.callback import History, TrainingCallback
from hornbeam.core import Booster, DMatrix
from hornbeam.core.booster import model_of, verbosity_of
from hornbeam.core.booster.predicting import finish
from hornbeam.core.dmatrix import data_of
from hornbeam.data.readers.unseen_levels import collecting_unseen
from hornbeam.errors import HornbeamError, warning_once
from hornbeam.objectives import make_objective
from hornbeam.params import FIELD_OF, as_dict, read_params
from hornbeam.runtime import Array
from hornbeam.training.automatic import rules
from hornbeam.training.automatic.trials import Fold, SettingsSearch, Trial
from hornbeam.training.holdout import sampled_folds
from hornbeam.training.loop import checked_evals, leave_in, train
from hornbeam.training.progress import progress


@dataclass(frozen=True)
class AutomaticFit:
    """The result of `train_automatically`.

    Attributes
    ----------
    booster : Booster
        The model, trained on all rows.
    settings : dict
        What was chosen, under the estimators' names. The number of rounds is ``n_estimators``.
    held_out_rows : array of int
        The rows that the trials were scored on, as ascending positions in `dtrain`. There are none if the
        data is too small to divide.
    held_out_predictions : array
        What `Booster.predict` gives for those rows, each by a model of the best trial that never saw it.
    held_out_margins : array of shape (rows, outputs), or None
        The float64 margins behind those predictions. None if no row was held out.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> from hornbeam.training.automatic import train_automatically
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> y = X[:, 0] > 0
    >>> fit = train_automatically({"objective": "binary:logistic"}, xgb.DMatrix(X, y))
    >>> accuracy = np.mean((fit.held_out_predictions > 0.5) == y[fit.held_out_rows])
    >>> print(accuracy > 0.9)
    True
    """

    booster: Booster
    settings: dict[str, Any]
    held_out_rows: Array
    held_out_predictions: Array
    held_out_margins: Array | None = None  # the default also serves pickles that lack it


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
    """Choose the settings that `params` leaves open, and then train on all rows.

    Short trials on held-out rows compare a few depths, penalties and ways of sampling, and show how long to
    train. The same data and seed give the same model on any number of threads.

    Parameters
    ----------
    params : dict
        As for `train`. Whatever is set here is kept.
    dtrain : DMatrix
        The training data, in memory or in pages. The trials use a sample if it is large.
    evals : list of (DMatrix, str), optional
        Sets to score after each round of the last training. The trials do not see them.
    callbacks : list of TrainingCallback, optional
        Called during the last training only.
    early_stopping_rounds : int, optional
        Stop the last training after this many rounds with no better score. It needs `evals` to act.
    evals_result : dict, optional
        Receives the scores on `evals`, by set and then by metric.
    verbose_eval : bool or int, default False
        Print those scores every round, or every so many rounds.
    obj : callable, optional
        A custom objective: ``obj(margins, dtrain)`` returns gradients and hessians.
    custom_metric : callable, optional
        ``custom_metric(predictions, dmatrix)`` returns a name and a score. With `obj`, it guides the trials.

    Returns
    -------
    AutomaticFit
        The model, what was chosen, and predictions for the held-out rows.

    Raises
    ------
    KeyboardInterrupt
        Its ``booster`` holds the finished rounds, or the best trial if the last training had not begun.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> from hornbeam.training.automatic import train_automatically
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> fit = train_automatically({"max_depth": 2}, xgb.DMatrix(X, X.sum(axis=1)))
    >>> "learning_rate" in fit.settings, "max_depth" in fit.settings
    (True, False)
    >>> fit.booster.num_boosted_rounds() == fit.settings["n_estimators"]
    True
    """
    known = read_params(params)
    data = data_of(dtrain)
    evals = checked_evals(evals, dtrain)
    if known.process_type == "update":
        raise HornbeamError("Automatic settings are for a new model, not for process_type='update'.")
    if obj is None:
        make_objective(known, data.targets)  # so that a bad label is reported by its own row number
    given = {FIELD_OF[name] for name, value in params.items() if name in FIELD_OF and value is not None}
    own_rate = known.learning_rate if "learning_rate" in given else None
    start = rules.starting_settings(known, data)
    matters = [
        [[rules.left_open(change, given) for change in ladder] for ladder in ladders]
        for ladders in rules.changes_to_try(known, start, data)
    ]
    settings = rules.left_open(start, given)
    with verbosity_of(Booster(as_dict(known))), progress() as shown, warning_once():
        plan = rules.plan_search(dtrain, known)
        search = SettingsSearch(params=known, plan=plan, progress=shown, obj=obj, custom_metric=custom_metric)
        try:
            divisions = sampled_folds(data.targets, known, plan.rows)[: plan.folds]
            search.folds = [Fold.of(dtrain, known, *rows) for rows in divisions]
            with collecting_unseen():
                best = search.run(settings, matters, own_rate or 0) if divisions else None
                rows, predictions, margins = _held_out(best, search.folds)
        except KeyboardInterrupt as interrupt:
            trial = search.best or next(iter(search.trials), None)
            leave_in(interrupt, trial.boosters[0] if trial else Booster(params, [dtrain]))
            raise
        if best is None:
            settings |= rules.schedule(rules.UNTESTED_DISTANCE, 1.0, plan.rounds, own_rate)
        else:
            growth = data.targets.rows / search.folds[0].train.num_row()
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
    return AutomaticFit(
        booster=booster,
        settings=settings | {"n_estimators": booster.num_boosted_rounds()},
        held_out_rows=rows,
        held_out_predictions=predictions,
        held_out_margins=margins,
    )


def _held_out(best: Trial | None, folds: list[Fold]) -> tuple[Array, Array, Array | None]:
    """The held-out rows in ascending order, with their predictions and margins under the best trial."""
    if best is None:
        return np.empty(0, np.intp), np.empty(0, np.float32), None
    rows = np.concatenate([fold.held_out_rows for fold in folds])
    order = np.argsort(rows)
    margins = np.concatenate(list(map(Fold.margins, folds, best.boosters)))[order]
    predictions = finish(model_of(best.boosters[0]).params, margins, output_margin=False, strict_shape=False)
    return rows[order], predictions.copy(), margins
