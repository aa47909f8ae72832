"""scikit-learn's checks of estimators, in every release that Hornbeam admits."""

import pytest


def name_of(check):
    return getattr(check, "func", check).__name__


def run_check(check, estimator):
    if name_of(check) == "check_classifiers_regression_target":
        pytest.importorskip("sklearn", "1.6")  # earlier ones accept only their own wording
    check(estimator)
