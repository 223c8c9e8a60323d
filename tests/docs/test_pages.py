"""The manual: its code runs, and its links lead somewhere."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

import terzetto
from terzetto.protocol import errors
from tests.programs import run_program

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def programs():
    for page in PAGES:
        blocks = [code for language, code in CODE.findall(page.read_text("utf-8")) if language == "python"]
        for number, code in enumerate(blocks, 1):
            # That one needs a model, and tests/local_model gives it one.
            if (page.name, number) != ("README.md", 1):
                yield pytest.param(code, id=f"{page.name}-{number}")


def prose(page):
    return CODE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("code", list(programs()))
def test_a_block_of_python_runs_by_itself(code, tmp_path):
    (tmp_path / "block.py").write_text(code, "utf-8")
    run_program(tmp_path / "block.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_reference_is_current():
    written = runpy.run_path(ROOT / "docs/write_reference.py")["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, "run `make docs`"


def test_the_reference_describes_every_public_name():
    written = runpy.run_path(ROOT / "docs/write_reference.py")["reference"]()
    listed = set(re.findall(r"^\| `(?:await |async with )?(\w+)", written, re.MULTILINE))
    public = {name for name in terzetto.__all__ if not inspect.ismodule(getattr(terzetto, name))}
    assert public - listed == set()
    assert re.findall(r"^\| (`.*`) \| +\|$", written, re.MULTILINE) == []


def test_the_error_tree_is_drawn_as_the_classes_are():
    importlib.import_module("terzetto.mcp")
    drawn, branch = set(), ["TerzettoError"]
    for lines, name in re.findall(r"^(.*─ )(\w+)", errors.__doc__, re.MULTILINE):
        branch[len(lines) // 3 :] = [name]
        drawn.add((branch[-2], name))

    def edges(parent):
        for child in parent.__subclasses__():
            if child.__module__ in (errors.__name__, "terzetto.mcp.errors"):
                yield from [(parent.__name__, child.__name__), *edges(child)]

    assert drawn == set(edges(errors.TerzettoError))
