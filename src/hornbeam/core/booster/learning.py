"""A Booster's rounds of training and evaluation."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from hornbeam.core.arguments import keywords_by_position
from hornbeam.core.booster.predicting import Predicting, finish
from hornbeam.core.dmatrix import DMatrix, data_of
from hornbeam.core.pinning import on_one_model
from hornbeam.errors import HornbeamError
from hornbeam.objective import Objective, TreeObjective
from hornbeam.runtime import Array


class Learning(Predicting):
    def update(self, dtrain: DMatrix, iteration: int, fobj: Callable[..., Any] | None = None) -> None:
        """Add a round. Random draws follow the model's own count of rounds, not `iteration`."""
        if fobj is None:
            self._learner.add_round(data_of(dtrain))
        else:
            self.boost(dtrain, iteration, fobj=fobj)

    @keywords_by_position
    def boost(
        self, dtrain: DMatrix, iteration: int, *, grad: Any = None, hess: Any = None, fobj: Any = None
    ) -> None:
        """Add a round from `grad` and `hess`, or from `fobj(margins, dtrain)`, which returns them."""
        if (grad is None, hess is None) != (fobj is not None,) * 2:
            raise HornbeamError("boost needs either grad and hess, or fobj.")
        learner = self._learner

        def derivatives(margins: Array) -> tuple[Any, Any]:
            if fobj is None:
                return (grad, hess), None
            shown = finish(learner.model.params, margins.T.copy(), True, False)
            if not isinstance(fobj, Objective):
                return fobj(shown, dtrain), None
            pair = fobj(iteration, shown, dtrain)
            return pair, fobj.split_grad(iteration, *pair) if isinstance(fobj, TreeObjective) else None

        learner.add_round(data_of(dtrain), derivatives)

    @on_one_model
    def eval_set(
        self,
        evals: Iterable[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """A line of `name-metric:score`. `feval(margins or predictions, dmatrix)` adds scores of its own."""
        scores = scores_of(self, evals, feval, output_margin)
        return f"[{iteration}]" + "".join(f"\t{data}-{metric}:{score:.17g}" for data, metric, score in scores)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Let go of the buffers and threads that training and evaluation keep between rounds."""
        self._learner.release()
        return self


def scores_of(
    booster: Predicting,
    evals: Iterable[tuple[DMatrix, str]],
    custom_metric: Callable[..., Any] | None = None,
    output_margin: bool = False,
) -> list[tuple[str, str, float]]:
    """`(set's name, metric, score)` for every metric on every set: `eval_set` without its text."""
    scores = []
    for data, name in evals:
        found = booster._learner.evaluate(data_of(data))
        if custom_metric is not None:
            predictions = booster.predict(data, output_margin=output_margin)
            found = _with_custom(found, custom_metric(predictions, data))
        scores += [(name, metric, score) for metric, score in found]
    return scores


def _with_custom(built_in: list[tuple[str, float]], result: Any) -> list[tuple[str, float]]:
    """A custom score replaces one of the same name, so that a history has one entry a round."""
    try:
        pairs = [result] if isinstance(result[0], str) else result
        custom = {str(name): float(score) for name, score in pairs}
    except (TypeError, ValueError, LookupError):
        raise HornbeamError(
            f"A custom metric must return (name, score) or a list of those, not {result!r}."
        ) from None
    return [*(pair for pair in built_in if pair[0] not in custom), *custom.items()]
