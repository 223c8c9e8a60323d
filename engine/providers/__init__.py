"""Where requests go. A provider is a frozen description; an engine connects it on first use."""

from .hosts import Anthropic, Compatible, OpenAI, OpenRouter, Provider

__all__ = ["Anthropic", "Compatible", "OpenAI", "OpenRouter", "Provider"]
