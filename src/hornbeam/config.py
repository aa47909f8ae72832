"""Settings that hold for every model in the calling thread."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from types import MappingProxyType
from typing import Any

from hornbeam.errors import QUIET, HornbeamError, suggestion

_DEFAULTS = MappingProxyType({"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1})
_ALLOWED = {"nthread": range(-1, 2**31), "verbosity": range(4)}
_SETTINGS: ContextVar[Mapping[str, Any]] = ContextVar("hornbeam_settings", default=_DEFAULTS)


def get_config() -> dict[str, Any]:
    return dict(_SETTINGS.get())


def set_config(**new_config: Any) -> None:
    """`nthread` is the default number of threads, and `verbosity=0` silences warnings."""
    settings = get_config()
    for name, value in new_config.items():
        if name not in settings:
            raise HornbeamError(f"There is no setting {name!r}.{suggestion(name, settings)}")
        if value is None:
            continue
        allowed = _ALLOWED.get(name, range(2))
        if not isinstance(value, Integral) or int(value) not in allowed:
            raise HornbeamError(
                f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}, not {value!r}."
            )
        settings[name] = type(settings[name])(value)
    _SETTINGS.set(settings)
    QUIET.set(settings["verbosity"] == 0)


@contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = get_config()
    set_config(**new_config)
    try:
        yield
    finally:
        set_config(**before)


def requested_threads(nthread: int | None) -> int:
    """A call's own request, or else the setting. Zero or less asks for all."""
    return nthread or _SETTINGS.get()["nthread"]
