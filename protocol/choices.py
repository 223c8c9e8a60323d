"""What the state of a run changes in a request: the tool choice, active tools and an escalation."""

from attrs import evolve

from . import jsontext
from .detection import Escalation, Verdict
from .entries import Purpose, Requested
from .ledger import Ledger
from .model import Only, ServerTool, Settings, ToolChoice
from .spec import Plan

ADVISOR = "openrouter:advisor"
_OF_THE_AGENTS_TASK = frozenset(
    {"models", "max_output_tokens", "max_tokens", "max_completion_tokens", "reasoning", "thinking", "stop"}
    | {"stop_sequences", "parallel_tool_calls", "max_tool_calls", "text", "response_format", "plugins"}
    | {"temperature", "top_p", "top_k", "include", "previous_response_id"}
)


def for_next_request(
    plan: Plan, ledger: Ledger, escalation: Escalation | None, purpose: Purpose
) -> tuple[Settings, Requested]:
    """A forced choice holds until it has produced a call, as it would otherwise loop for ever."""
    settings = plan.settings
    choice = settings.tool_choice
    is_forced = choice == "required" or (isinstance(choice, Only) and choice.mode == "required")
    forced = jsontext.dumps(choice) if is_forced else None
    if ledger.halt or (ledger.nudge and ledger.nudge.objection == "empty"):
        return _choosing(settings, "none"), Requested(purpose, forced)
    if forced and forced == ledger.consumed_choice:
        is_list = isinstance(choice, Only) and len(choice.names) > 1
        settings = _choosing(
            settings, evolve(choice, mode="auto") if isinstance(choice, Only) and is_list else "auto"
        )
    if plan.allowed is not None:
        settings = _choosing(settings, _among(plan.allowed, settings.tool_choice))
    if escalation and ledger.escalating:
        return _escalated(settings, escalation, ledger.escalating), Requested(purpose, forced, escalated=True)
    return settings, Requested(purpose, forced)


def aside(settings: Settings, instructions: str, model: str | None = None) -> Settings:
    """For a side request, with no tools. What says where it may go and who may keep it still holds."""
    params = {name: value for name, value in settings.params.items() if name not in _OF_THE_AGENTS_TASK}
    return Settings(model or settings.model, instructions, params=params)


def _among(allowed: tuple[str, ...], choice: ToolChoice | None) -> ToolChoice:
    if choice == "none" or not allowed:
        return "none"
    if not isinstance(choice, Only):
        return Only(allowed, "required" if choice == "required" else "auto")
    if names := [name for name in choice.names if name in allowed]:
        return Only(names, choice.mode)
    return Only(allowed, "auto") if choice.mode == "required" else "none"


def _choosing(settings: Settings, choice: ToolChoice) -> Settings:
    # Kept, so that its encoding is too.
    if (_choosing, choice) not in settings.memo:
        settings.memo[_choosing, choice] = evolve(settings, tool_choice=choice if settings.tools else None)
    chosen: Settings = settings.memo[_choosing, choice]
    return chosen


def _escalated(settings: Settings, escalation: Escalation, verdict: Verdict) -> Settings:
    if escalation.model:
        params = {name: value for name, value in settings.params.items() if name != "models"}
        settings = evolve(settings, model=escalation.model, params=params)
    if escalation.advisor is not False:
        parameters = {
            "forward_transcript": True,
            "instructions": f"An agent is stuck. {verdict.message} Say why, and give it a different plan.",
            **(escalation.advisor if isinstance(escalation.advisor, dict) else {}),
        }
        advisor = ServerTool({"type": ADVISOR, "parameters": parameters})
        settings = evolve(settings, tools=(*settings.tools, advisor), tool_choice=Only(ADVISOR))
    return settings
