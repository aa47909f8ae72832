"""Reading one model throughout a call, while another thread may replace it by `load_model` or `fit`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Holder = TypeVar("Holder")
Method = TypeVar("Method", bound=Callable[..., Any])


def pinned(holder: Holder) -> Holder:
    """A stand-in for a Booster or an estimator, which keeps the present model even if that is replaced.

    This is enough because a model is replaced in one assignment, and never overwritten piece by piece.
    """
    state = vars(holder).copy()
    if "_Booster" in state:
        state["_Booster"] = pinned(state["_Booster"])
    stand_in = object.__new__(type(holder))
    stand_in.__dict__ = state
    return stand_in


def on_one_model(method: Method) -> Method:
    """Run a method on a `pinned` stand-in. It suits those that look at the model more than once."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(pinned(self), *args, **kwargs)

    return cast(Method, call)
