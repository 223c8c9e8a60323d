"""How fast `check` is, with default settings, on the two agents of examples/refunds.py."""

import statistics
import time

from examples.refunds import OPTIONS, fixed, never_more_than_was_paid, support
from terzetto.testing import CheckFailed, check

SEEDS = range(20)


def search(seed: int) -> tuple[float, int]:
    """The seconds that it takes to find the planted bug and shrink it, and the calls that are left."""
    began = time.perf_counter()
    try:
        check(support, never_more_than_was_paid, **OPTIONS, seed=seed)
    except CheckFailed as failure:
        return time.perf_counter() - began, len(failure.trace.calls())
    raise SystemExit(f"seed {seed} missed the bug")


def rate(seed: int) -> float:
    began = time.perf_counter()
    report = check(fixed, never_more_than_was_paid, **OPTIONS, seed=seed)
    return report.examples / (time.perf_counter() - began)


if __name__ == "__main__":
    seconds, calls = zip(*map(search, SEEDS), strict=True)
    print(f"Found in {min(seconds):.1f} to {max(seconds):.1f} s, and shrunk to {sorted(set(calls))} calls")
    rates = [rate(seed) for seed in SEEDS[:5]]
    print(f"{statistics.median(rates):.0f} examples a second ({min(rates):.0f} to {max(rates):.0f})")
