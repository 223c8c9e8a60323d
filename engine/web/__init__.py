"""Runs as responses of any ASGI app, on trio or on asyncio. The AG-UI protocol is in `terzetto.web.ag_ui`."""

from .public import public_json
from .sse import EventStream

__all__ = ["EventStream", "public_json"]
