"""A stand-in for a model, so that the demo runs with no key.

It sees what a model would see, the requests, and nothing else. It counts lines and words, and looks
for the words of the question.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import trio

from ...protocol import history, jsontext
from ...protocol.errors import ProviderError
from ...protocol.events import TextDelta
from ...protocol.items import Call, Item, Message, Output, text_of
from ...protocol.jsontext import Json, JsonObject
from ...protocol.model import Attempt, Request, Response
from ...protocol.usage import Usage
from ..text import counted, one_line

NAME = "rule-based"
LABEL = "Using the built-in rule-based model, not an LLM: nothing is sent anywhere, and tokens are estimates."
USUAL_QUESTION = "What is in this folder?"

_MOST_NAMED = 12
_MOST_QUOTED = 2
_QUOTE_CHARS = 90
_WORD = re.compile(r"\w+")
_FILLER = re.compile(
    r"a|about|an|and|any|are|can|do|does|files?|folder|for|has|have|here|how|i|in|is|it|many|me|mentions?|of|on|or"
    r"|s|says?|tell|that|the|there|these|this|to|was|we|what|when|where|which|who|why|with"
)


class RuleModel:
    reports_cost = False

    def connect(self, resources: object) -> "RuleModel":
        return self

    def price(self, model: str) -> None:
        return None

    def retry_delay(self, error: ProviderError, failures: Sequence[ProviderError]) -> None:
        return None

    async def respond(self, request: Request, attempt: Attempt) -> Response:
        await trio.lowlevel.checkpoint()
        attempt.sending()
        prompt, *rest = request.items
        assert type(prompt) is Message
        is_reader = request.settings.tools[0].name == "read_file"
        said = (_as_reader if is_reader else _as_lead)(prompt.text, list(_results(rest)))
        if isinstance(said, str):
            await attempt.deliver([TextDelta(said)])
        items = (Message("assistant", said),) if isinstance(said, str) else tuple(said)
        usage = Usage(request.estimate, sum(map(history.size, items)))
        return Response(items, "stop" if isinstance(said, str) else "tool_calls", usage, model=NAME)


def _call(name: str, **arguments: Json) -> Call:
    return Call("", name, jsontext.dumps(arguments))


def _results(items: Sequence[Item]) -> Iterator[tuple[JsonObject, JsonObject]]:
    """The arguments and the result of each call. A failed one's result is `{"error": ...}`."""
    calls = {item.call_id: item for item in items if type(item) is Call}
    for item in items:
        if type(item) is Output:
            yield jsontext.decode(calls[item.call_id].arguments), jsontext.decode(text_of(item.content))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _quote(line: str, keywords: list[str]) -> str:
    """The part of a line that has its first keyword."""
    folded = _folded(line)
    start = min(folded.index(word) for word in keywords if word in folded) - _QUOTE_CHARS // 3
    is_cut = start > 0 and len(line.strip()) > _QUOTE_CHARS
    return one_line(f"…{line[start:]}" if is_cut else line, _QUOTE_CHARS)


def _keywords(question: str) -> list[str]:
    return [word for word in dict.fromkeys(_WORD.findall(_folded(question))) if not _FILLER.fullmatch(word)]


def _as_reader(prompt: str, results: list[tuple[JsonObject, JsonObject]]) -> str | list[Call]:
    task, pages = jsontext.decode(prompt), [result for _, result in results]
    if not pages:
        return [_call("read_file", path=task["file"])]
    if failed := [page for page in pages if "error" in page]:
        return jsontext.dumps(failed[0])
    if len(pages) < pages[0]["pages"]:
        return [_call("read_file", path=task["file"], page=n) for n in range(2, pages[0]["pages"] + 1)]
    text = "".join(page["text"] for page in pages)
    lines = text.removesuffix("\n").split("\n") if text else []
    keywords = _keywords(task["question"])
    hits = [
        (found, number, line)
        for number, line in enumerate(lines if keywords else (), 1)
        if (found := sum(map(_folded(line).__contains__, keywords)))
    ]
    hits.sort(key=lambda hit: -hit[0])
    report = {
        "lines": len(lines),
        "words": len(text.split()),
        "opening": one_line(next(filter(_WORD.search, lines), "").strip("#/*\"'= \t"), 60),
        "score": [hits[0][0] if hits else 0, len(hits)],
        "quotes": [f"{number}: {_quote(line, keywords)}" for _, number, line in hits[:_MOST_QUOTED]],
    }
    return jsontext.dumps(report)


def _as_lead(question: str, results: list[tuple[JsonObject, JsonObject]]) -> str | list[Call]:
    if not results:
        return [_call("list_files")]
    (_, listing), *studies = results
    if not listing.get("files"):
        return f"{listing.get('error', 'The folder has no files that I may read')}. (Rule-based answer.)"
    if not studies:
        return [_call("study", path=path) for path in listing["files"]]
    reports = {arguments["path"].replace("\n", "\\n"): report for arguments, report in studies}
    read = {path: report for path, report in reports.items() if "error" not in report}
    lines, words = (sum(report[name] for report in read.values()) for name in ("lines", "words"))
    keywords = _keywords(question)
    paragraphs = [
        f"Rule-based answer. I read {counted(len(read), 'file')}: "
        f"{counted(lines, 'line')}, {counted(words, 'word')}.",
        _mentions(keywords, read) if keywords else _overview(read),
        _listed(
            "Not read:", [f"{path}: {each['error']}" for path, each in reports.items() if path not in read]
        ),
        "The folder has more files. Raise --max-files to read them." if listing["has_more"] else "",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _overview(read: dict[str, Json]) -> str:
    kinds = Counter(PurePosixPath(path).suffix.lower() or "other" for path in read)
    shares = ", ".join(f"{number:,} {kind}" for kind, number in kinds.most_common(6))
    rows = [
        f"{path} ({counted(report['lines'], 'line')}) {report['opening']}".rstrip()
        for path, report in sorted(read.items(), key=lambda entry: -entry[1]["lines"])
    ]
    return _listed(f"Mostly {shares}. From the longest down:", rows)


def _mentions(keywords: list[str], read: dict[str, Json]) -> str:
    wanted = " or ".join(map(repr, keywords))
    ranked = sorted(read.items(), key=lambda entry: entry[1]["score"], reverse=True)
    rows = [
        "\n    ".join([f"{path} ({counted(report['score'][1], 'line')})", *report["quotes"]])
        for path, report in ranked
        if report["quotes"]
    ]
    others = _listed(f"No mention of {wanted} in:", [path for path, report in ranked if not report["quotes"]])
    return "\n\n".join(filter(None, (_listed(f"Files that mention {wanted}, best first:", rows), others)))


def _listed(heading: str, rows: list[str]) -> str:
    more = [f"and {len(rows) - _MOST_NAMED:,} more"] if len(rows) > _MOST_NAMED else []
    return "\n  ".join([heading, *rows[:_MOST_NAMED], *more]) if rows else ""
