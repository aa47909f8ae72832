"""The loop over rounds, which `train`, `cv` and the estimators share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hornbeam.callback import CallbackContainer, EarlyStopping, EvaluationMonitor, History, TrainingCallback
from hornbeam.core import Booster, DMatrix
from hornbeam.core.arguments import keywords_by_position, whole_number
from hornbeam.core.booster import learner_of, verbosity_of
from hornbeam.core.dmatrix import data_of
from hornbeam.errors import HornbeamError
from hornbeam.training.progress import progress


class _DefaultRounds(int):
    """XGBoost's default number of rounds, which can be told from the same number given by the user."""


DEFAULT_ROUNDS = _DefaultRounds(10)


@keywords_by_position
def train(
    params: Any,
    dtrain: DMatrix,
    num_boost_round: int = DEFAULT_ROUNDS,
    *,
    evals: Iterable[tuple[DMatrix, str]] | None = None,
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> Booster:
    """Train a Booster for `num_boost_round` rounds, after those of `xgb_model` if one is given.

    `evals` holds `(DMatrix, name)` pairs to score after each round; `evals_result` receives their history.
    `obj(margins, dtrain)` returns gradients and hessians. `custom_metric(predictions, dmatrix)` returns
    `(name, score)`, and sees margins when there is an `obj`. Early stopping cuts the model at its best round.
    After Ctrl-C, the finished rounds are in the exception's `booster`.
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


def leave_in(interrupt: KeyboardInterrupt, booster: Booster) -> None:
    interrupt.booster = booster  # type: ignore[attr-defined]
    interrupt.add_note(
        f"The {booster.num_boosted_rounds()} finished rounds are in this exception's `booster`."
    )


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


def checked_evals(evals: Iterable[tuple[DMatrix, str]] | None, dtrain: DMatrix) -> list[tuple[DMatrix, str]]:
    pairs = list(evals or ())
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str)):
            raise TypeError(f"evals must hold (DMatrix, name) pairs, not {pair!r}.")
        features = data_of(pair[0]).features
        if pair[0] is not dtrain and not features.keeps_values and not features.is_paged:
            raise HornbeamError(f"To be scored exactly, the QuantileDMatrix {pair[1]!r} needs ref=dtrain.")
    names = [name for _, name in pairs]
    if len(set(names)) < len(names):
        raise HornbeamError(f"Each evaluation set needs a name of its own, but the names are {names}.")
    return pairs
