"""A worker's part in training: an ordinary Booster on its own rows, which does a round when it is asked."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np

from hornbeam.config import config_context
from hornbeam.core import Booster, DMatrix
from hornbeam.core.arguments import CustomMetric, CustomObjective
from hornbeam.core.booster import booster_from, learner_of, scores_of, verbosity_of
from hornbeam.core.dmatrix import data_of, dmatrix_from
from hornbeam.data.gather import RowGather
from hornbeam.data.pages.paged_table import PagedTable
from hornbeam.data.schema import Schema
from hornbeam.distributed.partitions import LocalPartitions, local_matrix
from hornbeam.errors import HornbeamError, holding_warnings
from hornbeam.model.forest import Tree
from hornbeam.model.model import Model, TrainingInput
from hornbeam.params import Params
from hornbeam.runtime import Array
from hornbeam.runtime.communicator import Communicator
from hornbeam.storage.data import DMatrixData
from hornbeam.storage.values import store_for
from hornbeam.system.cpus import thread_count


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """What every worker is told once, when it starts."""

    evals: list[tuple[int, str]]  # a matrix's number and its name; the training set's number is 0
    obj: CustomObjective | None
    custom_metric: CustomMetric | None
    nthread: int  # 0 for all of the worker's threads
    verbosity: int
    rereads_dtrain: bool  # whether rounds read the training set's values, and not just its bins
    new_settings: frozenset[str]  # the driver's `Learner.new_settings`


class RoundRequest(NamedTuple):
    """The driver's request for a round. The model and parameters are None if the workers have them."""

    model: Model | None
    params: Params | None
    epoch: int | None  # None: only take the model's columns from the data


class RoundResult(NamedTuple):
    """What a round changed in the model, with its scores and warnings."""

    schema: Schema | None
    intercept: Array
    objective_state: dict[str, Array]
    training_input: TrainingInput
    trees: list[Tree]
    scales: list[float] | None  # of all trees, after dropout
    scores: list[tuple[str, str, float]]
    warnings: list[Warning]


def serve_rounds(
    setup: WorkerSetup,
    partitions: list[LocalPartitions],
    communicator: Communicator,
    *,
    threads: int,
    receive: Callable[[], bytes],
    reply: Callable[[bytes], None],
) -> NoReturn:
    """Carry out the driver's requests, until `receive` or the communicator raises an exception.

    `partitions` has an entry for each matrix, and `threads` is how many the launcher allows this worker.
    Only rank 0 talks to the driver: `receive` gives a pickled request, and `reply` takes the pickled result.
    """
    nthread = setup.nthread or threads
    with config_context(nthread=nthread, verbosity=setup.verbosity):
        matrices = [
            local_matrix(
                pieces, spec, communicator, thread_count(nthread), number > 0 or setup.rereads_dtrain
            )
            for number, (spec, pieces) in enumerate(partitions)
        ]
        worker = TrainingWorker(setup, matrices)
        try:
            while True:
                request = communicator.broadcast(receive() if communicator.rank == 0 else None)
                result = worker.carry_out(pickle.loads(request))
                if communicator.rank == 0:
                    reply(pickle.dumps(result))
        finally:
            worker.booster.reset()


class TrainingWorker:
    """One worker's copy of the model, with its own rows of each matrix."""

    def __init__(self, setup: WorkerSetup, matrices: list[DMatrix]) -> None:
        self.booster = Booster()
        self._setup = setup
        self._dtrain = matrices[0]
        self._evals = [(matrices[number], name) for number, name in setup.evals]
        self._objective = setup.obj
        if setup.obj is not None and not self._dtrain.num_row():  # users do not write for no rows
            self._objective = lambda margins, dtrain: (np.empty(0), np.empty(0))
        self._metric = setup.custom_metric and _over_all_rows(setup.custom_metric, self._evals)

    def carry_out(self, request: RoundRequest) -> RoundResult:
        """Do one round, together with the other workers."""
        if request.model is not None:
            self.booster.reset()
            self.booster = booster_from(request.model, Booster)
            learner_of(self.booster).new_settings = set(self._setup.new_settings)
        learner = learner_of(self.booster)
        if request.params is not None:
            learner.set_params(request.params)
        model = learner.model
        old_schema, old_version, old_trees = model.schema, model.forest.version, len(model.forest.trees)
        scores = []
        with verbosity_of(self.booster), holding_warnings() as warnings:
            learner.init_from_data(data_of(self._dtrain))
            if request.epoch is not None:
                self.booster.update(self._dtrain, request.epoch, self._objective)
                scores = scores_of(self.booster, self._evals, self._metric, self._objective is not None)
        return RoundResult(
            schema=None if model.schema is old_schema else model.schema,
            intercept=model.intercept,
            objective_state=model.objective_state,
            training_input=model.training_input,
            trees=model.forest.trees[old_trees:],
            scales=None if model.forest.version is old_version else model.forest.scales,
            scores=scores,
            warnings=warnings,
        )


def _over_all_rows(metric: CustomMetric, evals: list[tuple[DMatrix, str]]) -> CustomMetric:
    """A custom metric that one worker computes from every row, since a mean of parts is wrong for most."""
    gathers = {each: RowGather(data_of(each).targets, data_of(each).communicator) for each, _ in evals}
    wholes = {each: _without_features(data_of(each), gather) for each, gather in gathers.items()}

    def measure(predictions: Array, dmatrix: DMatrix) -> object:
        predictions = gathers[dmatrix].rows(predictions)
        whole = wholes[dmatrix]
        return data_of(dmatrix).communicator.broadcast(None if whole is None else metric(predictions, whole))

    return measure


def _without_features(own: DMatrixData, gather: RowGather) -> DMatrix | None:
    """A DMatrix of all the workers' targets, on the worker that has gathered them."""

    def refuse() -> NoReturn:
        raise HornbeamError(
            "On a cluster, a custom metric sees labels, weights and queries, but no features."
        )

    if gather.targets is None:
        return None
    table = own.features.table()
    assert isinstance(table, PagedTable)
    table = replace(table, read=refuse, rows=gather.count)
    return dmatrix_from(DMatrixData(store_for(table), own.schema, gather.targets))
