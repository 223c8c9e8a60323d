"""The three wire formats, as pure codecs: requests to bytes, and bytes to events and a response.

Each API has a package with the same three jobs: `history` (items in both directions), `settings`
(the rest of a request) and `reader` (a reply, streamed or whole).
"""

from collections.abc import Mapping

from ..items import Api
from .chat import CHAT
from .codec import Codec
from .failures import error_from
from .messages import MESSAGES
from .reader import Reader
from .responses import RESPONSES
from .target import Dialect

CODECS: Mapping[Api, Codec] = {"responses": RESPONSES, "chat": CHAT, "messages": MESSAGES}

__all__ = ["CODECS", "Codec", "Dialect", "Reader", "error_from"]
