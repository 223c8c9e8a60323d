"""One tool of each kind, for generated agents to choose from. Each takes a small number, `n`."""

from typing import Annotated, Literal

import msgspec
import trio

from terzetto import Context, ToolError, tool

N = Annotated[int, msgspec.Meta(ge=0, le=3)]


async def _anything(n: N, note: Literal["a default"] = "a default") -> bool:
    raise AssertionError("a body that is not listed as real has run")


def _refuse_three(n):
    if n == 3:
        raise ToolError("Not 3.")


async def _ask_about_odd(n):
    await trio.lowlevel.checkpoint()
    if n == 3:
        raise RuntimeError("The rule is broken.")
    return n == 1


async def _present_slowly(result):
    await trio.sleep(1)
    return f"It is {result}."


SIMULATED = {
    name: tool(_anything, name=name, **options)
    for name, options in {
        "plain": {},
        "limited": {"max_concurrency": 1},
        "exclusive": {"exclusive": True},
        "timed": {"timeout": 5},
        "safe": {"retry_safe": True},
        "mapped": {"to_model_output": _present_slowly},
        "validated": {"validate": _refuse_three},
        "guarded": {"require_approval": True},
        "picky": {"require_approval": _ask_about_odd, "validate": lambda n: n != 2},
        "human": {"lifecycle": "human"},
        "guarded_human": {"lifecycle": "human", "require_approval": True},
        "manual": {"lifecycle": "manual"},
        "deferred": {"lifecycle": "deferred"},
        "background": {"lifecycle": "background"},
        "limited_background": {"lifecycle": "background", "max_concurrency": 1, "timeout": 50},
        "safe_background": {"lifecycle": "background", "retry_safe": True, "grace": 0},
        "guarded_background": {"lifecycle": "background", "require_approval": True},
    }.items()
}


@tool(lifecycle="deferred", retry_safe=True)
async def ticket(ctx: Context, n: N) -> bool:
    return ctx.defer(f"ticket {n}", expires_at=1_800_000_000 + trio.current_time() + 100)


@tool
async def stream(ctx: Context, n: N):
    for step in range(n + 1):
        ctx.set_shared(step=step)
        yield step
        await trio.sleep(0.5)


@tool(lifecycle="background")
async def listener(ctx: Context, n: N) -> str:
    with trio.move_on_after(100):
        return await ctx.receive()
    return "Silence."


@tool
async def stubborn(n: N) -> int:
    """Like a thread, it sees cancellation out and has a result all the same."""
    with trio.CancelScope(shield=True):
        await trio.sleep(n)
    return n


REAL = {each.name: each for each in (ticket, stream, listener, stubborn)}
TOOLS = SIMULATED | REAL


def caller_of(child, name, **options):
    """A tool whose body starts the child itself, once or twice at a time."""

    async def call_child(ctx: Context, n: N) -> str:
        if n < 3:
            return (await ctx.run(child, f"Task {n}.")).status
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.run, child, "Task.")
            nursery.start_soon(ctx.run, child, "Task.")
        return "both"

    return tool(call_child, name=name, **options)
