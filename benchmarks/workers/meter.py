"""What every Python worker shares: its job, the one tool, and the measuring. Standard library only."""

import contextlib
import gc
import json
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

MODEL = "bench"
API_KEY = "unused"
NO_LIMIT = 1_000_000
HEARTBEAT = 0.01

# Runs one conversation from a prompt, counting the characters of each delta into `done`.
Converse = Callable[[str], Awaitable[None]]

job = SimpleNamespace(**json.loads(sys.argv[1]))
done: Counter[str] = Counter()
figures: dict[str, object] = {}


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    done["calls"] += 1
    return a + b


def process_figure(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def megabytes(name: str = "VmRSS") -> float:
    return process_figure("status", name) / 1024


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    figures["ready"] = time.process_time()
    yield
    figures["first_answer"] = time.process_time()
    done.clear()


@contextlib.contextmanager
def measuring() -> Iterator[None]:
    gc.collect()
    memory, written = megabytes(), process_figure("io", "wchar")
    with _profiling() if job.profile else contextlib.nullcontext():
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        figures.update(cpu=time.process_time() - cpu, wall=time.perf_counter() - wall)
    figures.update(memory=megabytes("VmHWM") - memory, written=process_figure("io", "wchar") - written)


@contextlib.contextmanager
def _profiling() -> Iterator[None]:
    import cProfile

    with cProfile.Profile() as profile:
        yield
    profile.dump_stats(job.profile)


async def beat(sleep: Callable[[float], Awaitable[None]], lateness: list[float]) -> None:
    """A task of the host program, which notes how late each of its wake-ups is."""
    while job.heartbeat:
        due = time.perf_counter() + HEARTBEAT
        await sleep(HEARTBEAT)
        lateness.append(time.perf_counter() - due)


def report(distribution: str, lateness: list[float]) -> None:
    from importlib.metadata import version

    print(json.dumps({"version": version(distribution), "done": done, "lateness": lateness, **figures}))
