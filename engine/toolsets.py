"""Tool sets: tools with rules for when each is active."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

from attrs import field, frozen

from .protocol.errors import UsageError
from .protocol.model import ServerTool
from .tools import Tool

Member: TypeAlias = "Tool[..., Any] | ServerTool"
# In an agent, a predicate is given the `Turn`.
Predicate: TypeAlias = Callable[[Any], object]
RuleName = Literal["activate", "deactivate", "activate_when", "deactivate_when"]


@frozen
class Rule:
    """One of a `ToolSet`'s rules as a value, such as `Rule("deactivate_when", predicate)`."""

    name: RuleName
    predicate: Predicate | None = field(default=None)

    @predicate.validator
    def _is_sync(self, _: object, predicate: object) -> None:
        if self.name.endswith("_when") and (
            not callable(predicate) or inspect.iscoroutinefunction(predicate)
        ):
            raise UsageError(
                f"{self.name} takes a sync function, not {predicate!r}. An agent's active_tools may be async"
            )

    def is_active(self, turn: object) -> bool:
        holds = self.predicate is None or bool(self.predicate(turn))
        return holds == self.name.startswith("activate")


def _ids(ids: str | Iterable[str]) -> tuple[str, ...]:
    return (ids,) if isinstance(ids, str) else tuple(ids)


@frozen(kw_only=True)
class Situation:
    """Rules that overlay a set's own. Tools that it does not mention keep theirs.

    Attributes:
        conditional: For each id a predicate, which means `activate_when`, or a `Rule`.
    """

    enabled: tuple[str, ...] = field(default=(), converter=_ids)
    disabled: tuple[str, ...] = field(default=(), converter=_ids)
    conditional: Mapping[str, Predicate | Rule] = field(factory=dict)

    def rules(self) -> dict[str, Rule]:
        _refuse_repeats([*self.enabled, *self.disabled, *self.conditional], "a situation lists")
        return {
            **dict.fromkeys(self.enabled, Rule("activate")),
            **dict.fromkeys(self.disabled, Rule("deactivate")),
            **{
                id: rule if isinstance(rule, Rule) else Rule("activate_when", rule)
                for id, rule in self.conditional.items()
            },
        }


@frozen
class ToolStatus:
    active: bool
    reason: RuleName | Literal["default", "situation"]


@frozen
class Resolution:
    """A set at one moment. Everything is in the order in which the set was built."""

    tools: tuple[Member, ...]
    status: Mapping[str, ToolStatus]

    @property
    def active_names(self) -> list[str]:
        """Of the active client tools."""
        return [each.name for each in self.tools if isinstance(each, Tool)]

    @property
    def enabled(self) -> list[str]:
        return [id for id, status in self.status.items() if status.active]

    @property
    def disabled(self) -> list[str]:
        return [id for id, status in self.status.items() if not status.active]


class ToolSet:
    """Tools that can be switched on and off. In an agent's `tools`, it is resolved before every request.

    A tool's id is its name; a server tool's is its `id`, or else `server:<type>`. All start active,
    and each rule replaces the tool's last. A change gives a new set, unless this one is `mutable`.
    """

    def __init__(self, tools: Iterable[Member], *, mutable: bool = False) -> None:
        self.tools = tuple(tools)
        for each in self.tools:
            if not isinstance(each, Tool | ServerTool):
                raise UsageError(f"a ToolSet holds tools and server tools, not {each!r}")
        _refuse_repeats([each.name for each in self.tools], "a ToolSet has")
        self._mutable = mutable
        self._rules: Mapping[str, Rule] = {}
        self._situations: Mapping[str, Mapping[str, Rule]] = {}
        self._situation: str | Callable[[Any], str | None] | None = None

    def activate(self, *ids: str) -> Self:
        """Switch these tools on."""
        return self._ruled(ids, Rule("activate"))

    def deactivate(self, *ids: str) -> Self:
        """Switch these tools off."""
        return self._ruled(ids, Rule("deactivate"))

    def activate_when(self, ids: str | Iterable[str], predicate: Predicate) -> Self:
        """Have these tools on only while a sync function of the `Turn` holds."""
        return self._ruled(_ids(ids), Rule("activate_when", predicate))

    def deactivate_when(self, ids: str | Iterable[str], predicate: Predicate) -> Self:
        """Have these tools off only while a sync function of the `Turn` holds."""
        return self._ruled(_ids(ids), Rule("deactivate_when", predicate))

    def with_situations(self, situations: Mapping[str, Situation]) -> Self:
        """Define these situations, in place of all earlier ones."""
        rules = {name: situation.rules() for name, situation in situations.items()}
        self._check([id for each in rules.values() for id in each])
        changed = self._to_change()
        changed._situations = rules
        return changed

    def in_situation(self, situation: str | Callable[[Any], str | None] | None) -> Self:
        """Say which situation applies: a name, or a function of the `Turn` that gives one."""
        if not callable(situation):
            self._overlay(situation)
        changed = self._to_change()
        changed._situation = situation
        return changed

    def clone(self, *, mutable: bool | None = None) -> Self:
        """An independent copy."""
        cloned = copy.copy(self)  # Rules are replaced and never changed, so the two share nothing that moves.
        cloned._mutable = self._mutable if mutable is None else mutable
        return cloned

    def resolve(self, turn: object = None, *, situation: str | None = None) -> Resolution:
        """Apply the rules. Predicates are given `turn`, which outside an agent may be anything."""
        if situation is None:
            situation = self._situation(turn) if callable(self._situation) else self._situation
        overlay, status = self._overlay(situation), {}
        for each in self.tools:
            if rule := overlay.get(each.name):
                status[each.name] = ToolStatus(rule.is_active(turn), "situation")
            elif rule := self._rules.get(each.name):
                status[each.name] = ToolStatus(rule.is_active(turn), rule.name)
            else:
                status[each.name] = ToolStatus(True, "default")
        return Resolution(tuple(each for each in self.tools if status[each.name].active), status)

    @property
    def can_change(self) -> bool:
        """Whether it may resolve differently from one turn to the next."""
        if self._mutable or callable(self._situation):
            return True
        return any(rule.predicate for rule in {**self._rules, **self._overlay(self._situation)}.values())

    def _overlay(self, situation: str | None) -> Mapping[str, Rule]:
        if situation is not None and situation not in self._situations:
            raise UsageError(f"there is no situation {situation!r}; there are {list(self._situations)}")
        return {} if situation is None else self._situations[situation]

    def _to_change(self) -> Self:
        return self if self._mutable else self.clone()

    def _ruled(self, ids: tuple[str, ...], rule: Rule) -> Self:
        self._check(ids)
        changed = self._to_change()
        changed._rules = {**self._rules, **dict.fromkeys(ids, rule)}
        return changed

    def _check(self, ids: Iterable[str]) -> None:
        known = [each.name for each in self.tools]
        if unknown := [id for id in ids if id not in known]:
            raise UsageError(f"the set has no tool {unknown[0]!r}; it has {known}")


def _refuse_repeats(ids: list[str], subject: str) -> None:
    if len(set(ids)) < len(ids):
        raise UsageError(f"{subject} {next(id for id in ids if ids.count(id) > 1)!r} twice")
