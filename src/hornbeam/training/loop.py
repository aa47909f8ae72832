"""The loop over rounds, which `train`, `cv` and the estimators share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from hornbeam.callback import CallbackContainer, EarlyStopping, EvaluationMonitor, History, TrainingCallback
from hornbeam.core import Booster, DMatrix
from hornbeam.core.arguments import CustomMetric, CustomObjective, keywords_by_position, whole_number
from hornbeam.core.booster import ModelSource, learner_of, verbosity_of
from hornbeam.core.dmatrix import data_of
from hornbeam.errors import HornbeamError
from hornbeam.params import UserParams
from hornbeam.training.progress import progress

Matrix = TypeVar("Matrix")


class _DefaultRounds(int):
    """XGBoost's default number of rounds, which can be told from the same number given by the user."""


DEFAULT_ROUNDS = _DefaultRounds(10)


@keywords_by_position
def train(
    params: UserParams,
    dtrain: DMatrix,
    num_boost_round: int = DEFAULT_ROUNDS,
    *,
    evals: Iterable[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Train a Booster.

    After Ctrl-C, the finished rounds are in the exception's `booster`.

    Parameters
    ----------
    params : dict or list of pairs
        The training parameters, such as `objective`, `max_depth` and `learning_rate`. They are those of
        the estimators, so `help(hornbeam.XGBRegressor)` describes them.
    dtrain : DMatrix
        The training set.
    num_boost_round : int, default 10
        The most rounds to add. With `process_type="update"`, the default is all of the model's rounds.
    evals : list of (DMatrix, str), optional
        Sets to score after each round, each with a name of its own.
    obj : callable, optional
        A custom objective: `obj(margins, dtrain)` returns gradients and hessians, with any weights applied.
    maximize : bool, optional
        Whether early stopping prefers higher scores. By default the metric's name tells.
    early_stopping_rounds : int, optional
        Stop after this many rounds in which the last metric of the last set has not improved, and cut the
        model at its best round.
    evals_result : dict, optional
        It receives the scores, as `evals_result[name][metric][round]`.
    verbose_eval : bool or int, default True
        Print the scores of every round, or of every so many.
    xgb_model : Booster, path or bytes, optional
        A model to go on from. It is left unchanged, and its parameters carry over unless given anew.
    callbacks : list of TrainingCallback, optional
        Hooks that run around each round.
    custom_metric : callable, optional
        `custom_metric(predictions, dmatrix)` returns `(name, score)`, or a list of those. It sees margins if
        there is an `obj`.

    Returns
    -------
    Booster

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = X[:, 0] > 0
    >>> dtrain, dvalid = xgb.DMatrix(X[:150], y[:150]), xgb.DMatrix(X[150:], y[150:])
    >>> params, history = {"objective": "binary:logistic", "max_depth": 2}, {}
    >>> booster = xgb.train(
    ...     params, dtrain, 20, evals=[(dvalid, "valid")], evals_result=history, verbose_eval=False
    ... )
    >>> history["valid"]["logloss"][-1] < 0.2
    True
    """
    evals = checked_evals(evals, dtrain)
    hooks = with_built_ins(callbacks, verbose_eval, early_stopping_rounds, maximize)
    container = CallbackContainer(hooks, metric=custom_metric, output_margin=obj is not None)
    booster = Booster(params, [dtrain, *(data for data, _ in evals)], model_file=xgb_model)
    if num_boost_round is DEFAULT_ROUNDS and learner_of(booster).model.params.process_type == "update":
        num_boost_round = booster.num_boosted_rounds() or num_boost_round  # or the later rounds would be lost
    try:
        with verbosity_of(booster):
            booster = run_rounds(
                booster,
                num_boost_round,
                container,
                lambda model, epoch: model.update(dtrain, epoch, obj),
                evals,
            )
    except KeyboardInterrupt as interrupt:
        leave_in(interrupt, booster)
        raise
    finally:
        booster.reset()
        if evals_result is not None:
            evals_result.update(container.history)
    return booster


def leave_in(error: BaseException, booster: Booster) -> None:
    """Attach the rounds that were finished to the exception that ends a training."""
    vars(error)["booster"] = booster
    error.add_note(f"The {booster.num_boosted_rounds()} finished rounds are in this exception's `booster`.")


def run_rounds(
    model: Any,
    rounds: int,
    container: CallbackContainer,
    add_round: Callable[[Any, int], None],
    evals: Sequence[tuple[DMatrix, str]] = (),
) -> Any:
    """Call `add_round(model, epoch)` between the callbacks, until one of them stops it."""
    rounds = whole_number("The number of rounds", rounds, 0)
    model = container.before_training(model)
    with progress() as shown:
        for epoch in range(rounds):
            if container.before_iteration(model, epoch, None, evals):
                break
            add_round(model, epoch)
            if container.after_iteration(model, epoch, None, evals):
                break
            shown.show("Training", epoch + 1, rounds, container.history)
    return container.after_training(model)


def with_built_ins(
    callbacks: Sequence[TrainingCallback] | None,
    verbose: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """The user's callbacks, then those that the shorthand arguments stand for."""
    hooks = list(callbacks or ())
    if verbose:
        hooks.append(EvaluationMonitor(period=int(verbose), show_stdv=show_stdv))
    if early_stopping_rounds:
        hooks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return hooks


def checked_evals(
    evals: Iterable[tuple[Matrix, str]] | None, dtrain: Matrix, kind: type = DMatrix
) -> list[tuple[Matrix, str]]:
    """The evaluation sets as a list. Each must be of this `kind`, fit to be scored, and named apart."""
    pairs = list(evals or ())
    for pair in pairs:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not (is_pair and isinstance(pair[0], kind) and isinstance(pair[1], str)):
            raise TypeError(f"evals must hold ({kind.__name__}, name) pairs, not {pair!r}.")
        if isinstance(pair[0], DMatrix) and pair[0] is not dtrain:
            features = data_of(pair[0]).features
            if not (features.keeps_values or features.is_paged):
                raise HornbeamError(
                    f"To be scored exactly, the QuantileDMatrix {pair[1]!r} needs ref=dtrain."
                )
    names = [name for _, name in pairs]
    if len(set(names)) < len(names):
        raise HornbeamError(f"Each evaluation set needs a name of its own, but the names are {names}.")
    return pairs
