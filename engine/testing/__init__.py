"""Tools for testing agents. docs/testing.md is the guide."""

from .cassette import Cassette
from .scripted import Reply, ScriptedModel, ScriptError, call
from .server import BrokenStream, HttpError, Received, Server, open_server

__all__ = [
    "BrokenStream",
    "Cassette",
    "HttpError",
    "Received",
    "Reply",
    "ScriptError",
    "ScriptedModel",
    "Server",
    "call",
    "open_server",
]
