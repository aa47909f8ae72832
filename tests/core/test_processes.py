"""Threads, forks and the kernel cache."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hornbeam
from hornbeam.system import cpus
from tests.support.tables import mixed_table

X, Y = mixed_table(20_000)
SMALL_KERNELS = """
import sys
import numpy as np
from hornbeam.binning.binned_matrix import make_bins
from hornbeam.data.table import Dense
from hornbeam.runtime.compiler import shipped
from hornbeam.runtime.team import Team
shipped.archive = lambda: None  # or a wheel would leave the cache nothing to do
bins = make_bins(Dense.of(np.arange(9.0)[:, None]), [], None, 256, Team(1))
print(len(bins.thresholds(0)), "numba" in sys.modules)
"""


def predictions(_=None):
    return hornbeam.train({"nthread": 2}, hornbeam.DMatrix(X, Y), 5).inplace_predict(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_and_continues_its_parents_booster():
    data = hornbeam.DMatrix(X, Y)
    booster = hornbeam.Booster({"nthread": 2}, [data])
    for number in range(3):
        booster.update(data, number)

    def work(out):
        for number in (3, 4):
            booster.update(data, number)
        out.put((booster.inplace_predict(X), predictions()))

    context = multiprocessing.get_context("fork")
    child = context.Process(target=work, args=(out := context.Queue(),), daemon=True)
    child.start()
    assert all(np.array_equal(result, predictions()) for result in out.get(timeout=120))


def test_python_threads_train_at_once():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictions, range(8)))
    assert all(np.array_equal(result, predictions()) for result in results)


def start(cache):
    environment = os.environ | {"HORNBEAM_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", SMALL_KERNELS], env=environment, stdout=subprocess.PIPE, text=True
    )


def printed(process):
    return process.communicate(timeout=200)[0].split()


def test_cold_processes_share_a_cache_that_heals_and_spares_later_ones_the_compiler(tmp_path):
    assert [printed(process)[0] for process in [start(tmp_path) for _ in range(3)]] == ["9"] * 3
    assert printed(start(tmp_path)) == ["9", "False"]
    kernel = next(path for path in tmp_path.glob("*/_transpose*") if not path.suffix)
    kernel.write_bytes(kernel.read_bytes()[:-50])
    assert printed(start(tmp_path)) == ["9", "True"]
    assert printed(start(tmp_path)) == ["9", "False"]


def test_nothing_need_be_writable(tmp_path):
    (tmp_path / "file").touch()  # no folder can be made below it, even by root
    assert printed(start(tmp_path / "file" / "cache")) == ["9", "True"]


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
    ],
)
def test_container_quotas_are_read(tmp_path, membership, files, quota):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.container_quota(tmp_path, tmp_path / "membership") == quota


def test_default_threads_follow_affinity_quota_and_work(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)), raising=False)
    for quota, expected in ((np.inf, 12), (2.5, 2), (0.5, 1)):
        monkeypatch.setattr(cpus, "container_quota", lambda quota=quota: quota)
        assert cpus.thread_count(0) == expected
    assert (cpus.thread_count(5), cpus.thread_count(5, useful=3.2)) == (5, 3)
