"""Hooks: functions that watch a run and, at some points, govern it. docs/hooks.md lists them."""

from ..protocol.hooks import (
    DoomLoopDetected,
    DoomLoopDetectedResult,
    PermissionRequest,
    PermissionRequestResult,
    PostModelCall,
    PostToolUse,
    PostToolUseFailure,
    PreToolUse,
    PreToolUseResult,
    Ruling,
    SessionEnd,
    SessionStart,
    Stop,
    StopResult,
    TurnEnd,
    TurnStart,
    UserPromptSubmit,
    UserPromptSubmitResult,
)
from .handler import Detached, Handler, HookContext
from .registry import Hooks

__all__ = [
    "Detached",
    "DoomLoopDetected",
    "DoomLoopDetectedResult",
    "Handler",
    "HookContext",
    "Hooks",
    "PermissionRequest",
    "PermissionRequestResult",
    "PostModelCall",
    "PostToolUse",
    "PostToolUseFailure",
    "PreToolUse",
    "PreToolUseResult",
    "Ruling",
    "SessionEnd",
    "SessionStart",
    "Stop",
    "StopResult",
    "TurnEnd",
    "TurnStart",
    "UserPromptSubmit",
    "UserPromptSubmitResult",
]
