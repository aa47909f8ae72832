"""An install from a wheel compiles nothing, whatever it is asked to do on the CPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hornbeam
from hornbeam.runtime.compiler import shipped
from hornbeam.runtime.compiler.target import TARGETS, host
from tests.fuzz.cases import CHOSEN_JOBS
from tests.fuzz.subprocesses import run_cases
from tests.test_docs import CODE, PAGES, ROOT, text_of

INSTALLED = Path(hornbeam.__file__).parent
PAGES_THAT_COMPILE = ("objectives.md", "architecture.md")  # they write kernels of their own
FIT = "import hornbeam as xgb; print(len(xgb.train({}, xgb.DMatrix([[0], [1]], [0, 1]), 1).save_raw()))"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HORNBEAM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_without_numba(tmp_path, monkeypatch, cache):
    """Runs Python with an empty cache. Neither it nor a process that it starts can import Numba."""
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba" / "__init__.py").write_text("raise SystemExit('Numba was imported')")
    (tmp_path / "numba" / "_version.py").touch()  # which names the cache's folder
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [tmp_path, INSTALLED.parent])))
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "Numba is compiling" not in result.stderr
        return result.stdout

    return run


def test_the_wheel_has_every_target_of_this_system_and_the_best_is_used():
    own = [name for name, target in TARGETS.items() if target.system == host().system]
    assert sorted(path.stem for path in (INSTALLED / "kernels").iterdir()) == sorted(own)
    assert shipped.archive().comment.decode() == next(shipped.targets_for(host()))


@pytest.mark.parametrize("cases", [CHOSEN_JOBS, ["job:0-100"], ["job:100-200"], ["bad-input:0-1000"]])
def test_generated_jobs_compile_nothing(cases):
    run_cases("--shipped", *cases)


def test_every_target_that_this_machine_can_run_gives_the_same_bits(tmp_path):
    digests = []
    for name in shipped.targets_for(host()):
        run_cases("--shipped", "--digests", tmp_path / name, *CHOSEN_JOBS, NUMBA_CPU_NAME=TARGETS[name].cpu)
        digests.append(json.loads((tmp_path / name).read_text()))
    assert digests[0]
    assert all(each == digests[0] for each in digests)


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_examples_compile_nothing(path, run_without_numba, cache):
    if "import xgboost" in text_of(path):
        pytest.importorskip("xgboost").XGBModel  # noqa: B018 - a stand-in skips the test here
    run_without_numba(path)
    assert not cache.exists()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CODE.search(text_of(page)) and page.name not in PAGES_THAT_COMPILE],
    ids=lambda page: page.name,
)
def test_the_manual_compiles_nothing(page, run_without_numba, cache):
    if "import xgboost" in text_of(page):
        pytest.importorskip("xgboost").XGBModel  # noqa: B018
    Path("page.py").write_text("\n".join(CODE.findall(text_of(page))), "utf-8")
    run_without_numba("page.py")
    assert not cache.exists()


def test_warmup_finds_nothing_to_compile(run_without_numba):
    assert "The install has brought the machine code" in run_without_numba("-m", "hornbeam.cli", "warmup")


@pytest.mark.parametrize("name", ["model.ubj", "model.json"])
def test_answering_one_row_imports_no_large_library(name, X, y, run_without_numba):
    booster = hornbeam.train({"objective": "binary:logistic"}, hornbeam.DMatrix(X, y > 0), 30)
    booster.save_model(name)
    program = f"""if True:
        import sys, numpy, hornbeam
        print(float(hornbeam.Booster(model_file={name!r}).inplace_predict(numpy.ones((1, 3)))[0]))
        print(*sorted({{"numba", "scipy", "sklearn"}} & set(sys.modules)))
    """
    assert run_without_numba("-c", program).split() == [
        str(float(booster.inplace_predict(np.ones((1, 3)))[0]))
    ]


def test_a_kernel_whose_source_has_changed_is_compiled_and_says_so(tmp_path, cache):
    shutil.copytree(INSTALLED, tmp_path / "hornbeam")

    def fit():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([sys.executable, "-c", FIT], env=environment, capture_output=True, check=True)

    before = fit()
    with open(tmp_path / "hornbeam" / "tree" / "queue.py", "a", encoding="utf-8") as source:
        source.write("# edited\n")
    after = fit()
    assert (before.stderr, before.stdout) == (b"", after.stdout)
    assert b"Numba is compiling" in after.stderr
    assert [path.name.partition("_")[0] for path in cache.glob("*/*") if not path.suffix] == ["grow"]
