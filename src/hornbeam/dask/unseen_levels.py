"""Warning the user of unseen levels that a lazy prediction meets on the workers.

Partitions are computed apart, and perhaps only some of them, so the client warns for each column when the
first partition reports it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4
from weakref import WeakSet

from distributed import Client, get_client, get_worker

from hornbeam.data.readers.unseen_levels import Unseen, collecting_unseen, report_unseen
from hornbeam.errors import QUIET
from hornbeam.runtime import Array

_LISTENING: WeakSet[Client] = WeakSet()


@dataclass(frozen=True)
class ReportingPredict:
    """A function that predicts a partition, and sends the count of unseen levels to the client."""

    predict: Callable[..., Array]
    topic: str | None  # None if warnings are off
    prediction: str  # the same for all its partitions

    def __call__(self, *arguments: Any, **options: Any) -> Array:
        with collecting_unseen() as found:
            values = self.predict(*arguments, **options)
        if found and self.topic is not None:
            try:
                worker = get_worker()
            except ValueError:  # a local scheduler runs the task in the user's own process
                report_unseen(found, " of one partition")
            else:
                counts = [(label, unseen.rows, unseen.examples) for label, unseen in found.items()]
                worker.log_event(self.topic, {"prediction": self.prediction, "counts": counts})
        return values


def reporting_to(client: Client | None, predict: Callable[..., Array]) -> Callable[..., Array]:
    """`predict`, made to warn in the process of the client, by default the current one."""
    if client is None:
        try:
            client = get_client()
        except ValueError:  # without a cluster, partitions warn by themselves
            return predict
    topic = f"hornbeam-unseen-{client.id}"
    if client not in _LISTENING:
        client.subscribe_topic(topic, _Listener())
        _LISTENING.add(client)
    return ReportingPredict(predict=predict, topic=None if QUIET.get() else topic, prediction=uuid4().hex)


class _Listener:
    """Turns the workers' reports into warnings on the client."""

    def __init__(self) -> None:
        self._warned: set[tuple[str, str]] = set()  # a prediction and a column

    def __call__(self, event: tuple[float, dict[str, Any]]) -> None:
        _, message = event
        for label, rows, examples in message["counts"]:
            if (message["prediction"], label) not in self._warned:
                self._warned.add((message["prediction"], label))
                report_unseen({label: Unseen(rows=rows, examples=tuple(examples))}, " of one partition")
