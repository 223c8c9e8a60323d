"""`terzetto demo`: a question about a folder, answered by a subagent for each file."""

from pathlib import Path
from typing import Any

import click

from ...engine import open_engine
from ..options import budget_from, in_trio, provider_from, run_options
from ..screens import screen_for
from ..watching import EXIT_STATUS, watch
from . import rules
from .agents import lead_for
from .folder import Folder

_FILES_FOR_RULES = 5000
_FILES_FOR_A_MODEL = 25  # Each costs at least two requests.


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--question", "-q", default=rules.USUAL_QUESTION, show_default=True)
@click.option(
    "--max-files",
    type=click.IntRange(1, 50_000),
    metavar="N",
    help=f"By default {_FILES_FOR_RULES:,}, or {_FILES_FOR_A_MODEL} with --model.",
)
@run_options
@in_trio
async def demo(folder: Path, question: str, max_files: int | None, plain: bool, **choices: Any) -> int:
    """Answer a question about FOLDER, with a subagent for each file.

    Without --model this needs no key and sends nothing anywhere. With it, the text of the files goes
    to that model. The tools only read, and neither hidden files nor anything outside FOLDER.
    """
    if not question.strip():
        raise click.BadParameter("it is empty", param_hint="--question")
    if model := choices["model"]:
        provider = provider_from(choices)
    elif choices["base_url"] or choices["provider"] or choices["api"] or choices["max_cost"] is not None:
        raise click.UsageError("--base-url, --provider, --api and --max-cost need --model.")
    else:
        provider = rules.RuleModel()
        click.echo(rules.LABEL, err=True)
    files = Folder(folder, max_files or (_FILES_FOR_A_MODEL if model else _FILES_FOR_RULES))
    lead = lead_for(files, model or rules.NAME, question)
    async with open_engine(provider) as engine:
        result = await watch(
            engine, lead, question, screen_for(lead.name, plain=plain), budget=budget_from(choices)
        )
    return EXIT_STATUS[result.status]
