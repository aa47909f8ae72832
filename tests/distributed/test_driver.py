"""The driver and its workers under a launcher of threads and queues, with no Dask."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from queue import SimpleQueue

import numpy as np
import pytest

import hornbeam as xgb
from hornbeam.callback import CallbackContainer
from hornbeam.core.categories import table_options
from hornbeam.distributed.allreduce import PairwiseCommunicator
from hornbeam.distributed.driver import Driver, WorkerLost, worker_setup
from hornbeam.distributed.partitions import LocalPartitions, MatrixSpec, make_partition
from hornbeam.distributed.worker import serve_rounds
from hornbeam.errors import HornbeamError

PARAMS = {"max_depth": 3, "subsample": 0.8, "nthread": 1}
DRIVER = -1


class Dismissed(Exception):
    pass


class Threads:
    """An attempt by two workers, which is lost after `lasting` requests."""

    def __init__(self, setup, X, y, lasting):
        self.setup, self.X, self.y, self.lasting = setup, X, y, lasting
        self.queues = {pair: SimpleQueue() for pair in product((DRIVER, 0, 1), repeat=2)}
        self.pool = ThreadPoolExecutor(2)

    def send(self, source, destination, message):
        self.queues[source, destination].put(message)

    def receive(self, destination, source):
        if (message := self.queues[source, destination].get(timeout=300)) is None:
            raise Dismissed
        return message

    def work(self, rank):
        starts = np.array([0, 70, len(self.y)])
        rows = slice(starts[rank], starts[rank + 1])
        pieces = make_partition(rank, data=self.X[rows], label=self.y[rows])
        serve_rounds(
            self.setup,
            [LocalPartitions(MatrixSpec(starts, table_options()), lambda: pieces)],
            PairwiseCommunicator(rank, 2, partial(self.send, rank), partial(self.receive, rank)),
            threads=1,
            receive=partial(self.receive, rank, DRIVER),
            reply=partial(self.send, rank, DRIVER),
        )

    def start(self):
        self.tasks = [self.pool.submit(self.work, rank) for rank in range(2)]

    def ask(self, request):
        if not self.lasting:
            raise WorkerLost
        self.lasting -= 1
        self.send(DRIVER, 0, pickle.dumps(request))
        return pickle.loads(self.receive(DRIVER, 0))

    def dismiss(self):
        for queue in self.queues.values():
            queue.put(None)
        self.pool.shutdown()
        assert all(isinstance(task.exception(), Dismissed) for task in self.tasks)


def train_in_threads(X, y, lastings):
    booster, container, lastings = xgb.Booster(PARAMS), CallbackContainer([]), iter(lastings)
    setup = worker_setup(booster, len(y), [(0, "train")], None, None)
    driver = Driver(lambda: Threads(setup, X, y, next(lastings)), retry=1)
    return driver.train(booster, 5, container), container.history


@pytest.mark.parametrize("lastings", [[9], [3, 1, 9]])
def test_the_model_is_that_of_one_process_whichever_attempts_are_lost(lastings, X, y):
    dtrain, expected_history = xgb.DMatrix(X, y), {}
    expected = xgb.train(
        PARAMS, dtrain, 5, evals=[(dtrain, "train")], evals_result=expected_history, verbose_eval=False
    )
    booster, history = train_in_threads(X, y, lastings)
    assert (booster.save_raw(), history) == (expected.save_raw(), expected_history)


def test_the_finished_rounds_outlive_the_last_retry(X, y):
    with pytest.raises(HornbeamError, match="lost in each of 2 attempts") as caught:
        train_in_threads(X, y, [3, 0])
    assert caught.value.booster.num_boosted_rounds() == len(caught.value.history["train"]["rmse"]) == 2


def test_nothing_here_imports_dask(run_python):
    program = """
        import sys, hornbeam.distributed.allreduce, hornbeam.distributed.driver
        print({"dask", "distributed"} & sys.modules.keys())
    """
    assert run_python(program).strip() == "set()"
