"""Train on three worker processes, lose one of them midway, and end with the model of a single process."""

import os
import signal

import dask.array as da
from distributed import Client, LocalCluster

import hornbeam as xgb
from hornbeam import dask as dxgb

PARAMS = {"objective": "binary:logistic", "max_depth": 4, "subsample": 0.8}
ROUNDS = 20


class KillAWorker(xgb.callback.TrainingCallback):
    def __init__(self, client):
        self.client = client

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 7:
            held = self.client.has_what()
            address = max(held, key=lambda worker: len(held[worker]))
            print(f"Killing the worker at {address}.")
            os.kill(self.client.run(os.getpid)[address], signal.SIGTERM)


def main():
    random = da.random.default_rng(0)
    X = random.normal(size=(120_000, 10), chunks=(10_000, 10))
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=len(X), chunks=10_000) > 0

    cluster = LocalCluster(
        n_workers=3, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        dtrain = dxgb.DaskDMatrix(client, X[:100_000], y[:100_000])
        dtest = dxgb.DaskDMatrix(client, X[100_000:], y[100_000:])
        result = dxgb.train(
            client,
            PARAMS,
            dtrain,
            ROUNDS,
            evals=[(dtest, "test")],
            verbose_eval=5,
            callbacks=[KillAWorker(client)],
        )
        chances = dxgb.predict(client, result, dtest).compute()

    X, y = da.compute(X, y)
    alone = xgb.train(PARAMS, xgb.DMatrix(X[:100_000], y[:100_000]), ROUNDS)
    print(f"Test accuracy: {((chances > 0.5) == y[100_000:]).mean():.3f}")
    print("The same bits as in one process:", result["booster"].save_raw() == alone.save_raw())


if __name__ == "__main__":
    main()
