"""The Messages API."""

from ..codec import Codec
from . import history, settings
from .reader import MessagesReader

MESSAGES = Codec(
    "messages",
    "/messages",
    "messages",
    history.read,
    history.write,
    settings.body,
    MessagesReader,
    history.system,
)
