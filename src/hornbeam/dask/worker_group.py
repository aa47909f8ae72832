"""The workers as the client sees them: starting them, giving orders, and noticing when one is lost."""

import asyncio
import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from hornbeam.dask import transport
from hornbeam.dask.matrix import DaskDMatrix
from hornbeam.dask.member import RoundRequest, RoundResult, WorkerJob, serve
from hornbeam.dask.partitions import LocalPartitions
from hornbeam.errors import HornbeamError

WATCH_SECONDS, CLOSING_SECONDS = 0.5, 10.0
PING_SECONDS = 10.0  # at most, between pings in a long round
STALLED_ADVICE = (
    "It may be paused for lack of memory, busy with other tasks, or frozen. "
    "Free or restart it, or raise the timeout in coll_cfg."
)


class WorkerLost(Exception):
    """The attempt is over, and another may succeed."""


def locate(client: Client, shares: list[Future], timeout: float) -> dict[Any, str]:
    """A worker that holds each share. Dask may be computing some again, with `timeout` for each."""
    most_held, deadline = -1, 0.0
    while True:
        holders = {}
        with suppress(futures.CancelledError):  # reported below
            holders = client.who_has(shares)
        held = sum(bool(holders.get(share.key)) for share in shares)
        if held == len(shares):
            break
        for share in shares:
            if share.status in ("error", "cancelled"):
                cause = share.exception() if share.status == "error" else None
                reason = "it was scattered, or its future was cancelled" if cause is None else repr(cause)
                raise HornbeamError(
                    f"Some of the data is lost and cannot be computed again: {reason}."
                ) from cause
        if held > most_held:
            most_held, deadline = held, time.monotonic() + timeout
        if time.monotonic() > deadline:
            raise HornbeamError(
                f"{len(shares) - held} partitions are lost, and none came back in {timeout:g} seconds. "
                "Check that the cluster has workers, or raise the timeout in coll_cfg."
            )
        time.sleep(WATCH_SECONDS / 5)
    chosen: dict[Any, str] = {}
    loads: Counter[str] = Counter()
    for share in shares:
        chosen[share.key] = worker = min(holders[share.key], key=loads.__getitem__)
        loads[worker] += 1
    return chosen


class Watchdog:
    """Pings the workers while a round goes on. A round may take any time, so long as they all answer."""

    def __init__(
        self, addresses: list[str], ping: Callable[[str], "futures.Future[dict[str, bool]]"], timeout: float
    ) -> None:
        self._addresses, self._ping, self._timeout = addresses, ping, timeout
        self._last_pinged = time.monotonic()
        self._pings: dict[str, futures.Future[dict[str, bool]]] = {}  # that are on their way
        self._asked_since: dict[str, float] = {}  # of the workers that have yet to say that they are at work

    def stalled(self) -> list[str]:
        """The workers that have been silent, or have not started, for `timeout` seconds."""
        now = time.monotonic()
        for address in [address for address, ping in self._pings.items() if ping.done()]:
            if self._pings.pop(address).result().get(address):
                del self._asked_since[address]
        if now - self._last_pinged > min(self._timeout / 4, PING_SECONDS):
            self._last_pinged = now
            for address in self._addresses:
                if address not in self._pings:
                    self._pings[address] = self._ping(address)
                    self._asked_since.setdefault(address, now)
        return [address for address, since in self._asked_since.items() if now - since > self._timeout]


class WorkerGroup:
    """One attempt, by the workers that hold the data when it begins."""

    def __init__(self, client: Client, matrices: list[tuple[DaskDMatrix, bool]], timeout: float) -> None:
        """Each matrix comes with whether its values are read in every round."""
        self._client, self._attempt, self._matrices = client, uuid4().hex, matrices
        self._places = locate(client, [share for matrix, _ in matrices for share in matrix._shares], timeout)
        self._addresses = list(dict.fromkeys(self._places.values()))
        self._tasks: dict[str, Future] = {}
        self._timeout = timeout
        self._stalled: list[str] = []

    def start(self, job: WorkerJob) -> None:
        holdings: dict[str, list[LocalPartitions]] = defaultdict(list)
        for matrix, is_read_often in self._matrices:
            for address in self._addresses:
                holdings[address].append(LocalPartitions(matrix._spec, [], is_read_often))
            for share in matrix._shares:
                holdings[self._places[share.key]][-1].keys.append(share.key)
        self._open_posts()
        for rank, address in enumerate(self._addresses):
            self._tasks[address] = self._client.submit(
                _Call(self._attempt, job, holdings[address]),
                key=transport.task_key(self._attempt, rank),
                workers=[address],
            )

    def _open_posts(self) -> None:
        calls = {}
        for address in self._addresses:
            opening = self._client.run(
                transport.open_post, self._attempt, self._addresses, workers=[address], asynchronous=True
            )
            calls[address] = self._in_background(opening)
        deadline = time.monotonic() + self._timeout
        while futures.wait(calls.values(), WATCH_SECONDS).not_done:
            if self._present() != self._addresses:
                raise WorkerLost
            if time.monotonic() > deadline:
                self._give_up_on([address for address, call in calls.items() if not call.done()])
        try:
            for call in calls.values():
                call.result()
        except OSError as error:
            raise WorkerLost from error

    def _give_up_on(self, stalled: list[str]) -> None:
        """An error, if any worker has stalled. A new attempt would not help, since it has the data."""
        self._stalled = stalled
        if stalled:
            raise HornbeamError(
                f"The worker {stalled[0]} has taken no part for {self._timeout:g} seconds. {STALLED_ADVICE}"
            )

    def ask(self, order: RoundRequest) -> RoundResult:
        call = self._tell(self._addresses[:1], op=transport.ORDER, order=pickle.dumps(order))
        watchdog = Watchdog(
            self._addresses, lambda each: self._tell([each], op=transport.PING), self._timeout
        )
        while not futures.wait([call], WATCH_SECONDS).done:
            if any(task.done() for task in self._tasks.values()) or self._present() != self._addresses:
                raise WorkerLost
            self._give_up_on(watchdog.stalled())
        if (reply := call.result().get(self._addresses[0])) is None:
            raise WorkerLost
        report: RoundResult = pickle.loads(reply)
        return report

    def dismiss(self) -> BaseException | None:
        """Release every worker. Gives the error of one that raised any."""
        failed = {}
        with suppress(OSError):  # a time-out is one
            if self._stalled:
                self._tell(self._stalled, op=transport.CLOSE)  # for when they wake
            awake = [address for address in self._present() if address not in self._stalled]
            failed = self._tell(awake, op=transport.CLOSE).result(CLOSING_SECONDS)
        tasks, self._tasks = self._tasks, {}
        for address, task in tasks.items():
            with suppress(TimeoutError):
                has_failed = failed.get(address) or task.status == "error"
                error: BaseException | None = task.exception(CLOSING_SECONDS) if has_failed else None
                if error is not None and not isinstance(error, KilledWorker):
                    return error.with_traceback(task.traceback())
        return None

    def _present(self) -> list[str]:
        known = self._client.nthreads()
        return [address for address in self._addresses if address in known]

    def _tell(self, addresses: list[str], **message: Any) -> "futures.Future[dict[str, Any]]":
        # By way of the scheduler, since a client may have no route to the workers.
        call = self._client.scheduler.broadcast(
            msg=message | {"attempt": self._attempt}, workers=addresses, on_error="ignore"
        )
        return self._in_background(call)

    def _in_background(self, call: Any) -> "futures.Future[Any]":
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(call, loop.asyncio_loop)


class _Call:
    """`serve` with its arguments, out of Dask's sight: it would take the keys for dependencies."""

    def __init__(self, attempt: str, job: WorkerJob, holdings: list[LocalPartitions]) -> None:
        self._arguments = attempt, job, holdings

    def __call__(self) -> None:
        serve(*self._arguments)
