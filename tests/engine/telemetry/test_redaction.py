import json

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from terzetto import Call, File, Image, Message, Reasoning, Text
from terzetto.protocol.items import Native
from terzetto.telemetry import Recording

ALL = Recording(inputs=True, outputs=True)
SECRET_NAMES = [
    *("auth", "Authorization", "Set-Cookie", "client_secret", "password", "apiKey", "API_KEY", "token"),
    *("x-goog-key", "privateKey", "accessToken", "refresh_token", "aws-credential"),
]


@attrs.frozen
class Login:
    user: str
    password: str


class Account(pydantic.BaseModel):
    token: str


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_what_a_credential_is_called_gives_it_away_in_any_form(name):
    nested = {"a": [{name: {"value": "hunter2"}}]}
    for value in (
        nested,
        json.dumps(nested),
        f"got {nested}",
        f"failed: {name}=hunter2",
        f'near "{name}": "a hunter2',
    ):
        assert "hunter2" not in repr(ALL.input(value))


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("sent Bearer abc.def-123 there", "sent [redacted] there"),
        ("basic dXNlcjpwYXNz", "[redacted]"),
        ("use sk-or-v1-0123456789", "use [redacted]"),
        ("postgres://ada:hunter2@db/x", "postgres://[redacted]@db/x"),
        ("/v1?q=1&api_key=hunter2&r=2", "/v1?q=1&api_key=[redacted]&r=2"),
        ("Cookie: a=1; id=hunter2\nHost: x", "Cookie: [redacted]\nHost: x"),
        ("a blob " + "Ab1/" * 16, "a blob [redacted]"),
        ("data:image/png;base64,AAAA", "[redacted]"),
        ("word " * 52, "[redacted: 260 characters]"),
    ],
)
def test_secrets_in_text_are_cut_out(text, left):
    assert ALL.output(text) == left


def test_ordinary_content_is_left_alone():
    value = {"author": "Ada", "max_tokens": 5, "key": "C", "monkey": None, "note": "Time: 5. [sic] " * 10}
    assert ALL.input(value) == value


def test_objects_are_redacted_by_field_and_never_by_repr():
    cycle = []
    cycle.append(cycle)
    assert ALL.output(
        [Login("ada", "hunter2"), Account(token="hunter2"), OSError("hunter2"), b"hunter2"]
    ) == [
        {"user": "ada", "password": "[redacted]"},
        {"token": "[redacted]"},
        "<OSError>",
        "[redacted]",
    ]
    assert ALL.output(cycle) == "[redacted]"


def test_files_and_provider_data_are_never_passed_on():
    native = Native("messages", {"signature": "hunter2"})
    parts = (Text("see", native), Image.from_bytes(b"x", "image/png"), File("https://example.test/hunter2"))
    assert ALL.messages(
        [Message("user", parts), Reasoning("hm", native), Call("1", "f", '{"n":1}', native=native)]
    ) == (
        {"role": "user", "parts": [{"type": "text", "content": "see"}, {"type": "image"}, {"type": "file"}]},
        {"role": "assistant", "parts": [{"type": "reasoning", "content": "hm"}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "1", "name": "f", "arguments": {"n": 1}}],
        },
    )


@given(
    st.recursive(
        st.builds(lambda name: {name: "hunter2"}, st.sampled_from(SECRET_NAMES)) | st.text() | st.binary(),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(st.text(), inner)
            | inner.map(lambda it: json.dumps(it, default=repr))
        ),
        max_leaves=8,
    )
)
def test_a_secret_is_found_at_any_depth_and_what_is_left_is_json(value):
    assert "hunter2" not in json.dumps(ALL.output(value))
