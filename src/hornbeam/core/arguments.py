"""Types of, and checks on, the plain arguments of public functions."""

import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias, TypeVar, cast

from hornbeam.errors import HornbeamError, warn

Function = TypeVar("Function", bound=Callable[..., Any])
CustomObjective: TypeAlias = Callable[..., Any]  # (margins, dtrain) -> (grad, hess), or an `Objective`
CustomMetric: TypeAlias = Callable[..., Any]  # (predictions, dmatrix) -> (name, score), or a list of those


def whole_number(name: str, value: Any, at_least: int) -> int:
    """`value` as an int, or an error that names the argument."""
    if not isinstance(value, Real) or not float(value).is_integer() or value < at_least:
        raise HornbeamError(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(float(value))


def keywords_by_position(function: Function) -> Function:
    """Take keyword-only arguments by position, with a warning: `train(params, dtrain, 100, watchlist)`."""
    parameters = inspect.signature(function).parameters.values()
    positional = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    @functools.wraps(function)
    def tolerant(*args: Any, **kwargs: Any) -> Any:
        if not positional < len(args) <= positional + len(keywords):
            return function(*args, **kwargs)
        extra = dict(zip(keywords, args[positional:], strict=False))
        warn(f"Pass {', '.join(extra)} by keyword.", FutureWarning)
        return function(*args[:positional], **extra, **kwargs)

    return cast(Function, tolerant)
