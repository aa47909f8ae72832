"""Training on a local Dask cluster of one-thread workers, in turns with xgboost.dask, and what they send.

    python -m benchmarks.cluster [--rows N] [--rounds N] [--workers N] [--repeats N]

A time runs from partitions in the workers' memory to the model on the client, so it includes binning.
With `--repeats 0`, only the traffic is measured.
"""

import argparse
import time
from importlib import import_module
from statistics import median

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from benchmarks.timing import trial

COLUMNS, PARTITIONS_A_WORKER, TRAFFIC_ROUNDS = 28, 4, 10
PARAMS = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.1, "max_bin": 256}


def make_rows(rows, seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, COLUMNS), np.float32)
    signal = X[:, ::4].sum(axis=1) / 3 + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3])
    return X, (signal + random.normal(size=rows) > 0).astype(np.float32)


def spread(client, rows):
    """As many rows on each worker."""
    addresses, blocks = list(client.nthreads()) * PARTITIONS_A_WORKER, []
    for seed, address in enumerate(addresses):
        parts = make_rows(rows // len(addresses), seed)
        futures = client.scatter(list(parts), workers=[address])
        wait(futures)
        blocks.append(
            [da.from_delayed(each, part.shape, part.dtype) for each, part in zip(futures, parts, strict=True)]
        )
    return [da.concatenate(column) for column in zip(*blocks, strict=True)]


def fit(name, client, data, rounds):
    library = import_module(f"{name}.dask")
    return library.train(client, PARAMS, library.DaskQuantileDMatrix(client, *data), rounds)["booster"]


def traffic(client, data, rounds):
    """The messages and bytes that the busiest worker sends in a whole training."""
    before, workers = len(client.get_events("hornbeam")), len(client.nthreads())
    fit("hornbeam", client, data, rounds)
    while len(events := client.get_events("hornbeam")[before:]) < workers:
        time.sleep(0.1)
    return np.max([(event["messages"], event["bytes"]) for _, event in events], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"rows": 2_000_000, "rounds": 100, "workers": 2, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=options.workers, threads_per_worker=1, **places) as cluster,
        Client(cluster) as client,
    ):
        data = spread(client, options.rows)
        first, more = (traffic(client, data, rounds) for rounds in (1, 1 + TRAFFIC_ROUNDS))  # and compiles
        each = (more - first) / TRAFFIC_ROUNDS
        print("| Workers | Rows | Messages a round | MB a round | Messages at the start | MB at the start |")
        print("| ---: " * 6 + "|")
        figures = " | ".join(f"{messages:.0f} | {size / 1e6:.2f}" for messages, size in (each, first - each))
        print(f"| {options.workers} | {options.rows:,} | {figures} |\n", flush=True)
        if options.repeats:
            compare(client, data, options.rounds, options.repeats)


def compare(client, data, rounds, repeats):
    fit("xgboost", client, data, 1)
    trials = {"hornbeam": [], "xgboost": []}
    for _ in range(repeats):
        for name, own in trials.items():
            own.append(trial(lambda name=name: fit(name, client, data, rounds)))
    seconds = {name: median(each.seconds for each in own) for name, own in trials.items()}
    X, y = make_rows(200_000, 2**31)
    print("| Library | Seconds | x XGBoost | Test loss |\n| --- | ---: | ---: | ---: |")
    for name, own in trials.items():
        chances = own[0].result.inplace_predict(X)
        loss = -np.log(np.where(y, chances, 1 - chances)).mean()
        print(
            f"| {name}.dask | {seconds[name]:.1f} | {seconds['xgboost'] / seconds[name]:.1f} | {loss:.4f} |"
        )


if __name__ == "__main__":
    main()
