"""Tools: functions and classes that a model can call."""

from .context import Context
from .decorator import tool
from .options import ToolOptions
from .tool import Tool

__all__ = ["Context", "Tool", "ToolOptions", "tool"]
