"""The Responses API."""

from ..codec import Codec
from . import history, settings
from .reader import ResponsesReader

RESPONSES = Codec(
    "responses", "/responses", "input", history.read, history.write, settings.body, ResponsesReader
)
