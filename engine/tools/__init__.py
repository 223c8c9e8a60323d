"""Tools: functions and classes that a model can call."""

from .base import Tool
from .context import Context
from .decorator import tool
from .options import ToolOptions

__all__ = ["Context", "Tool", "ToolOptions", "tool"]
