"""Draws live-tree.svg, one frame of `terzetto demo` on this repository: uv run python docs/draw_live_tree.py"""

import io
import re
from pathlib import Path

import trio
from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.terminal_theme import MONOKAI

from terzetto import open_engine
from terzetto.cli.demo import rules
from terzetto.cli.demo.agents import lead_for
from terzetto.cli.demo.folder import Folder
from terzetto.cli.live import LiveScreen

DOCS = Path(__file__).parent
# Rich's own template fetches a font.
TEMPLATE = re.sub(r"@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL).replace(
    "Fira Code,", "Menlo, Consolas, DejaVu Sans Mono,"
)


async def main() -> None:
    console = Console(file=io.StringIO(), record=True, force_terminal=True, width=72, height=20)
    lead = lead_for(Folder(DOCS.parent / "engine", 5000), rules.NAME, rules.USUAL_QUESTION)
    screen = LiveScreen(lead.name, console)
    async with open_engine(rules.RuleModel()) as engine, engine.open_run(lead, rules.USUAL_QUESTION) as run:
        async for event in run.events():
            screen.take(event)
            children = screen.outline.root.children
            if len(children["done"]) > 40 and 0 < len(children["running"]) <= 4:
                break
    console.print(screen.frame())
    picture = console.export_svg(
        title="terzetto demo engine", theme=MONOKAI, code_format=TEMPLATE, unique_id="tree"
    )
    (DOCS / "live-tree.svg").write_text(picture, encoding="utf-8")


trio.run(main)
