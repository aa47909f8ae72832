"""Protecting work that cannot be taken up again once it is cut short, above all a late import."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import FrameType, ModuleType

# The signals whose handlers commonly raise: Ctrl-C, a request to end, and a time limit.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]

_patching_lock = threading.Lock()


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


@contextmanager
def importing() -> Iterator[None]:
    """Surrounds the late import of a library, which Ctrl-C could otherwise leave broken for good."""
    with uninterrupted():
        main = threading.main_thread()
        if threading.current_thread() is not main or not main.is_alive():
            _import_executors()
        before = set(sys.modules)
        try:
            yield
        except BaseException:
            _forget_orphans(set(sys.modules) - before)
            raise


def import_whole(name: str) -> ModuleType:
    """`import_module` within `importing`, which costs nothing once the module is there."""
    if name in sys.modules:
        return import_module(name)
    with importing():
        return import_module(name)


def _import_executors() -> None:
    """Import the two modules that refuse to load once the main thread has ended. SciPy and joblib need them.

    Each registers an exit handler, which is an error by then, and would never be run.
    """
    for name in ("concurrent.futures.thread", "concurrent.futures.process"):
        try:
            import_module(name)
        except RuntimeError:
            with _patching_lock:
                register = vars(threading)["_register_atexit"]
                vars(threading)["_register_atexit"] = lambda *_: None
                try:
                    import_module(name)
                finally:
                    vars(threading)["_register_atexit"] = register


def _forget_orphans(names: set[str]) -> None:
    """Forget the modules of a package that failed. Its next import would not get them as its attributes."""
    for name in sorted(names):  # a package comes before its modules
        package = name.rpartition(".")[0]
        if package and package not in sys.modules:
            sys.modules.pop(name, None)
