"""Training on examples, with the automatic settings or for a given number of rounds."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hornbeam.callback import TrainingCallback
from hornbeam.cli.commands.options import Training
from hornbeam.cli.examples import Examples
from hornbeam.cli.scoring import Score, score
from hornbeam.core import Booster, DMatrix
from hornbeam.core.booster import model_of
from hornbeam.data.readers.unseen_levels import collecting_unseen
from hornbeam.errors import HornbeamError
from hornbeam.model.links import LOG, LOGIT, SOFTMAX
from hornbeam.model.objective_facts import link_of
from hornbeam.params import DECLARATIONS, Params, read_params
from hornbeam.runtime import Array
from hornbeam.training import train
from hornbeam.training.automatic import train_automatically
from hornbeam.training.holdout import FOLDS, deal

MIN_HELD_OUT = 10


class Fit(NamedTuple):
    booster: Booster  # trained on all the rows
    settings: dict[str, Any]  # what was chosen
    held_out: Examples | None = None
    margins: Array | None = None  # of those, by a model that did not train on them


def given_params(parameters: Any, nthread: int | None) -> dict[str, Any]:
    """Only what the user set, checked and with its proper types."""
    texts = {
        name: ",".join(value) if isinstance(value, tuple) else value
        for name, value in asdict(parameters).items()
    }
    given = {name: value for name, value in (texts | {"nthread": nthread}).items() if value not in (None, "")}
    read_params(given)
    return {name: DECLARATIONS[name].kind(value) for name, value in given.items()}


class _Noting(TrainingCallback):
    """Notes each model as its training starts, so that its rounds outlive an error."""

    def __init__(self, boosters: list[Booster]) -> None:
        self._boosters = boosters

    def before_training(self, model: Booster) -> Booster:
        self._boosters.append(model)
        return model


@dataclass
class Trainer:
    params: Mapping[str, Any]
    training: Training
    started: list[Booster] = field(default_factory=list)  # each holds its finished rounds

    def __post_init__(self) -> None:
        if self.training.n_estimators is None and self.training.early_stopping_rounds:
            raise HornbeamError("--early-stopping-rounds needs --rounds. Otherwise stopping is automatic.")

    def fit(self, examples: Examples, matrix: DMatrix, validation: Examples | None, holdout: bool) -> Fit:
        """`matrix` holds the examples. With `holdout`, given rounds are first tried on most of them."""
        rounds, patience = self.training.n_estimators, self.training.early_stopping_rounds
        evals = [] if validation is None else [(validation.to_score(), "validation")]
        try:
            if rounds is None:
                return self._automatically(examples, matrix, evals)
            if evals or not (holdout or patience):
                return Fit(self._train(matrix, rounds, evals, patience), {})
            held = deal(examples.targets, read_params(self.params), FOLDS) == 0
            if held.sum() < MIN_HELD_OUT or held.all():
                if patience:
                    raise HornbeamError("The rows are too few to hold some out for early stopping.")
                return Fit(self._train(matrix, rounds, [], None), {})
            rest, held_out = examples.where(~held), examples.where(held)
            with collecting_unseen():
                evals = [(held_out.to_score(), "held-out")]
                pilot = self._train(rest.matrix(self.params), rounds, evals, patience)
                margins = held_out.margins(pilot)
            rounds = pilot.num_boosted_rounds()
            settings = {"n_estimators": rounds} if patience else {}
            return Fit(self._train(matrix, rounds, [], None), settings, held_out, margins)
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "booster"):  # it may be a trial of the automatic settings
                self.started.append(interrupt.booster)
            raise

    def furthest(self) -> Booster | None:
        """After Ctrl-C or an error, the model with most rounds. It may be a first fit on part of the rows."""
        grown = [booster for booster in reversed(self.started) if booster.num_boosted_rounds()]
        return max(grown, key=Booster.num_boosted_rounds, default=None)

    def cross_validate(self, examples: Examples, folds: int) -> Iterator[dict[str, Score]]:
        """Each fold's scores. Whatever is chosen is chosen without the fold's rows."""
        dealt = deal(examples.targets, read_params(self.params), folds)
        if len(np.unique(dealt[dealt >= 0])) < folds:
            units = "queries" if "qid" in examples.fields else "rows"
            raise HornbeamError(f"The {units} are too few for {folds} folds.")
        for fold in range(folds):
            rest, held_out = examples.where(dealt != fold), examples.where(dealt == fold)
            booster = replace(self, started=[]).fit(rest, rest.matrix(self.params), None, False).booster
            with collecting_unseen():
                margins = held_out.margins(booster)
            yield score(model_of(booster), margins, held_out.targets)

    def _train(self, matrix: DMatrix, rounds: int, evals: list[Any], patience: int | None) -> Booster:
        return train(
            self.params,
            matrix,
            rounds,
            evals=evals,
            early_stopping_rounds=patience,
            verbose_eval=False,
            callbacks=[_Noting(self.started)],
        )

    def _automatically(self, examples: Examples, matrix: DMatrix, evals: list[Any]) -> Fit:
        # The same trees, with predictions from which margins can be had.
        objective = self.params["objective"]
        params = {**self.params, "objective": objective.replace("multi:softmax", "multi:softprob")}
        fit = train_automatically(params, matrix, evals=evals, callbacks=[_Noting(self.started)])
        margins = _margins_behind(fit.held_out_predictions, model_of(fit.booster).params)
        fit.booster.set_param("objective", objective)
        if len(fit.held_out_rows) < MIN_HELD_OUT:
            return Fit(fit.booster, fit.settings)
        held = np.zeros(len(examples), bool)
        held[fit.held_out_rows] = True
        return Fit(fit.booster, fit.settings, examples.where(held), margins)


def _margins_behind(predictions: Array, params: Params) -> Array:
    values, link = predictions.astype(np.float64), link_of(params)
    values = values[:, np.newaxis] if values.ndim == 1 else values
    if link in (SOFTMAX, LOG):
        return np.log(values.clip(np.finfo(np.float32).tiny))
    if link is LOGIT:
        chances = values.clip(np.finfo(np.float32).tiny, 1 - np.finfo(np.float32).epsneg.item())
        return np.log(chances / (1 - chances))
    if params.objective == "reg:expectileerror":
        return np.array([link.to_margin(row) for row in values])
    return values
