"""A progress bar for long fits. Rich is imported only once there is a bar to draw."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from hornbeam.callback import History
from hornbeam.config import get_config
from hornbeam.system.interrupts import importing

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.2
_BLANK = {"text/plain": ""}


class Progress:
    """The state of one fit, which may have several stages."""

    def __init__(self, wanted: bool) -> None:
        self._due = monotonic() + QUIET_SECONDS if wanted else float("inf")
        self._bar: _Bar | None = None
        self.note = ""  # shown where there is no score

    def show(self, stage: str, done: int, total: int, history: History) -> None:
        """Draw the bar, if that is due."""
        if (now := monotonic()) < self._due:
            return
        self._bar = self._bar or _open_bar()
        self._due = now + REDRAW_SECONDS if self._bar else float("inf")
        if self._bar:
            self._bar.draw(stage, done, total, _last_score(history) or self.note)

    def close(self) -> None:
        if self._bar:
            self._bar.close()


_ongoing = threading.local()


@contextmanager
def progress() -> Iterator[Progress]:
    """The progress of a fit. One that runs inside another draws on the same bar."""
    if (outer := getattr(_ongoing, "progress", None)) is not None:
        yield outer
        return
    own = _ongoing.progress = Progress(get_config()["verbosity"] > 0)
    try:
        yield own
    finally:
        _ongoing.progress = None
        own.close()


def _last_score(history: History) -> str:
    """The score that early stopping would watch."""
    names = [(data, metric) for data, metrics in history.items() for metric in metrics]
    if not names:
        return ""
    data, metric = names[-1]
    score = history[data][metric][-1]
    return f"{data}-{metric} {score[0] if isinstance(score, tuple) else score:.5g}"


def _open_bar() -> "_Bar | None":
    """A bar, if there is a terminal or a notebook that this fit has to itself."""
    import multiprocessing

    # The workers of a grid search would draw over each other.
    if multiprocessing.parent_process() or threading.current_thread() is not threading.main_thread():
        return None
    if not _is_terminal(sys.stderr) and "ipykernel" not in sys.modules:
        return None
    with importing():
        from rich.console import Console

    console = Console(stderr=True)
    return _Bar(console) if console.is_jupyter or console.is_interactive else None


def _is_terminal(stream: Any) -> bool:
    return hasattr(stream, "isatty") and stream.isatty()


class _Bar:
    """Rich's progress bar, on a terminal or in a notebook's cell."""

    def __init__(self, console: Any) -> None:
        with importing():
            from rich import progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[score]}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=_is_terminal(sys.stdout),  # lines that are bound for a file must reach it
        )
        self._task = self._bar.add_task("", score="", visible=False)
        self._stage = ""
        self._cell: Any = None
        if console.is_jupyter:  # where Rich's own live display would need ipywidgets
            self._cell = sys.modules["IPython.display"].display(_BLANK, raw=True, display_id=True)
        else:
            self._bar.start()

    def draw(self, stage: str, done: int, total: int, score: str) -> None:
        set_task = self._bar.update if stage == self._stage else self._bar.reset
        set_task(self._task, description=stage, completed=done, total=total, visible=True, score=score)
        self._stage = stage
        if self._cell is None:
            self._bar.refresh()
        else:
            self._cell.update(self._bar.make_tasks_table(self._bar.tasks))

    def close(self) -> None:
        if self._cell is None:
            self._bar.stop()
        else:
            self._cell.update(_BLANK, raw=True)
