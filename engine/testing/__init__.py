"""Tools for testing agents. docs/testing.md is the guide."""

from .cassette import Cassette
from .server import BrokenStream, HttpError, Received, Server, open_server

__all__ = ["BrokenStream", "Cassette", "HttpError", "Received", "Server", "open_server"]
