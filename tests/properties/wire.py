"""Paired and Stable as a provider would judge them: on the bytes, in each API."""

import json

from terzetto.protocol.model import Request
from terzetto.protocol.wire import CODECS, Dialect
from terzetto.testing import histories


def assert_sound_on_the_wire(trace):
    for api, codec in CODECS.items():
        latest = {}
        for request in trace.requests:
            body = json.loads(codec.encode(Request(request.settings, request.items), Dialect()))
            try:
                histories.read(api, body)
            except histories.BadRequest as refusal:
                raise AssertionError(f"Paired does not hold: {api} refuses a request: {refusal}") from None
            if request.is_side:
                continue
            history = [each for each in body[codec.history_field] if each.get("role") != "system"]
            key = request.route, request.compactions, request.settings.model
            # Where an API merges what one side says in a row, the last turn may still grow.
            sent = json.dumps(latest.get(key, [])[:-1])[:-1]
            assert json.dumps(history).startswith(sent), f"Stable does not hold: {api} is sent other bytes"
            latest[key] = history
