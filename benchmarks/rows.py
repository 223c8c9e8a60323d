"""What is measured, and the target for each figure."""

from dataclasses import replace
from typing import Literal

from attrs import evolve, frozen

from .script import Script


@frozen
class Load:
    """What one trial does.

    Attributes:
        agents: Conversations at once, or for the soak in all.
        in_process: Terzetto talks to a model in its own process instead of the server.
        worker: A program that only Terzetto has, in place of its usual one.
    """

    script: Script
    agents: int = 1
    tls: bool = False
    heartbeat: bool = False
    sqlite: bool = False
    in_process: bool = False
    worker: Literal["cancel_tree", "cancel_bare_tree", "soak"] | None = None

    def shrunk(self, divisor: int) -> "Load":
        def less(count: int) -> int:
            return max(count // divisor, min(count, 2))

        script = self.script
        sizes = {name: less(getattr(script, name)) for name in ("rounds", "calls", "deltas", "subagents")}
        return evolve(self, agents=less(self.agents), script=replace(script, **sizes))

    @property
    def units(self) -> int:
        """What costs are divided by when loads of two sizes are compared."""
        return self.agents * (self.script.subagents or self.script.rounds)


@frozen
class Race:
    """Every engine runs the load. The targets are how many times less CPU Terzetto is to use."""

    name: str
    description: str
    load: Load
    against_python: float | None = None
    against_node: float | None = None


@frozen
class Scaling:
    """Terzetto alone. Each of `figures`, per unit, is to be within `limit` times that of the baseline."""

    name: str
    description: str
    load: Load
    baseline: Load
    figures: tuple[str, ...]
    limit: float


@frozen
class Soak:
    """Terzetto alone, once. Memory, tasks and sockets are to stay flat."""

    name: str
    description: str
    load: Load


Row = Race | Scaling | Soak

_AGENT = Script(rounds=2, calls=2, deltas=50, wait_ms=200)
_CHILD = Script(rounds=1, calls=1, deltas=5)
_FAN_OUT = Load(_AGENT, agents=1000)


def _tree(subagents: int, **options: object) -> Load:
    return Load(replace(_CHILD, subagents=subagents), **options)


def _stored(rounds: int) -> Load:
    return Load(Script(rounds=rounds, calls=1), sqlite=True, in_process=True)


ROWS: dict[str, Row] = {
    row.name: row
    for row in [
        Race(
            "fan-out",
            "1,000 agents at once, 2 rounds of 2 calls, 50 deltas, 200 ms a reply",
            evolve(_FAN_OUT, heartbeat=True),
            8,
            2,
        ),
        Race("tls", "the fan-out over TLS", evolve(_FAN_OUT, tls=True), 4, 2),
        Race("long-run", "100 rounds of 1 call", Load(Script(rounds=100, calls=1)), 8, 2),
        Race("wide-round", "500 parallel calls", Load(Script(rounds=1, calls=500)), 10, 2),
        Race("burst", "20,000 deltas at once", Load(Script(deltas=20_000)), 15, 2),
        Race(
            "paced",
            "100 streams of 200 deltas, one every 20 ms",
            Load(Script(deltas=200, pace_ms=20), agents=100),
            3,
            1.5,
        ),
        Race(
            "subagents", "the fan-out's agents as tools of one parent", Load(replace(_AGENT, subagents=1000))
        ),
        Race("import", "start, import and build an agent", Load(Script())),
        Scaling(
            "tree-http",
            "10,000 subagents over HTTP against 1,000, per subagent",
            _tree(10_000),
            _tree(1000),
            ("cpu", "memory"),
            2,
        ),
        Scaling(
            "tree-in-process",
            "100,000 subagents on an in-process model against 1,000, per subagent",
            _tree(100_000, in_process=True),
            _tree(1000, in_process=True),
            ("cpu", "memory"),
            2,
        ),
        Scaling(
            "stored-run",
            "2,000 rounds in SQLite on an in-process model against 200, per round",
            _stored(2000),
            _stored(200),
            ("cpu", "written"),
            1.25,
        ),
        Scaling(
            "stored-fan-out",
            "the fan-out with a SQLite store against none",
            evolve(_FAN_OUT, sqlite=True),
            _FAN_OUT,
            ("cpu",),
            2,
        ),
        Scaling(
            "cancel",
            "cancelling 10,000 live subagents against a bare trio tree of the same shape",
            _tree(10_000, in_process=True, worker="cancel_tree"),
            _tree(10_000, in_process=True, worker="cancel_bare_tree"),
            ("cpu",),
            1.5,
        ),
        Soak(
            "soak",
            "100,000 runs through one engine; 1 request in 50 fails and 1 run in 10 is cancelled",
            Load(replace(_CHILD, fault_every=50), agents=100_000, worker="soak"),
        ),
    ]
}


def shrunk(row: Row, divisor: int) -> Row:
    row = evolve(row, load=row.load.shrunk(divisor))
    return evolve(row, baseline=row.baseline.shrunk(divisor)) if isinstance(row, Scaling) else row
