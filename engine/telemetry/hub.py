"""An engine's integrations."""

from collections.abc import Iterable

import trio

from ..actors.broadcaster import Broadcaster
from ..actors.event_log import Replay
from ..actors.tree import Tree
from ..protocol.errors import UsageError
from .feed import Feed, Integration
from .recorder import Recorder

_NO_LOG = Replay(limit=1)


class Hub:
    """Its tasks outlast the nursery's cancellation, until `close` has let them flush."""

    def __init__(self, integrations: Iterable[Integration], nursery: trio.Nursery) -> None:
        listed = list(integrations) if isinstance(integrations, Iterable) else None
        if listed is None or not all(isinstance(each, Integration) for each in listed):
            raise UsageError("telemetry takes a list of Integrations, such as [OpenTelemetry()]")
        self._feeds = [Feed(each) for each in listed]
        for feed in self._feeds:
            nursery.start_soon(feed.run, name="terzetto telemetry")

    def watch(self, tree: Tree, broadcaster: Broadcaster) -> None:
        tree.events = tree.events or broadcaster.open_log(_NO_LOG)
        tree.events.taps = [Recorder(feed, tree) for feed in self._feeds]

    def close(self) -> None:
        for feed in self._feeds:
            feed.close()
