"""The Chat Completions API."""

from ..codec import Codec
from . import history, settings
from .reader import ChatReader

CHAT = Codec("chat", "/chat/completions", "messages", history.read, history.write, settings.body, ChatReader)
