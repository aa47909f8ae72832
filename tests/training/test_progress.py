import io
import sys
from types import SimpleNamespace

import pytest
import rich.console

import hornbeam as xgb
from hornbeam.training import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def long_fits(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "150")


def drawn_by(fit, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    fit()
    return sys.stderr.getvalue()


def test_a_terminal_shows_the_score_and_the_log_keeps_its_lines(long_fits, X, y, monkeypatch, capsys):
    data = xgb.DMatrix(X, y)
    drawn = drawn_by(lambda: xgb.train({}, data, 3, evals=[(data, "[red]")]), monkeypatch)
    assert "Training" in drawn and "1/3" in drawn and "[red]-rmse" in drawn
    assert drawn.count("\x1b[?25l") == drawn.count("\x1b[?25h") == 1  # the cursor is back
    assert [line[:3] for line in capsys.readouterr().out.splitlines()] == ["[0]", "[1]", "[2]"]
    assert "test-rmse" in drawn_by(lambda: xgb.cv({}, data, 2), monkeypatch)
    assert not drawn_by(lambda: xgb.train({"verbosity": 0}, data, 2), monkeypatch)


def test_an_automatic_fit_has_one_bar(long_fits, X, y, monkeypatch):
    drawn = drawn_by(lambda: xgb.XGBRegressor(n_estimators="auto").fit(X, y), monkeypatch)
    assert "Trying settings" in drawn and "held-out rmse" in drawn and drawn.count("\x1b[?25l") == 1


def test_a_notebook_gets_one_output_that_ends_blank(long_fits, X, y, monkeypatch):
    shown = []
    cell = SimpleNamespace(update=lambda value, raw=False: shown.append(value))
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: cell))
    monkeypatch.setattr(rich.console, "_is_jupyter", lambda: True)
    xgb.train({}, xgb.DMatrix(X, y), 2)
    assert "Training" in shown[0]._repr_mimebundle_((), ())["text/html"] and shown[-1] == {"text/plain": ""}


def test_logs_and_short_fits_get_nothing_and_import_nothing(run_python):
    program = """
        import io, sys, numpy as np, hornbeam as xgb
        from hornbeam.training import progress
        from hornbeam.training.automatic import train_automatically

        data = xgb.DMatrix(np.eye(9), np.arange(9))
        for progress.QUIET_SECONDS, is_terminal in (0, False), (1e9, True):
            sys.stderr = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
            train_automatically({}, data)
            print(repr(sys.stderr.getvalue()), "rich" in sys.modules, "sklearn" in sys.modules)
    """
    assert run_python(program) == "'' False False\n" * 2
