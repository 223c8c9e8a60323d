import os
import sys

import pytest

from terzetto import Call, ToolError
from terzetto.cli.demo.folder import MAX_FILE_BYTES, PAGE_CHARS, Folder

NOTE = "Tur til Tromsø\nHusk blåbær\n"


def test_the_answer_is_computed_from_the_files_and_names_them(terzetto, tmp_path):
    (tmp_path / "a b.txt").write_text("one two\nthree\n")
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "long.md").write_text("# Title\n" + "word\n" * PAGE_CHARS)
    result = terzetto("demo")
    assert result.exit_code == 0
    assert "I read 2 files: 16,003 lines, 16,005 words." in result.stdout
    assert "deep/long.md (16,001 lines) Title\n  a b.txt (2 lines) one two" in result.stdout
    assert "not an LLM" in result.stderr
    assert 'lead > study > read_file path="a b.txt"  done' in result.stderr
    assert "3 agents" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "note.txt").write_text(NOTE, encoding, newline=newline)
    assert Folder(tmp_path, 9).read_file("note.txt")["text"] == NOTE


def test_a_question_is_answered_with_the_lines_that_mention_its_words(terzetto, tmp_path):
    (tmp_path / "trip.txt").write_text(NOTE, "utf-8")
    (tmp_path / "other.txt").write_text("Nothing")
    answer = terzetto("demo", "-q", "Where is BLÅBÆR?").stdout
    assert "trip.txt (1 line)\n    2: Husk blåbær" in answer
    assert "No mention of 'blåbær' in:\n  other.txt" in answer


def test_what_could_not_be_read_is_named_with_the_reason(terzetto, tmp_path):
    (tmp_path / "old.txt").write_text(NOTE, "cp1252")
    (tmp_path / "wide.txt").write_text(NOTE, "utf-16")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "huge.log").write_bytes(b"x" * (MAX_FILE_BYTES + 1))
    (tmp_path / "empty").touch()
    (tmp_path / "export.txt").write_text("A stray null\0 is no reason")
    os.mkfifo(tmp_path / "pipe")
    answer = terzetto("demo").stdout
    assert "I read 2 files" in answer
    assert "huge.log: larger than 2 MiB" in answer
    assert all(f"{name}: not UTF-8 text" in answer for name in ("old.txt", "photo.png", "wide.txt"))


def test_a_word_is_found_however_it_is_composed_and_is_quoted_where_it_stands(terzetto, tmp_path):
    (tmp_path / "mac.txt").write_text("word " * 100 + "cafe\u0301 at nine", "utf-8")
    assert "word cafe\u0301 at nine" in terzetto("demo", "-q", "café").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_look_alike_or_are_not_unicode_are_all_read(terzetto, tmp_path):
    for name in (b"a b", b"a  b", b"a\nb", b"caf\xe9", b"caf\xe8", b"x" * 250, b"x" * 251):
        (tmp_path / os.fsdecode(name)).write_text("one\n")
    answer = terzetto("demo").stdout
    assert "I read 7 files: 7 lines" in answer
    assert "a\\nb (1 line)" in answer
    assert "caf\\xe9 (1 line)" in answer


def test_installed_packages_are_left_out(tmp_path):
    for name in ("env/pyvenv.cfg", "node_modules/a.js", "a.egg-info/PKG-INFO", "src/env/a.py", "b/uv.lock"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert Folder(tmp_path, 9).list_files()["files"] == ["src/env/a.py"]


def test_an_empty_folder_and_a_full_one_say_so(terzetto, tmp_path):
    assert "no files" in terzetto("demo").stdout
    for name in "abc":
        (tmp_path / name).touch()
    assert "Raise --max-files" in terzetto("demo", "--max-files", "2").stdout


@pytest.fixture
def guarded(tmp_path):
    root = tmp_path / "folder"
    for name in (
        "secret.txt",
        "folder-two/secret.txt",
        "folder/.env",
        "folder/.git/config",
        "folder/open.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    links = {"out": "../secret.txt", "up": "..", "env": ".env", "git": ".git", ".alias": "open.txt"}
    for name, target in (links | {"loop": "loop", "alias": "open.txt"}).items():
        (root / name).symlink_to(target)
    return root


@pytest.mark.parametrize(
    "path",
    [
        *("../secret.txt", "../folder-two/secret.txt", "{parent}/secret.txt", "out", "up/secret.txt"),
        *(
            ".env",
            ".git/config",
            "env",
            "git/config",
            ".alias",
            "loop",
            "loop/../out",
            "",
            "a\0b",
            "x" * 5000,
        ),
    ],
)
def test_the_tools_see_nothing_hidden_and_nothing_outside(guarded, path):
    with pytest.raises(ToolError):
        Folder(guarded, 9).read_file(path.format(parent=guarded.parent))


def test_a_link_to_a_visible_file_can_be_read_but_is_not_listed_twice(guarded):
    folder = Folder(guarded, 9)
    assert folder.list_files()["files"] == ["open.txt"]
    assert folder.read_file("alias") == folder.read_file("./open.txt")


def test_names_and_contents_cannot_act_on_the_terminal(terzetto, tmp_path):
    (tmp_path / "\x1b[2J\nname").write_text("\x1b]0;title\x07 \x9b31m [red]text")
    output = terzetto("demo", color=True).output
    assert not {"\x1b", "\x07", "\x9b"} & set(output)
    assert r"\x1b]0;title\x07 \x9b31m [red]text" in output


def test_a_real_model_gets_the_same_agents_and_tools(terzetto, tmp_path, serve, monkeypatch):
    (tmp_path / "note.txt").write_text("Bergen")
    monkeypatch.setenv("TERZETTO_API_KEY", "key")
    study, read = (Call("", name, '{"path":"note.txt"}') for name in ("study", "read_file"))
    server = serve([study, read, "It names a city.", "note.txt is about Bergen."], api_key="key")
    result = terzetto("demo", "--model", "small", "--base-url", server.url)
    assert (result.exit_code, result.stdout) == (0, "note.txt is about Bergen.\n")
    assert "Bergen" in server.requests[2].items[-1].content
    assert "rule-based" not in result.output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere"], "does not exist"),
        (["--base-url", "http://127.0.0.1:1/v1"], "need --model"),
        (["--model", "small"], "OPENROUTER_API_KEY"),
        (["--model", "small", "--base-url", "localhost"], "http://"),
    ],
)
def test_a_wrong_command_says_what_to_change(terzetto, arguments, complaint):
    result = terzetto("demo", *arguments)
    assert result.exit_code
    assert complaint in result.stderr
