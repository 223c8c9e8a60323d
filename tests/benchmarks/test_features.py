import gc
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trio

from benchmarks.features.meter import Feature
from benchmarks.features.table import FEATURES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.mark.timeout(400)
def test_the_command_measures_every_feature(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--features", "--smoke", "--out", tmp_path]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert finished.returncode == 0, finished.stderr
    table = (tmp_path / "features.md").read_text()
    assert [it.name for it in FEATURES if f"| {it.name} |" not in table and "PostgreSQL" not in it.name] == []


def test_the_longest_step_is_found_in_any_task_and_leaves_out_collections_and_set_up():
    def burn(seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass

    class SlowToCollect:
        def __del__(self):
            burn(0.1)

    async def hog():
        burn(0.02)
        cycle = SlowToCollect()
        cycle.itself = cycle
        del cycle
        gc.collect()

    async def trial(meter, size):
        burn(0.1)
        with meter:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hog, name="hog")

    cpu, longest, culprit = Feature("hog", "step", 1, trial).measure(None, 1)

    assert culprit == "hog"
    assert 0.02 <= longest < 0.1 < cpu
