"""What can go wrong with a server. No message holds a credential, so the model may read them.

ToolError
└─ McpError                a request failed
   ├─ ConnectionFailed     no attempt to connect succeeded
   │  └─ Unauthorized
   └─ CacheError           a snapshot cannot be used
      ├─ StaleSnapshot
      └─ CacheWriteError
"""

from collections.abc import Sequence

from ..protocol.errors import ToolError


class McpError(ToolError):
    """A request to an MCP server failed. In a call, this becomes the error output."""


class ConnectionFailed(McpError):
    """The server could not be reached.

    Attributes:
        attempts: What was tried and why it failed, in order.
    """

    def __init__(self, server: str, attempts: Sequence[str]) -> None:
        super().__init__(f"could not connect to the MCP server {server}: {'; '.join(attempts)}")
        self.attempts = tuple(attempts)


class Unauthorized(ConnectionFailed):
    """The server refused the credentials. If the SDK's OAuth raised, that error is the `__cause__`."""


class CacheError(McpError):
    """A snapshot is malformed, or was taken of another server."""


class StaleSnapshot(CacheError):
    """The snapshot is older than `max_age`, and the tools could not be listed afresh."""


class CacheWriteError(CacheError):
    """The new tools are in use, but the cache still has the old ones."""
