"""Training from pages on disk, beside XGBoost's external memory and our own training in memory.

    python -m benchmarks.large_data [--rows N] [--rounds N] [--folder PATH]

Each run is a process of its own, on Linux. The default size needs 16 GB of disk, and 16 GB of memory for the
run in memory. A *cold* run drops each page from the system's cache once it is read, as if none would fit.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.timing import megabytes

COLUMNS, BATCH_ROWS = 100, 100_000
PARAMS = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.1, "nthread": 2}


def make_batch(number):
    random = np.random.default_rng(number)
    X = random.standard_normal((BATCH_ROWS, COLUMNS), np.float32)
    signal = X[:, ::10].sum(axis=1) / 3 + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3])
    return X, (signal + random.normal(size=BATCH_ROWS) > 0).astype(np.float32)


def read_batch(folder, number, few_values=False):
    X, y = (np.load(folder / f"{name}{number}.npy") for name in "Xy")
    return np.rint(X, out=X) if few_values else X, y


def _iterator(library, folder, batches, few_values):
    class Files(library.DataIter):
        position = 0

        def reset(self):
            self.position = 0

        def next(self, input_data):
            if self.position == batches:
                return False
            X, y = read_batch(folder, self.position, few_values)
            input_data(data=X, label=y)
            self.position += 1
            return True

    return Files(cache_prefix=str(folder / "cache"))


def _go_cold(reads_ahead):
    from hornbeam.data.pages.page_files import PageFiles

    read = PageFiles.read

    def read_and_drop(files, page, arrays):
        read(files, page, arrays)
        with open(files._path(page), "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    PageFiles.read = read_and_drop
    if not reads_ahead:
        PageFiles.read_ahead = lambda *_: None


def run(folder, rows, rounds, name="hornbeam", in_memory=False, few_values=False, cold=None, **options):
    library, batches = import_module(name), rows // BATCH_ROWS
    start = time.perf_counter()
    if in_memory:
        X, y = np.empty((batches, BATCH_ROWS, COLUMNS), np.float32), np.empty((batches, BATCH_ROWS))
        for number in range(batches):
            X[number], y[number] = read_batch(folder, number)
        data = library.QuantileDMatrix(X.reshape(-1, COLUMNS), y.ravel(), nthread=2)
        del X
    else:
        data = library.ExtMemQuantileDMatrix(
            _iterator(library, folder, batches, few_values), nthread=2, **options
        )
    binning = time.perf_counter() - start
    disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.suffix != ".npy")
    if cold is not None:
        os.sync()
        _go_cold(cold == "read ahead")
        library.train(PARAMS, data, 1)
    start = time.perf_counter()
    model = library.train(PARAMS, data, rounds)
    boosting, peak = time.perf_counter() - start, megabytes("VmHWM")
    X, y = make_batch(2**31)
    chances = model.inplace_predict(np.rint(X) if few_values else X)
    return binning, boosting, peak, disk / 2**20, -np.log(np.where(y, chances, 1 - chances)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--folder", help="where the batches and pages go")
    parser.add_argument("--only", nargs="+", default=[""], help="the runs whose names contain one of these")
    options = parser.parse_args()
    rows, tenth = options.rows, options.rows // 10
    few = {"few_values": True}
    runs = [
        ("Pages", rows, {}),
        ("XGBoost, external memory", rows, {"name": "xgboost"}),
        ("In memory", rows, {"in_memory": True}),
        ("Pages, a tenth", tenth, {}),
        ("Cold", tenth, {"cold": "read ahead"}),
        ("Cold, no reading ahead", tenth, {"cold": "plain"}),
        ("Few values, cached", tenth, few),
        ("Few values, cached, compressed", tenth, few | {"compress": True}),
        ("Few values, cold", tenth, few | {"cold": "read ahead"}),
        ("Few values, cold, compressed", tenth, few | {"cold": "read ahead", "compress": True}),
    ]
    print("| Run | Rows | Binning, s | Boosting, s | Peak memory, MB | Disk, MB | Test loss |")
    print("| --- |" + " ---: |" * 6)
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        folder = Path(name)
        for number in range(rows // BATCH_ROWS):
            for part, values in zip("Xy", make_batch(number), strict=True):
                np.save(folder / f"{part}{number}.npy", values)
        os.sync()
        for settings in ({}, {"in_memory": True}, few):  # compiles
            pool.submit(run, folder, 3 * BATCH_ROWS, 2, **settings).result()
        for title, size, settings in runs:
            if any(part in title for part in options.only):
                figures = pool.submit(run, folder, size, options.rounds, **settings).result()
                line = "{:.1f} | {:.1f} | {:,.0f} | {:,.0f} | {:.4f}".format(*figures)
                print(f"| {title} | {size:,} | {line} |", flush=True)


if __name__ == "__main__":
    main()
