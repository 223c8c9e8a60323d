"""Telemetry: what every run of an engine does, told to integrations that cannot hold it up.

records     what an integration is told
redaction   what is left of content
recorder    from a tree's events to records
feed        an integration, its queue and its task
hub         an engine's feeds
otel        the integration for OpenTelemetry
"""

from .feed import Integration
from .otel import OpenTelemetry
from .records import (
    Aborted,
    Errored,
    Fault,
    Finished,
    Invocation,
    ModelCallFinished,
    ModelCallStarted,
    Record,
    Started,
    StepFinished,
    StepStarted,
    ToolCallFinished,
    ToolCallStarted,
)
from .redaction import Recording

__all__ = [
    "Aborted",
    "Errored",
    "Fault",
    "Finished",
    "Integration",
    "Invocation",
    "ModelCallFinished",
    "ModelCallStarted",
    "OpenTelemetry",
    "Record",
    "Recording",
    "Started",
    "StepFinished",
    "StepStarted",
    "ToolCallFinished",
    "ToolCallStarted",
]
