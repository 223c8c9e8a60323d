from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from terzetto.http.messages import MAX_OVERHEAD, Reply
from tests.raw_http import CHUNKED, LAST_CHUNK, chunk, reply

cuts = st.lists(st.integers(0, 300), max_size=8)


@st.composite
def responses(draw):
    pieces = draw(st.lists(st.binary(min_size=1, max_size=30), max_size=5))
    body = b"".join(pieces)
    framings = [reply(200, body), CHUNKED + b"".join(map(chunk, pieces)) + LAST_CHUNK]
    interim = draw(st.sampled_from([b"", b"HTTP/1.1 100 Continue\r\n\r\n"]))
    return interim + draw(st.sampled_from(framings)), body


def read(data, cuts=()):
    """The status, the body and whether that is all of it, as a connection would learn them."""
    parsed = Reply()
    edges = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    for piece in [*(data[start:end] for start, end in pairwise(edges)), b""]:
        if not (parsed.fault or parsed.is_complete):
            parsed.feed(piece)
    assert parsed.is_complete or parsed.fault
    return parsed.status, b"".join(parsed.pieces), parsed.is_complete


@given(responses(), cuts, st.sampled_from([b"", b"junk", reply(200, b"another")]))
def test_a_response_reads_the_same_however_it_is_split_and_whatever_follows(response, cuts, extra):
    data, body = response
    assert read(data + extra, cuts) == (200, body, True)


@given(responses(), cuts, st.integers(1, 300))
def test_a_cut_response_is_never_taken_for_whole(response, cuts, lost):
    data, body = response
    _, received, is_whole = read(data[:-lost], cuts)
    assert not is_whole
    assert body.startswith(received)


@settings(max_examples=500)
@given(responses(), cuts, st.lists(st.tuples(st.integers(0, 150), st.integers(0, 3), st.binary(max_size=3))))
def test_a_damaged_response_ends_the_same_way_however_it_is_split(response, cuts, damage):
    data, _ = response
    for at, length, junk in damage[:3]:
        data = data[:at] + junk + data[at + length :]
    assert read(data, cuts) == read(data)


def test_an_endless_trailer_is_refused():
    parsed = Reply()
    parsed.feed(CHUNKED + b"0\r\nX: ")
    parsed.feed(b"x" * MAX_OVERHEAD)
    assert "bytes of headers" in parsed.fault
