"""Estimators for scikit-learn.

Pickles name the module that defines each estimator, so these classes must stay importable from there.
"""

from hornbeam.sklearn.classifier import XGBClassifier
from hornbeam.sklearn.estimator import XGBModel, XGBRegressor
from hornbeam.sklearn.forests import XGBRFClassifier, XGBRFRegressor
from hornbeam.sklearn.ranker import XGBRanker
from hornbeam.training import train

__all__ = [
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "train",
]
