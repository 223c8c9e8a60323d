"""What several commands share: their options, and how they start and fail."""

import functools
import io
import os
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import trio

from .. import providers
from ..engine import Engine, open_engine
from ..protocol.errors import TerzettoError
from ..protocol.store import Store
from ..protocol.usage import Budget
from ..stores import MemoryStore, PostgresStore, SQLiteStore
from .text import inert

if TYPE_CHECKING:
    from ..fleet import Temporal

F = TypeVar("F", bound=Callable[..., Any])

_VENDORS = {"openrouter": providers.OpenRouter, "openai": providers.OpenAI, "anthropic": providers.Anthropic}


def in_trio(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Run an async command, which may return its exit status. Our errors need no traceback."""

    @functools.wraps(command)
    def start(**arguments: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            status = trio.run(functools.partial(command, **arguments))
        except TerzettoError as error:
            raise click.ClickException(
                inert("\n".join([str(error), *getattr(error, "__notes__", ())]))
            ) from None
        sys.exit(status)

    return start


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


provider_options = _together(
    click.option(
        "--provider", type=click.Choice(list(_VENDORS)), help="Reads its key from its usual variable."
    ),
    click.option("--base-url", metavar="URL", help="Any compatible server. Its key is TERZETTO_API_KEY."),
    click.option("--api", type=click.Choice(["chat", "responses", "messages"]), help="The API to speak."),
)
run_options = _together(
    click.option("--model", metavar="NAME", help="The model to ask."),
    provider_options,
    click.option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help="For the whole tree."),
    click.option("--max-requests", type=click.IntRange(0), metavar="N", help="For the whole tree."),
    click.option("--plain", is_flag=True, help="Print lines, also on a terminal."),
)
fleet_options = _together(
    click.option(
        "--temporal",
        envvar="TERZETTO_TEMPORAL",
        show_envvar=True,
        metavar="HOST:PORT",
        help="A fleet's server.",
    ),
    click.option("--queue", default="terzetto", show_default=True, help="The fleet's task queue."),
)


def fleet_from(choices: dict[str, Any]) -> "Temporal | None":
    """The namespace, API key and TLS come from the variables and file that Temporal's own tools read."""
    if not choices.get("temporal"):
        return None
    try:
        from ..fleet import Temporal
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    from temporalio.envconfig import ClientConfig

    options: dict[str, Any] = {**ClientConfig.load_client_connect_config()}
    options.pop("target_host", None)
    return Temporal(choices["temporal"], queue=choices["queue"], **options)


def provider_from(choices: dict[str, Any]) -> providers.Provider | None:
    """None leaves it to the agent."""
    api = {"api": choices["api"]} if choices.get("api") else {}
    if choices.get("base_url"):
        if choices.get("provider"):
            raise click.UsageError("Give --provider or --base-url, not both.")
        return providers.Compatible(choices["base_url"], api_key=os.environ.get("TERZETTO_API_KEY"), **api)
    if choices.get("provider") or api:
        made: providers.Provider = _VENDORS[choices.get("provider") or "openrouter"](**api)
        return made
    return None


def budget_from(choices: dict[str, Any]) -> Budget:
    return Budget(cost=choices.get("max_cost"), requests=choices.get("max_requests"))


def store_option(command: F) -> F:
    return click.option(
        "--store",
        envvar="TERZETTO_STORE",
        show_envvar=True,
        metavar="PATH|URL",
        default=lambda: str(Path(click.get_app_dir("terzetto"), "conversations.db")),
        help="A SQLite file, a postgresql:// URL or :memory:. By default a file in your settings folder.",
    )(command)


def engine_on(
    store: Store, fleet: "Temporal | None" = None, provider: providers.Provider | None = None
) -> AbstractAsyncContextManager[Engine]:
    return open_engine(provider, store=store, fleet=fleet, secret=os.environ.get("TERZETTO_SECRET") or None)


def store_at(place: str, **options: Any) -> Store:
    if place.startswith(("postgres://", "postgresql://")):
        return PostgresStore(place, **options)
    # Taken for a path, `host=... password=...` would become the name of a new file.
    if "://" in place or re.match(r"\s*\w+\s*=", place):
        raise click.UsageError("--store takes the path of a SQLite file, or a postgresql:// URL.")
    return MemoryStore() if place == ":memory:" else SQLiteStore(place, **options)
