import os
import signal
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

# XGBoost's threads otherwise spin while they wait, which is ruinous beside other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Tests neither fill nor trust the user's own kernel cache. Workers and subprocesses inherit this one.
os.environ["HORNBEAM_CACHE_DIR"] = os.path.abspath(
    os.environ.get("HORNBEAM_CACHE_DIR") or Path(__file__).parents[1] / ".kernel_cache"
)
# A shell's background job inherits SIGINT as ignored, and the tests of Ctrl-C would wait in vain.
signal.signal(signal.SIGINT, signal.default_int_handler)


class AbsentXGBoost(ModuleType):
    """Stands in for XGBoost where it is not installed, and skips a test as soon as that uses it."""

    def __getattr__(self, name):
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)  # tools ask every module for such names
        if name == "install_as_xgboost":
            raise AttributeError(name)  # Hornbeam asks, whenever it saves a model, if this is its own alias
        pytest.skip("needs XGBoost 3.4, which needs Python 3.12", allow_module_level=True)


if find_spec("xgboost") is None:
    sys.modules["xgboost"] = AbsentXGBoost("xgboost")


def pytest_terminal_summary(terminalreporter):
    if isinstance(sys.modules.get("xgboost"), AbsentXGBoost):
        terminalreporter.write_line(
            "Comparisons with XGBoost 3.4 were skipped: it needs Python 3.12 or later."
        )


@pytest.fixture(autouse=True)
def _restore_the_oracle():
    """Training with a `verbosity` changes XGBoost's global settings."""
    yield
    oracle = sys.modules.get("xgboost")
    if oracle and not isinstance(oracle, AbsentXGBoost):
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
