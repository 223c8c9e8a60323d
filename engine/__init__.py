"""Terzetto runs LLM agents as trio actors.

This file lists the public API. It stands on three layers, each importing only from those below:

    terzetto            what users touch, and the adapters to the world
    terzetto.actors     the loop, the tool pool, tasks and the broadcaster
    terzetto.protocol   values and pure logic
"""

from . import events, hooks, providers, stores
from .actors.event_log import Replay
from .actors.task_views import TaskHandle, TaskInfo
from .agent import Agent, Turn
from .batch import Batch, Mapped
from .compaction import Compaction
from .conversation import Conversation
from .engine import Engine, open_engine
from .guard import LoopGuard
from .hooks import Hooks
from .inputs import Input
from .protocol.detection import Escalation, LoopDetection, TextRepetition, Verdict
from .protocol.errors import (
    AlreadyAnswered,
    AnswerRefused,
    BadSignature,
    Busy,
    CallbackError,
    ChildPaused,
    ContextOverflow,
    EmptyResponse,
    InvalidArguments,
    InvalidJournal,
    InvalidOutput,
    Lagged,
    LeaseLost,
    ModelError,
    Outdated,
    PromptRejected,
    ProviderError,
    Refused,
    Retracted,
    RunOver,
    StaleApproval,
    StoreError,
    StreamError,
    TerzettoError,
    ToolError,
    UnknownConversation,
    UnknownPending,
    UnsupportedVersion,
    UsageError,
)
from .protocol.items import Call, File, Image, Item, Message, Output, Reasoning, ServerItem, Text
from .protocol.model import Only, Response, ServerTool
from .protocol.pending import Answer, Pending
from .protocol.spec import Deferral, Limits, TaskPolicy
from .protocol.steps import Step, Steps
from .protocol.usage import Budget, Price, Usage
from .repair import BrokenCall, ModelRepair
from .result import Result
from .run import Run
from .stop import finish_reason_is, has_tool_call, max_cost, max_tokens_used, step_count_is
from .subagents import Assignment, subagent
from .tools import Context, Tool, ToolOptions, tool
from .toolsets import Rule, Situation, ToolSet
from .views import ItemUpdate

__all__ = [
    "Agent",
    "AlreadyAnswered",
    "Answer",
    "AnswerRefused",
    "Assignment",
    "BadSignature",
    "Batch",
    "BrokenCall",
    "Budget",
    "Busy",
    "Call",
    "CallbackError",
    "ChildPaused",
    "Compaction",
    "Context",
    "ContextOverflow",
    "Conversation",
    "Deferral",
    "EmptyResponse",
    "Engine",
    "Escalation",
    "File",
    "Hooks",
    "Image",
    "Input",
    "InvalidArguments",
    "InvalidJournal",
    "InvalidOutput",
    "Item",
    "ItemUpdate",
    "Lagged",
    "LeaseLost",
    "Limits",
    "LoopDetection",
    "LoopGuard",
    "Mapped",
    "Message",
    "ModelError",
    "ModelRepair",
    "Only",
    "Outdated",
    "Output",
    "Pending",
    "Price",
    "PromptRejected",
    "ProviderError",
    "Reasoning",
    "Refused",
    "Replay",
    "Response",
    "Result",
    "Retracted",
    "Rule",
    "Run",
    "RunOver",
    "ServerItem",
    "ServerTool",
    "Situation",
    "StaleApproval",
    "Step",
    "Steps",
    "StoreError",
    "StreamError",
    "TaskHandle",
    "TaskInfo",
    "TaskPolicy",
    "TerzettoError",
    "Text",
    "TextRepetition",
    "Tool",
    "ToolError",
    "ToolOptions",
    "ToolSet",
    "Turn",
    "UnknownConversation",
    "UnknownPending",
    "UnsupportedVersion",
    "Usage",
    "UsageError",
    "Verdict",
    "events",
    "finish_reason_is",
    "has_tool_call",
    "hooks",
    "max_cost",
    "max_tokens_used",
    "open_engine",
    "providers",
    "step_count_is",
    "stores",
    "subagent",
    "tool",
]
