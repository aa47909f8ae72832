"""Gradient-boosted trees with XGBoost's interface: `import hornbeam as xgb`."""

from typing import TYPE_CHECKING, Any

from hornbeam.system.interrupts import import_whole

if TYPE_CHECKING:
    from hornbeam import callback as callback
    from hornbeam import sklearn as sklearn
    from hornbeam.alias import install_as_xgboost
    from hornbeam.config import config_context, get_config, set_config
    from hornbeam.core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix, build_info
    from hornbeam.errors import HornbeamError
    from hornbeam.plotting import plot_importance, plot_learning_curves, plot_tree, to_graphviz
    from hornbeam.reporting import report
    from hornbeam.sklearn import (
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
    )
    from hornbeam.training import cv, train

__version__ = "0.1.0"
__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "HornbeamError",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "build_info",
    "config_context",
    "cv",
    "get_config",
    "install_as_xgboost",
    "plot_importance",
    "plot_learning_curves",
    "plot_tree",
    "report",
    "set_config",
    "to_graphviz",
    "train",
]

_SUBMODULES = (
    "callback",
    "config",
    "core",
    "formulas",
    "interpret",
    "objective",
    "plotting",
    "sklearn",
    "training",
)
_HOMES = {
    **dict.fromkeys(("Booster", "DataIter", "build_info"), "core"),
    **{name: "core" for name in __all__ if name.endswith("DMatrix")},
    **dict.fromkeys(("config_context", "get_config", "set_config"), "config"),
    **dict.fromkeys(("plot_importance", "plot_learning_curves", "plot_tree", "to_graphviz"), "plotting"),
    **dict.fromkeys(("cv", "train"), "training"),
    **{name: "sklearn" for name in __all__ if name.startswith("XGB")},
    "HornbeamError": "errors",
    "install_as_xgboost": "alias",
    "report": "reporting",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that a program on the native interface never pays for importing scikit-learn.
    if name in _SUBMODULES:
        return import_whole(f"hornbeam.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hornbeam' has no attribute {name!r}")
    globals()[name] = value = getattr(import_whole(f"hornbeam.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
