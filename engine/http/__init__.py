"""An HTTP/1.1 transport for httpx whose cost per request does not grow with the number of connections.

transport   the pool, its limit and its sweeper
direct      a connection of our own, made of:
  dialer      names to sockets
  link        bytes on a socket, plain or encrypted
  messages    requests to bytes, and bytes to responses
proxied     a stock httpx connection through a proxy

Unlike trio's own functions, those here yield only when they have to wait: a checkpoint costs as
much as parsing a small response.
"""

from .direct import DirectBody
from .transport import Transport

__all__ = ["DirectBody", "Transport"]
