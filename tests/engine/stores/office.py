"""Agents for tests that span engines and processes. Their model keeps no state, so any of them can resume."""

import os
from pathlib import Path

import trio

from terzetto import Agent, Call, Context, tool
from terzetto.protocol import history
from terzetto.stores import PostgresStore, SQLiteStore
from terzetto.testing import ScriptedModel, call

CLERKS, ROUNDS, CALLS = 6, 3, 3


class Effects:
    """What tools have done, in a file that outlives whoever did it."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, line):
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        os.write(file, f"{line}\n".encode())
        os.close(file)

    def lines(self):
        return sorted(self.path.read_text().splitlines())


@tool
async def stamp(ctx: Context[Effects], form: str) -> str:
    """Stamp a form."""
    await trio.sleep(0.002)
    ctx.context.add(f"stamp {form}")
    await trio.sleep(0.002)
    return f"stamped {form}"


@tool(require_approval=True)
async def pay(ctx: Context[Effects], to: str, amount: int = 10) -> str:
    """Pay somebody."""
    ctx.context.add(f"pay {to} {amount}")
    return f"paid {to}"


cashier = Agent("cashier", name="cashier", tools=[stamp, pay])
manager = Agent("manager", name="manager", tools=[stamp, cashier.as_tool()])
director = Agent("director", name="director", tools=[stamp, manager.as_tool()])
treasurer = Agent("treasurer", name="treasurer", tools=[pay])
clerk = Agent("clerk", name="clerk", tools=[stamp])
foreman = Agent("foreman", name="foreman", tools=[clerk.as_tool()])


def _rounds(name, prompt):
    match name:
        case "director":
            return [[call("stamp", form="top"), call("manager", prompt="See to it.")]]
        case "manager":
            return [[call("stamp", form="middle"), call("cashier", prompt="Pay Ada.")]]
        case "cashier":
            return [[call("stamp", form="bottom"), call("pay", to="ada")]]
        case "treasurer":
            return [[call("pay", to=f"payee{n}") for n in range(4)]]
        case "foreman":
            return [[call("clerk", prompt=f"clerk{n}") for n in range(CLERKS)]]
    return [[call("stamp", form=f"{prompt}.{n}.{m}") for m in range(CALLS)] for n in range(ROUNDS)]


def model(effects):
    def reply(request):
        if history.mend(request.items) != (tuple(request.items), []):
            effects.add(f"invalid request from {request.settings.model}")
        rounds = _rounds(request.settings.model, request.items[0].text)
        done = sum(isinstance(item, Call) for item in request.items) // len(rounds[0])
        return rounds[done] if done < len(rounds) else f"{request.settings.model} is done"

    return ScriptedModel(otherwise=reply)


def store_at(address, **options):
    return (PostgresStore if address.startswith("postgresql:") else SQLiteStore)(address, **options)
