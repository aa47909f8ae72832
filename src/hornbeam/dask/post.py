"""A training thread's messages, carried by its worker's own server and so under the cluster's TLS settings.

Whoever stops, for any reason, closes its connections. That stops those who wait for it, and so everyone.
"""

import asyncio
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.protocol import Serialized

LINK, ORDER, CLOSE = "hornbeam_link", "hornbeam_order", "hornbeam_close"
CLIENT = -1  # beside the ranks
PATIENCE = 1.0  # seconds between looks at whether the client still wants the task


class Interrupted(Exception):
    """A worker, a partition or the client is gone. This worker is not at fault."""


class Post:
    """One attempt at training, on one worker. Coroutines and `shut` belong to the worker's event loop."""

    def __init__(self, worker: Worker, attempt: str, addresses: list[str]) -> None:
        self._worker, self._attempt, self._addresses = worker, attempt, addresses
        self._loop = asyncio.get_running_loop()
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self.has_failed = self._is_shut = False
        self._inboxes: dict[int, SimpleQueue[Any]] = {
            each: SimpleQueue() for each in range(CLIENT, self.size)
        }
        self._links: dict[int, Comm] = {}
        self._replies: asyncio.Queue[bytes | None] = asyncio.Queue()

    @property
    def task_key(self) -> str:
        return task_key(self._attempt, self.rank)

    def send(self, rank: int, message: bytes) -> None:
        if rank == CLIENT:
            self._loop.call_soon_threadsafe(self._replies.put_nowait, message)
            return
        if rank not in self._links:
            asyncio.run_coroutine_threadsafe(self._connect(rank), self._loop).result()
        asyncio.run_coroutine_threadsafe(self._write(rank, message), self._loop)

    def receive(self, rank: int) -> Any:
        while True:
            with suppress(Empty):
                if (message := self._inboxes[rank].get(timeout=PATIENCE)) is None:
                    raise Interrupted
                return message
            task = self._worker.state.tasks.get(self.task_key)
            if task is None or task.state == "cancelled" or self._worker.status.name.startswith("clos"):
                POSTS.pop((self._worker.address, self._attempt), None)
                raise Interrupted

    def leave(self) -> None:
        with suppress(RuntimeError):  # the loop has closed with its worker
            self._loop.call_soon_threadsafe(self.shut)

    def shut(self) -> None:
        self._is_shut = True
        self._replies.put_nowait(None)
        for inbox in self._inboxes.values():
            inbox.put(None)
        for link in self._links.values():
            link.abort()

    async def _connect(self, rank: int) -> None:
        try:
            link = self._links[rank] = await connect(self._addresses[rank], **self._worker.connection_args)
            link.allow_offload = False  # or a large message could be overtaken
            await link.write({"op": LINK, "attempt": self._attempt, "rank": self.rank, "reply": False})
        except OSError as error:
            raise Interrupted from error
        if self._is_shut:
            link.abort()

    async def _write(self, rank: int, message: bytes) -> None:
        try:
            await self._links[rank].write({"body": Serialized({}, [message])})
        except OSError:
            self.shut()

    async def listen(self, link: Comm, rank: int) -> None:
        link.deserialize = False
        try:
            with suppress(OSError):
                while True:
                    self._inboxes[rank].put((await link.read())["body"].frames[0])
        finally:
            self._inboxes[rank].put(None)

    async def carry_out(self, order: bytes) -> bytes | None:
        self._inboxes[CLIENT].put(order)
        return None if self._is_shut else await self._replies.get()


POSTS: dict[tuple[str, str], Post] = {}  # by address and attempt: workers may share a process


def task_key(attempt: str, rank: int) -> str:
    return f"hornbeam-train-{attempt}-{rank}"


def open_post(attempt: str, addresses: list[str], dask_worker: Worker) -> None:
    """For `Client.run`."""
    POSTS[dask_worker.address, attempt] = Post(dask_worker, attempt, addresses)
    for name, handler in ((LINK, _on_link), (ORDER, _on_order), (CLOSE, _on_close)):
        dask_worker.handlers.setdefault(name, partial(handler, address=dask_worker.address))


async def _on_link(comm: Comm, attempt: str, rank: int, address: str) -> None:
    if post := POSTS.get((address, attempt)):
        await post.listen(comm, rank)
    comm.abort()


async def _on_order(attempt: str, order: bytes, address: str) -> bytes | None:
    post = POSTS.get((address, attempt))
    return None if post is None else await post.carry_out(order)


def _on_close(attempt: str, address: str) -> bool:
    """Tell whether this worker's task raised an error."""
    if (post := POSTS.pop((address, attempt), None)) is None:
        return False
    post.shut()
    return post.has_failed
