import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

# XGBoost's threads otherwise spin while they wait, which is ruinous beside other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def _restore_the_oracle():
    """Training with a `verbosity` changes XGBoost's global settings."""
    yield
    if hasattr(oracle := sys.modules.get("xgboost"), "set_config"):
        oracle.set_config(verbosity=1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    """Few enough rows that every value has a bin, so XGBoost has the same thresholds."""
    return rng.normal(size=(200, 3)).astype(np.float32)


@pytest.fixture
def y(X, rng):
    return 3.0 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=len(X))


@pytest.fixture
def classes(y):
    return np.digitize(y, [-1.5, 1.5])


@pytest.fixture
def run_python():
    """Runs a program in a new process, which must succeed, and gives what it printed."""

    def run(program, **environment):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        result = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
