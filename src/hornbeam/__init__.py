"""Gradient-boosted trees with XGBoost's interface: `import hornbeam as xgb`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hornbeam.core import Booster, DMatrix, QuantileDMatrix
    from hornbeam.sklearn import XGBClassifier, XGBModel, XGBRegressor
    from hornbeam.training import train

__version__ = "0.1.0"
__all__ = ["Booster", "DMatrix", "QuantileDMatrix", "XGBClassifier", "XGBModel", "XGBRegressor", "train"]

_SUBMODULES = ("callback", "core", "formulas", "sklearn", "training")


def __getattr__(name: str) -> Any:
    # Lazy, so that a program on the native interface never pays for importing scikit-learn.
    if name in _SUBMODULES:
        return import_module(f"hornbeam.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'hornbeam' has no attribute {name!r}")
    home = "sklearn" if name.startswith("XGB") else "training" if name.islower() else "core"
    globals()[name] = value = getattr(import_module(f"hornbeam.{home}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
