"""Settings that hold for every model in the calling thread."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from types import MappingProxyType
from typing import Any

from hornbeam.errors import QUIET, HornbeamError, suggestion

__all__ = ["config_context", "get_config", "set_config"]

_DEFAULTS = MappingProxyType({"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1})
_ALLOWED = {"nthread": range(-1, 2**31), "verbosity": range(4)}
_SETTINGS: ContextVar[Mapping[str, Any]] = ContextVar("hornbeam_settings", default=_DEFAULTS)


def get_config() -> dict[str, Any]:
    """Get the settings that hold in the calling thread.

    Returns
    -------
    dict
        A copy of the settings that `set_config` describes.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> xgb.get_config()["verbosity"]
    1
    """
    return dict(_SETTINGS.get())


def set_config(**new_config: int | None) -> None:
    """Change settings for every model in the calling thread.

    Parameters
    ----------
    **new_config
        Settings by name. None leaves one as it is.

        - `nthread`: the most threads that a call uses unless it has its own `nthread` or `n_jobs`. The
          default, 0, allows one a processor.
        - `verbosity`: 0 silences warnings. The default is 1, and 2 and 3 act as 1 does.
        - `use_rmm`, `use_cuda_async_pool`: accepted only for compatibility with XGBoost. They change nothing.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> xgb.set_config(nthread=2)
    >>> xgb.get_config()["nthread"]
    2
    >>> xgb.set_config(nthread=0)
    """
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
def config_context(**new_config: int | None) -> Iterator[None]:
    """Change settings for the length of a `with` block.

    Parameters
    ----------
    **new_config
        Settings by name, as `set_config` takes them.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> with xgb.config_context(verbosity=0):
    ...     xgb.get_config()["verbosity"]
    0
    >>> xgb.get_config()["verbosity"]
    1
    """
    before = get_config()
    set_config(**new_config)
    try:
        yield
    finally:
        set_config(**before)


def requested_threads(nthread: int | None) -> int:
    """The threads asked for: a call's own `nthread`, or else the setting. Zero or less asks for all."""
    return nthread or _SETTINGS.get()["nthread"]
