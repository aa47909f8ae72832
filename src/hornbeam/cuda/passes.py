"""Sampling rows and quantizing gradients on a device, by the host's own steps: a thread is a small shard."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.cuda.launch import Launch, ThreadIndex, across_block, across_grid, clear_shared, intrinsics
from hornbeam.cuda.memory import DeviceArray, DeviceMirrors, Program
from hornbeam.runtime import Array, Kernel, Record, compiled
from hornbeam.runtime.callbacks import PythonCallbacks
from hornbeam.tree.passes import TALLY_FIELDS, RowPasses, ShardStep, as_integers

SHARD_ROWS = 64  # `team.share` makes no smaller shards


class ShardArgs(Record):
    """A step, its own arguments, and where its shards' tallies are reduced."""

    step: ShardStep
    args: Record
    tallies: DeviceArray  # `args.tallies` as (shards, TALLY_FIELDS) integers
    reduced: DeviceArray  # (TALLY_FIELDS,)


@compiled
def _reduce(tallies: Any, field: int, value: int, takes_max: int) -> None:
    if takes_max:
        intrinsics.atomic_max(tallies, field, value)
    else:
        intrinsics.atomic_add(tallies, field, value)


@compiled
def _clear(work: ShardArgs, at: ThreadIndex, takes_max: int) -> None:
    clear_shared(at, TALLY_FIELDS)


@compiled
def _run_shards(work: Any, at: ThreadIndex, takes_max: int) -> None:
    for shard in across_grid(at, len(work.tallies)):
        tally = work.tallies[shard]
        tally[0:TALLY_FIELDS] = 0
        work.step(work.args, shard, 0)
        for field in range(TALLY_FIELDS):
            if tally[field]:
                _reduce(at.shared, field, tally[field], takes_max)


@compiled
def _reduce_blocks(work: ShardArgs, at: ThreadIndex, takes_max: int) -> None:
    for field in across_block(at, 0, TALLY_FIELDS):
        _reduce(work.reduced, field, at.shared[field], takes_max)


RUN_SHARDS = Program((_clear, _run_shards, _reduce_blocks), 64, TALLY_FIELDS)


class DevicePasses(RowPasses):
    """Passes with one launch each."""

    def __init__(self, rows: int, mirrors: DeviceMirrors, callbacks: PythonCallbacks) -> None:
        self.mirrors, self._callbacks = mirrors, callbacks
        self._shards = -(-rows // SHARD_ROWS)
        self._reduced = mirrors.device.empty(TALLY_FIELDS, np.int64)

    def tallies(self, dtype: np.dtype) -> Any:
        return self.mirrors.device.empty(self._shards, dtype)

    def planes(self, count: int, rows: int) -> Any:
        return self.mirrors.device.empty((count, rows), np.int64)

    def _launcher(
        self, step: ShardStep, args: Any, inputs: tuple[Array, ...], takes_max: bool
    ) -> Callable[[], None]:
        shape = self._shards, TALLY_FIELDS
        integers = DeviceArray(self.mirrors.device, args.tallies.memory, shape, np.dtype(np.int64))
        launch = Launch(RUN_SHARDS, ShardArgs(step, args, integers, self._reduced), self.mirrors)

        def send_and_launch() -> None:
            self.mirrors.send(*inputs)
            launch.over(self._shards, takes_max)

        return send_and_launch

    def run(self, step: ShardStep, args: Any, inputs: tuple[Array, ...]) -> Kernel:
        return self._callbacks.as_kernel(self._launcher(step, args, inputs, False))

    def allreduce(
        self, step: ShardStep, args: Any, inputs: tuple[Array, ...], operation: np.ufunc, out: Array
    ) -> Kernel:
        launch = self._launcher(step, args, inputs, operation is np.maximum)

        def launch_and_fetch() -> None:
            self._reduced.clear()
            launch()
            self._reduced.fetch(as_integers(out)[0])

        return self._callbacks.as_kernel(launch_and_fetch)
