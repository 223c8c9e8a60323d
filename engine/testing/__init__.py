"""Tools for testing agents. docs/testing.md is the guide."""

import importlib
from typing import TYPE_CHECKING, Any

from ..extras import require
from ..protocol.model import Request
from .guarantees import GUARANTEES, Violation, verify
from .reports import CheckFailed, Report
from .scenario import Act, Explore, Invoke, Respond, Scenario
from .scripted import Reply, ScriptedModel, ScriptError, ScriptStep, call
from .trace import CallRecord, RequestRecord, Trace

if TYPE_CHECKING:
    from .cassette import Cassette
    from .checking import check
    from .server import BrokenStream, HttpError, Received, Served, Server, open_server
    from .simulation import Simulation

__all__ = [
    "GUARANTEES",
    "Act",
    "BrokenStream",
    "CallRecord",
    "Cassette",
    "CheckFailed",
    "Explore",
    "HttpError",
    "Invoke",
    "Received",
    "Reply",
    "Report",
    "Request",
    "RequestRecord",
    "Respond",
    "Scenario",
    "ScriptError",
    "ScriptStep",
    "ScriptedModel",
    "Served",
    "Server",
    "Simulation",
    "Trace",
    "Violation",
    "call",
    "check",
    "open_server",
    "verify",
]

# Hypothesis is an extra, and neither it nor HTTP is needed to use a scripted model.
_ON_FIRST_USE = {
    "Cassette": "cassette",
    "check": "checking",
    "Simulation": "simulation",
    **dict.fromkeys(("BrokenStream", "HttpError", "Received", "Served", "Server", "open_server"), "server"),
}


if not TYPE_CHECKING:  # A checker that saw it would take any misspelt name for `Any`.

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in ("check", "Simulation"):
            require("hypothesis", extra="testing")
        return getattr(importlib.import_module(f".{_ON_FIRST_USE[name]}", __name__), name)
