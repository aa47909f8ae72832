"""How Hornbeam refuses input and warns about it."""

import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from difflib import get_close_matches
from types import FrameType

QUIET = ContextVar("hornbeam_quiet", default=False)  # set by a verbosity of 0


class HornbeamError(ValueError):
    """Input that Hornbeam cannot use. The message names the cause."""


class UnreadableType(HornbeamError, TypeError):
    """Input of a type that Hornbeam cannot read at all."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's program that called into Hornbeam."""
    if QUIET.get():
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("hornbeam"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to `name`, or nothing."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
