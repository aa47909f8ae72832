"""Postponing Ctrl-C through work that cannot be taken up again once it is cut short."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import FrameType, ModuleType

# The signals whose handlers commonly raise: Ctrl-C, a request to end, and a time limit.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Run Python's signal handlers after the block instead of within it."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers run on the main thread only
        return
    handlers = {number: handler for number in SIGNALS if callable(handler := signal.getsignal(number))}
    arrived: dict[int, FrameType | None] = {}

    def postpone(number: int, frame: FrameType | None) -> None:
        arrived[number] = frame

    def deliver() -> None:
        for number, frame in arrived.items():
            handlers[number](number, frame)

    def restore(number: int) -> None:
        if signal.getsignal(number) is postpone:  # the block may have installed a handler of its own
            signal.signal(number, handlers[number])

    with ExitStack() as afterwards:
        afterwards.callback(deliver)
        for number in handlers:
            afterwards.callback(restore, number)
            try:
                signal.signal(number, postpone)
            except ValueError:  # a subinterpreter, or an embedding whose main thread is another
                break
        yield


def import_whole(name: str) -> ModuleType:
    """Import a module, and only then act on Ctrl-C: a half-imported library may stay broken for good."""
    if name in sys.modules:
        return import_module(name)
    with uninterrupted():
        before = set(sys.modules)
        try:
            return import_module(name)
        except BaseException:
            _forget_orphans(sys.modules.keys() - before)
            raise


def _forget_orphans(names: set[str]) -> None:
    """Forget the modules of a package that failed. Its next import would not get them as its attributes."""
    for name in sorted(names):  # a package comes before its modules
        package = name.rpartition(".")[0]
        if package and package not in sys.modules:
            sys.modules.pop(name, None)
