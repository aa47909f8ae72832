"""Tools built around XGBoost, given Hornbeam's models. `make neighbours` runs these tests twice.

A plain run hands each tool `model.to_xgboost()`. With --as-xgboost it gets the model itself, after
`install_as_xgboost()`.
"""

import os

import numpy as np
import pytest

import hornbeam


def pytest_addoption(parser):
    parser.addoption("--as-xgboost", action="store_true")


def pytest_configure(config):
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", ORT_DISABLE_TELEMETRY="1")
    if config.getoption("--as-xgboost"):
        hornbeam.install_as_xgboost()


@pytest.fixture
def handed_over(request):
    return (
        (lambda model: model)
        if request.config.getoption("--as-xgboost")
        else lambda model: model.to_xgboost()
    )


@pytest.fixture
def X():
    values = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    values[::7, 1] = np.nan
    return values


@pytest.fixture
def signal(X):
    return 2 * X[:, 0] + X[:, 2] * X[:, 3] + 2 * np.isnan(X[:, 1])


@pytest.fixture(params=["regression", "two classes", "three classes", "stopped early"])
def estimator(request, X, signal):
    if request.param == "regression":
        return hornbeam.XGBRegressor(n_estimators=8, max_depth=3).fit(X, signal)
    labels = np.digitize(signal, [-1, 1.5] if request.param == "three classes" else [1])
    if request.param == "stopped early":
        model = hornbeam.XGBClassifier(n_estimators=50, max_depth=3, learning_rate=1, early_stopping_rounds=2)
        return model.fit(X[:99], labels[:99], eval_set=[(X[99:], labels[99:])], verbose=False)
    return hornbeam.XGBClassifier(n_estimators=8, max_depth=3).fit(X, labels)
