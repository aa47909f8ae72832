"""Estimators for scikit-learn."""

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

# Pickles name a class by its module, and this one will last.
for _estimator in (XGBClassifier, XGBModel, XGBRFClassifier, XGBRFRegressor, XGBRanker, XGBRegressor):
    _estimator.__module__ = __name__
