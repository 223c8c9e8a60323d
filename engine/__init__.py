"""Terzetto runs LLM agents as trio actors.

This file lists the public API. It stands on three layers, each importing only from those below:

    terzetto            what users touch, and the adapters to the world
    terzetto.actors     the loop, the tool pool, tasks and the broadcaster
    terzetto.protocol   values and pure logic
"""

from . import events, providers
from .actors.broadcaster import Replay
from .actors.task_views import TaskHandle, TaskInfo
from .agent import Agent, Turn
from .batch import Batch, Mapped
from .conversation import Conversation
from .engine import Engine, open_engine
from .inputs import Input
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
from .protocol.spec import Limits, TaskPolicy
from .protocol.steps import Step, Steps
from .protocol.usage import Budget, Price, Usage
from .result import Result
from .run import Run
from .stop import finish_reason_is, has_tool_call, max_cost, max_tokens_used, step_count_is
from .subagents import Assignment, subagent
from .tools import Context, Tool, tool
from .views import ItemUpdate

__all__ = [
    "Agent",
    "AlreadyAnswered",
    "Answer",
    "AnswerRefused",
    "Assignment",
    "BadSignature",
    "Batch",
    "Budget",
    "Busy",
    "Call",
    "CallbackError",
    "ChildPaused",
    "Context",
    "ContextOverflow",
    "Conversation",
    "EmptyResponse",
    "Engine",
    "File",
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
    "Mapped",
    "Message",
    "ModelError",
    "Only",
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
    "Run",
    "RunOver",
    "ServerItem",
    "ServerTool",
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
    "Tool",
    "ToolError",
    "Turn",
    "UnknownConversation",
    "UnknownPending",
    "UnsupportedVersion",
    "Usage",
    "UsageError",
    "events",
    "finish_reason_is",
    "has_tool_call",
    "max_cost",
    "max_tokens_used",
    "open_engine",
    "providers",
    "step_count_is",
    "subagent",
    "tool",
]
