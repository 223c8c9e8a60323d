"""Tools from MCP servers, on the official SDK. Needs the `mcp` extra.

server      the handle that users hold: tools, refreshing, prompts
offer       which of the server's tools the model gets, and as what
connection  links to the server: each has an owner task, and a dead one is replaced
dial        finding a transport and a protocol revision that the server takes
"""

from ..extras import require

require("mcp", extra="mcp")

from .elicitation import Elicited  # noqa: E402
from .endpoints import Http, Stdio  # noqa: E402
from .errors import (  # noqa: E402
    CacheError,
    CacheWriteError,
    ConnectionFailed,
    McpError,
    StaleSnapshot,
    Unauthorized,
)
from .offer import Offer  # noqa: E402
from .server import Server, keep_open, open_mcp  # noqa: E402
from .snapshots import Cache, MemoryCache  # noqa: E402

__all__ = [
    "Cache",
    "CacheError",
    "CacheWriteError",
    "ConnectionFailed",
    "Elicited",
    "Http",
    "McpError",
    "MemoryCache",
    "Offer",
    "Server",
    "StaleSnapshot",
    "Stdio",
    "Unauthorized",
    "keep_open",
    "open_mcp",
]
