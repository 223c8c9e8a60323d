import trio

from terzetto.events import TextDelta

from .meter import done
from .on_trio import run_trial
from .terzetto_setup import open_bench_engine, root


async def main() -> None:
    async def converse(prompt: str) -> None:
        async with engine.open_run(root, prompt) as run:
            async for event in run.events():
                if type(event) is TextDelta:
                    done["characters"] += len(event.text)

    async with open_bench_engine() as engine:
        await run_trial("terzetto", converse)


trio.run(main)
