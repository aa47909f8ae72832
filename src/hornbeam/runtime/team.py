"""A team of threads that share the tasks of a step without leaving compiled code.

The calling thread leads. It deals a step's tasks into one queue per thread, empties its own, and then
takes whatever the others have not started. It therefore waits only for tasks in progress: a helper that
is asleep, descheduled, lost in a fork or never started costs parallelism and nothing else.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from hornbeam.runtime import Array, Kernel, Record, aligned, compiled, invoke, machine
from hornbeam.runtime.compiler.target import FAULT
from hornbeam.system.threads import Started, start_compiled
from hornbeam.system.threads import start as start_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread has a row of the board to itself, and row 0 also holds what the team shares.
QUEUE, STOPPED = 0, 1  # a queue is (end << 32) + next
STEP, FINISHED, FAILED = 8, 16, 17
ROW_WIDTH = 32

SPINS_BEFORE_YIELDING = 4_000
SPINS_BEFORE_LEAVING = 14_000  # a few milliseconds, nearly all of them spent yielding


class WorkQueues(Record):
    rows: Array  # (threads, ROW_WIDTH) int64


@compiled
def _has_tasks(queue: int) -> bool:
    return queue & 0xFFFFFFFF < queue >> 32


@compiled
def _work(queues: WorkQueues, thread: int) -> None:
    """Run tasks from this thread's queue and then from the others', until none is left."""
    shared, threads, done = queues.rows[0], len(queues.rows), 0
    for turn in range(threads):
        row = queues.rows[thread + turn if thread + turn < threads else thread + turn - threads]
        queue = machine.atomic_load(row, QUEUE)
        while _has_tasks(queue):
            if machine.compare_and_swap(row, QUEUE, queue, queue + 1):
                # The step cannot end while this task is unfinished, so what is read here belongs to it.
                if not machine.attempt(machine.atomic_load(shared, STEP), queue & 0xFFFFFFFF, thread):
                    machine.atomic_store(shared, FAILED, 1)
                done += 1
            queue = machine.atomic_load(row, QUEUE)
    if done:
        machine.atomic_add(shared, FINISHED, done)


@compiled
def _dispatch(queues: WorkQueues, step: int, tasks: int) -> int:
    shared, threads = queues.rows[0], min(len(queues.rows), tasks)
    if threads <= 1:
        for task in range(tasks):
            invoke(step, task, 0)
        return 0
    goal = machine.atomic_load(shared, FINISHED) + tasks
    machine.atomic_store(shared, STEP, step)
    for thread in range(threads):
        first, end = tasks * thread // threads, tasks * (thread + 1) // threads
        machine.atomic_store(queues.rows[thread], QUEUE, (end << 32) + first)
    _work(queues, 0)
    spins = 0
    while machine.atomic_load(shared, FINISHED) < goal:
        spins += 1
        if spins > 50 * SPINS_BEFORE_YIELDING:
            machine.yield_processor()
    if machine.atomic_load(shared, FAILED):
        machine.atomic_store(shared, FAILED, 0)
        return FAULT
    return 0


@compiled
def _serve(queues: WorkQueues, thread: int) -> None:
    own, spins = queues.rows[thread], 0
    while spins < SPINS_BEFORE_LEAVING and not machine.atomic_load(own, STOPPED):
        spins += 1
        if _has_tasks(machine.atomic_load(own, QUEUE)):
            _work(queues, thread)
            spins = 0
        elif spins > SPINS_BEFORE_YIELDING:
            machine.yield_processor()


@compiled
def parallel(team: Kernel | None, step: Kernel | None, tasks: int) -> None:
    """Run `step(task, thread)` for each task below `tasks`. `team` is a `Team.dispatch`."""
    invoke(team, step, tasks)


def _map_on_threads(function: Callable[[Item], Result], items: list[Item], threads: int) -> list[Result]:
    """`function` of each item, on the caller's thread and on as many of the others as will start."""
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors[index] = error
                waiting.clear()

    helpers = []
    try:
        for number in range(1, threads):
            if (helper := start_thread(work, number)) is None:
                break
            helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        # Ctrl-C comes first, and then the error that one thread alone would have met.
        first = min(errors, key=lambda index: (isinstance(errors[index], Exception), index))
        raise errors.pop(first)
    return [results[index] for index in range(len(items))]


class Team:
    """Up to `size` threads, for one caller at a time. Helpers start on demand and leave when idle."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._queues = WorkQueues(aligned((size, ROW_WIDTH), np.int64, zeroed=True))
        self.dispatch = Kernel(_dispatch, self._queues)
        self._helpers: list[Started | None] = [None] * (size - 1)

    def start(self) -> None:
        """Start any missing helper. Call this before a kernel that uses `parallel`."""
        for index, helper in enumerate(self._helpers):
            if helper is None or not helper.is_alive():
                self._queues.rows[index + 1, STOPPED] = 0
                serve = partial(Kernel(_serve, self._queues), index + 1)
                self._helpers[index] = start_compiled(serve, index + 1)
                if self._helpers[index] is None:
                    break

    def run(self, step: Kernel, tasks: int) -> None:
        """Run `step(task, thread)` for each task below `tasks`."""
        if tasks > 1:
            self.start()
        self.dispatch(step, tasks)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, for work that NumPy does with the GIL released."""
        items = list(items)
        if self.size == 1 or len(items) <= 1:
            return [function(item) for item in items]
        self.stop()
        return _map_on_threads(function, items, min(self.size, len(items)))

    def stop(self) -> None:
        self._queues.rows[:, STOPPED] = 1
        for helper in self._helpers:
            if helper is not None and helper.is_alive():
                helper.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.stop()


@compiled
def share(size: int, part: int, parts: int) -> tuple[int, int]:
    """The bounds of one of `parts` nearly equal pieces of `range(size)`. Inner bounds are multiples of 64."""
    blocks = (size + 63) // 64
    return min(size, blocks * part // parts * 64), min(size, blocks * (part + 1) // parts * 64)
