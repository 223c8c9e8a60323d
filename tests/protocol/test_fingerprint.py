import json
from pathlib import Path

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from terzetto.protocol import jsontext
from terzetto.protocol.fingerprint import canonical, fingerprint
from tests.needs import missing

VECTORS = Path(__file__).parents[3] / "shared/vectors/doom-loop-fingerprints.json"


def values(numbers, text):
    return st.recursive(
        st.none() | st.booleans() | numbers | st.floats(allow_nan=False, allow_infinity=False) | text,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
        max_leaves=10,
    )


def test_fingerprints_agree_with_the_published_vectors():
    if not VECTORS.exists():
        missing(f"the conformance vectors are not at {VECTORS}")
    vectors = json.loads(VECTORS.read_text())
    for vector in vectors["toolCallVectors"] + vectors["keyMaterialVectors"]:
        assert canonical(vector["keyMaterial"]).decode() == vector["jcs"]
        assert fingerprint(vector["keyMaterial"], vector.get("toolName")) == vector["fingerprint"]


@settings(derandomize=True)
@given(values(st.integers(-(2**53) + 1, 2**53 - 1), st.text()))
def test_whatever_the_rfc_covers_is_written_as_it_says(value):
    assert canonical(value) == rfc8785.dumps(value)


def test_keys_are_in_the_order_of_their_utf16_code_units():
    assert canonical({"\uffff": 1, "😀": 2, "\ud800": 3}) == '{"\\ud800":3,"😀":2,"\uffff":1}'.encode()


def test_spelling_does_not_matter():
    assert canonical({"b": -0.0, "a": 1.0}) == canonical({"a": 1, "b": 0})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (2**53, 2**53 + 1),
        (float(2**60), 1152921504606847000),
        (2**64, str(2**64)),
        (2**64, hex(2**64)),
        ([10**5000], [10**5000 + 1]),
        ("\ud800", "\\ud800"),
        ("\ud800", "\ufffd"),
        (True, 1),
        ([1, 2], [2, 1]),
    ],
)
def test_different_values_are_kept_apart(one, other):
    assert canonical(one) != canonical(other)


def test_the_deepest_arguments_can_be_signed():
    text = "[" * jsontext.MAX_DEPTH + "]" * jsontext.MAX_DEPTH
    assert canonical(["id", jsontext.decode(text)]) == f'["id",{text}]'.encode()


def test_what_is_not_json_is_refused():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, float("nan"), float("inf"), {1: 2}, b"bytes", {1}):
        with pytest.raises(ValueError, match=r"itself|representable|strings|unsupported"):
            canonical(value)
