"""A worker's part in training: an ordinary Booster on its own rows, which does a round when it is told to."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker, secede

from hornbeam.config import config_context, requested_threads
from hornbeam.core import Booster, DMatrix
from hornbeam.core.booster import booster_from, learner_of, scores_of, verbosity_of
from hornbeam.core.dmatrix import data_of, dmatrix_from
from hornbeam.dask.partitions import PARTITION, POSITIONS, LocalPartitions, Piece, local_matrix
from hornbeam.dask.transport import CLIENT, Channel, Interrupted, posts_of
from hornbeam.data.gather import RowGather
from hornbeam.data.pages.paged_table import PagedTable
from hornbeam.data.schema import Schema
from hornbeam.distributed.allreduce import PairwiseCommunicator
from hornbeam.errors import HornbeamError, holding_warnings
from hornbeam.model.forest import Tree
from hornbeam.model.model import Model, TrainingInput
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import store_for
from hornbeam.system.cpus import thread_count


@dataclass(frozen=True)
class WorkerJob:
    evals: list[tuple[int, str]]  # a matrix's number and its name; the training set's is 0
    obj: Callable[..., Any] | None
    custom_metric: Callable[..., Any] | None
    nthread: int
    verbosity: int
    new_settings: frozenset[str] = frozenset()  # the client's `Learner.new_settings`


class RoundRequest(NamedTuple):
    """Only what the workers do not have yet."""

    model: Model | None
    params: Params | None
    epoch: int | None  # None: only meet the data


class RoundResult(NamedTuple):
    """What an order changed."""

    schema: Schema | None
    intercept: Array
    objective_state: dict[str, Array]
    training_input: TrainingInput
    trees: list[Tree]
    scales: list[float] | None  # of all trees, after dropout
    scores: list[tuple[str, str, float]]
    warnings: list[Warning]


class TrainingWorker:
    def __init__(self, job: WorkerJob, matrices: list[DMatrix]) -> None:
        self._job, self._dtrain, self.booster = job, matrices[0], Booster()
        self._evals = [(matrices[number], name) for number, name in job.evals]
        self._metric = job.custom_metric and _over_all_rows(
            job.custom_metric, [data for data, _ in self._evals]
        )

    def carry_out(self, order: RoundRequest) -> RoundResult:
        if order.model is not None:
            self.booster.reset()
            self.booster = booster_from(order.model)
            learner_of(self.booster).new_settings = set(self._job.new_settings)
        booster = self.booster
        if order.params is not None:
            learner_of(booster).set_params(order.params)
        model = learner_of(booster).model
        schema, version, known = model.schema, model.forest.version, len(model.forest.trees)
        scores = []
        with verbosity_of(booster), holding_warnings() as warnings:
            learner_of(booster).init_from_data(data_of(self._dtrain))
            if order.epoch is not None:
                booster.update(self._dtrain, order.epoch, self._objective())
                scores = scores_of(booster, self._evals, self._metric, self._job.obj is not None)
        return RoundResult(
            None if model.schema is schema else model.schema,
            model.intercept,
            model.objective_state,
            model.training_input,
            model.forest.trees[known:],
            None if model.forest.version is version else model.forest.scales,
            scores,
            warnings,
        )

    def _objective(self) -> Callable[..., Any] | None:
        if self._job.obj is None or self._dtrain.num_row():
            return self._job.obj
        return lambda margins, dtrain: (np.empty(0), np.empty(0))  # users do not write for no rows


def _over_all_rows(metric: Callable[..., Any], matrices: list[DMatrix]) -> Callable[[Array, DMatrix], Any]:
    """A mean of the workers' scores would be wrong for most metrics, so one worker scores every row."""
    gatherings = {data: RowGather(data_of(data).targets, data_of(data).communicator) for data in matrices}
    wholes = {data: _without_features(data_of(data), each) for data, each in gatherings.items()}

    def measure(predictions: Array, data: DMatrix) -> Any:
        predictions, whole = gatherings[data].rows(predictions), wholes[data]
        return data_of(data).communicator.broadcast(None if whole is None else metric(predictions, whole))

    return measure


def _without_features(own: DMatrixData, gathering: RowGather) -> DMatrix | None:
    def refuse() -> Any:
        raise HornbeamError(
            "On a cluster, a custom metric sees labels, weights and queries, but no features."
        )

    if gathering.targets is None:
        return None
    table = own.features.table()
    assert isinstance(table, PagedTable)
    table = replace(table, read=refuse, rows=gathering.count)
    return dmatrix_from(DMatrixData(store_for(table), own.schema, gathering.targets))


def serve(attempt: str, job: WorkerJob, holdings: list[LocalPartitions]) -> None:
    """The task that each worker runs until the client closes its post."""
    worker = get_worker()
    if (post := posts_of(worker).get(attempt)) is None:
        return
    post.has_started = True
    communicator = PairwiseCommunicator(post.rank, post.size, post.send, post.receive)
    try:
        secede()  # two trainings that each held some workers' only thread would wait for each other
        with config_context(nthread=job.nthread or worker.state.nthreads, verbosity=job.verbosity):
            _follow_orders(
                post,
                communicator,
                TrainingWorker(job, [_matrix(worker, each, communicator) for each in holdings]),
            )
    except Interrupted:
        pass
    except BaseException:
        post.has_failed = True
        raise
    finally:
        post.leave()
        worker.log_event(
            "hornbeam",
            {"rank": post.rank, "messages": communicator.sent_messages, "bytes": communicator.sent_bytes},
        )


def _follow_orders(post: Channel, communicator: Communicator, member: TrainingWorker) -> None:
    try:
        while True:
            order = communicator.broadcast(None if communicator.rank else post.receive(CLIENT))
            report = member.carry_out(pickle.loads(order))
            if not communicator.rank:
                post.send(CLIENT, pickle.dumps(report))
    finally:
        member.booster.reset()


def _matrix(worker: Worker, holding: LocalPartitions, communicator: Communicator) -> DMatrix:
    def pieces() -> Iterator[Piece]:
        # Fetched anew for each pass, so that Dask is free to spill them in between.
        for key in holding.keys:
            share: Any = worker.data.get(key)
            if share is None:
                raise Interrupted
            yield from map(partial(_of_known_size, holding.spec.starts), share)

    threads = thread_count(requested_threads(None))
    return local_matrix(pieces, holding.spec, communicator, threads, holding.is_read_often)


def _of_known_size(starts: Array, piece: Piece) -> Piece:
    number, positions = piece[PARTITION], piece[POSITIONS]
    if isinstance(positions, range) and len(positions) != (rows := starts[number + 1] - starts[number]):
        raise HornbeamError(
            f"Partition {number} had {rows} rows, but {len(positions)} when it was computed again."
        )
    return piece
