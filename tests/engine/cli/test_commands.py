import logging
import re

import pytest

from terzetto.testing import BrokenStream, HttpError

pytestmark = pytest.mark.usefixtures("bought")


def id_in(result):
    return re.search(r"terzetto resume (\w+)", result.stderr)[1]


def pendings_in(text):
    return re.findall(r"waits for [\w ]+ \((\S+)\)", text)


def test_a_piped_run_prints_only_its_answer_and_can_be_continued(terzetto):
    first = terzetto(
        "run", "shop.py:greeter", "-", "--context", "shop:customer", input="hi\r\n".encode("utf-8-sig")
    )
    assert (first.exit_code, first.stdout) == (0, "Hello, Ada.\n")
    assert 'greeter > greet item="hi"  done' in first.stderr
    assert terzetto("resume", id_in(first), "again").stdout == "Hello, Ada. Hello, Ada.\n"


def test_a_run_pauses_and_is_approved_and_resumed_from_another_folder(
    terzetto, bought, monkeypatch, tmp_path
):
    paused = terzetto("run", "shop:boss", "tea")
    id = id_in(paused)
    assert (paused.exit_code, paused.stdout, bought()) == (3, "", [])
    assert re.match(rf"{id}  paused  .*  shop:boss\n", terzetto("list", "--status", "paused").stdout)
    shown = terzetto("show", id).stdout
    assert '└─ ? buy item="tea"  waiting for approval\n2 agents, 2 calls, 30 tokens $0.0030' in shown

    monkeypatch.chdir(tmp_path / ".store")
    assert 'item: "tea"' in terzetto("approve", id).stdout
    assert "1 message to take up" in terzetto("list").stdout
    assert "No call waits" in terzetto("approve", id).stderr
    for _ in range(2):
        resumed = terzetto("resume", id)
        assert (resumed.exit_code, resumed.stdout, bought()) == (0, "Bought tea.\n", ["tea"])
    assert "60 tokens $0.0060\n\nBought tea." in terzetto("show", id).stdout


def test_of_several_calls_each_must_be_named_or_all_of_them(terzetto, bought):
    paused = terzetto("run", "shop:boss", "tea rum jam")
    id, (_, rum, _) = id_in(paused), pendings_in(paused.stderr)
    assert "3 calls wait" in terzetto("approve", id).stderr
    assert "not pending" in terzetto("approve", id, rum, "typo").stderr
    assert terzetto("reject", id, rum, "--reason", "Too early").exit_code == 0
    assert terzetto("approve", id, "--all").exit_code == 0
    assert "Too early" in terzetto("resume", id).stdout
    assert bought() == ["jam", "tea"]


def test_a_result_is_checked_and_then_given_to_the_model(terzetto):
    paused = terzetto("run", "shop:counter", "tea")
    id, [pending] = id_in(paused), pendings_in(paused.stderr)
    assert terzetto("resolve", id, pending, "many").exit_code == 1
    assert terzetto("resolve", id, pending, "7").exit_code == 0
    assert terzetto("resume", id).stdout == "7\n"


def test_a_signed_conversation_is_approved_only_with_its_secret(terzetto):
    id = id_in(terzetto("run", "shop:clerk", "tea", env={"TERZETTO_SECRET": "s" * 32}))
    assert terzetto("approve", id).exit_code == 1
    assert terzetto("approve", id, env={"TERZETTO_SECRET": "s" * 32}).exit_code == 0


def test_deleting_takes_all_that_are_named_or_none(terzetto):
    id = id_in(terzetto("run", "shop:boss", "tea"))
    assert terzetto("delete", id, "typo").exit_code == 1
    assert terzetto("delete", id).stdout == f"Deleted {id}.\n"
    assert terzetto("list").stdout == ""


def test_a_failed_run_is_resumed_on_the_same_server_and_no_text_is_doubled(terzetto, serve):
    server = serve([HttpError(402), BrokenStream("drop", "One two three", after=3), "One two three"])
    options = ["--base-url", server.url, "--api", "messages", "--model", "x" * 300]
    failed = terzetto("run", "shop:clerk", "tea", *options)
    assert failed.exit_code == 1
    assert "HTTP 402" in failed.stderr
    assert terzetto("resume", id_in(failed)).stdout == "One two three\n"
    assert {(request.api, request.body["model"]) for request in server.requests} == {("messages", "x" * 300)}


def test_a_wrong_address_is_named(terzetto, serve):
    server = serve([HttpError(404)])
    assert f"went to {server.url}" in terzetto("run", "shop:clerk", "tea", "--base-url", server.url).stderr


def test_a_prompt_that_is_not_utf_8_is_refused(terzetto):
    assert "not UTF-8" in terzetto("run", "shop:greeter", "-", input="hi".encode("utf-16")).stderr


def test_a_key_in_the_servers_url_is_not_stored(terzetto, serve, tmp_path):
    terzetto("run", "shop:clerk", "tea", "--base-url", f"{serve(['Hi']).url}?key=hush")
    assert "shop:clerk" in terzetto("list").stdout
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / ".store").iterdir())


def test_a_budget_holds_across_a_resume_until_it_is_raised(terzetto):
    stopped = terzetto("run", "shop:greeter", "hi", "--max-requests", "1")
    assert (stopped.exit_code, "budget_requests" in stopped.stderr) == (4, True)
    assert terzetto("resume", id_in(stopped), "--max-requests", "9").stdout == "Hello, None.\n"


def test_no_command_lets_a_models_or_a_tools_text_act_on_the_terminal(terzetto, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    paused = terzetto("run", "shop:boss", "\x1b[2J\x9b\u202e[/b]", color=True)
    commands = ("show", "approve", "resume", "show")
    results = [paused, *(terzetto(command, id_in(paused), color=True) for command in commands)]
    for result in results:
        assert r"\x9b\u202e[/b]" in result.output
        assert not {"\x1b", "\x9b", "\u202e"} & set(result.output)
    assert r"LookupError: \x1b[2Jsecret" in terzetto("run", "shop:greeter", "nobody", color=True).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run", "shop", "hi"], "is not MODULE:NAME"),
        (["run", "shoppe:boss", "hi"], "no module shoppe"),
        (["run", "shoppe.py:boss", "hi"], "no file shoppe.py"),
        (["run", "shop:bos", "hi"], "Its agents: clerk, boss"),
        (["run", "shop:customer", "hi"], "is a str, not an Agent"),
        (["run", "shop:boss", " "], "prompt is empty"),
        (["run", "shop:boss", "hi", "--provider", "openai"], "OPENAI_API_KEY"),
        (["run", "shop:boss", "hi", "--store", "shop.py"], "not a database"),
        (["list", "--store", "mysql://host"], "SQLite file"),
        (["list", "--store", "host=db password=hush"], "postgresql:// URL"),
        (["list", "--label", "team"], "NAME=VALUE"),
        *(([command, "typo"], "typo") for command in ("show", "approve", "reject", "resume", "delete")),
    ],
)
def test_a_wrong_command_says_what_to_change(terzetto, arguments, complaint):
    result = terzetto(*arguments)
    assert result.exit_code in (1, 2)
    assert complaint in result.stderr
