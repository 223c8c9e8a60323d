"""The hooks in force for one agent in a tree: its own, and those that the agents above it hand down."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeAlias

from attrs import evolve, frozen

from ..protocol.hooks import Ruling
from ..protocol.spec import Place
from .chain import TOOL_GUARDS, Link, rule
from .registry import Hooks

Chain: TypeAlias = Callable[[Any, Place], Awaitable[Ruling]]


@frozen
class _Level:
    hooks: Hooks
    is_own: bool
    may_allow: bool

    def links(self, hook: type) -> list[Link]:
        return [
            link if self.may_allow else evolve(link, may_allow=False)
            for link in self.hooks.links.get(hook, ())
            if self.is_own or link.handler.subagents or hook in TOOL_GUARDS
        ]


class Lineage(Mapping[type, Chain]):
    """A live view, so that a handler added during a run takes effect in it.

    The root's handlers come last, and so judge arguments as all those below have left them.
    """

    def __init__(self, own: tuple[Hooks, ...], parent: Lineage | None, *, may_allow: bool) -> None:
        above = parent._levels if parent else []
        inherited = {level.hooks for level in above}
        self._levels: list[_Level] = [
            *(_Level(hooks, True, may_allow) for hooks in own if hooks not in inherited),
            *(_Level(level.hooks, level.hooks in own, level.may_allow) for level in above),
        ]

    def __contains__(self, hook: object) -> bool:
        return any(hook in level.hooks.links for level in self._levels)

    def __getitem__(self, hook: type) -> Chain:
        if hook not in self:
            raise KeyError(hook)
        return self._rule

    def get(self, hook: type, default: Any = None) -> Any:
        return self._rule if hook in self else default

    def __iter__(self) -> Iterator[type]:
        return iter({hook: None for level in self._levels for hook in level.hooks.links})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # Handlers may yet be added.

    def _rule(self, payload: Any, place: Place) -> Awaitable[Ruling]:
        links = [link for level in self._levels for link in level.links(type(payload))]
        return rule(links, payload, place, place.detach)
