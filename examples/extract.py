"""Batch extraction that restarts. Stop it part-way and run it again: finished items are not paid for twice.

python examples/extract.py invoices.db --stop-after 5
python examples/extract.py invoices.db
"""

import argparse
import json
import re
from dataclasses import dataclass

import trio

from terzetto import Agent, open_engine
from terzetto.stores import SQLiteStore
from terzetto.testing import Reply, ScriptedModel

LETTERS = [f"Please settle invoice {number}, for {number * 25} euros, by Friday." for number in range(1, 21)]


@dataclass
class Invoice:
    number: int
    euros: int


extractor = Agent("openai/gpt-5-mini", instructions="Extract the invoice.", output=Invoice)


def stand_in(request):
    """Plays the model by rule. Give `open_engine` no provider to use a real one, through OpenRouter."""
    number, euros = map(int, re.findall(r"\d+", request.items[0].text))
    return Reply(json.dumps({"number": number, "euros": euros}), delay=0.05)


async def main(database: str, stop_after: int | None) -> None:
    model, invoices = ScriptedModel(otherwise=stand_in), []
    async with (
        open_engine(model, store=SQLiteStore(database)) as engine,
        # The key names the batch in the store, which is all that restarting takes.
        engine.map(extractor, LETTERS, concurrency=4, key="invoices") as batch,
    ):
        async for item in batch:
            if item.result and item.result.status == "complete":
                invoices.append(item.result.output)
            else:
                print(f"letter {item.index} is not done: {item.error or item.result}")
            if len(invoices) == stop_after:
                break
    euros = sum(invoice.euros for invoice in invoices)
    print(f"{len(invoices)} invoices for {euros} euros, with {len(model.requests)} new requests")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("database", nargs="?", default="invoices.db")
    parser.add_argument("--stop-after", type=int)
    options = parser.parse_args()
    trio.run(main, options.database, options.stop_after)
