"""Runs as responses of any ASGI app, on trio or on asyncio. The AG-UI protocol is in `terzetto.web.ag_ui`."""

from .sse import EventStream

__all__ = ["EventStream"]
