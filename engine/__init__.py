"""Terzetto runs LLM agents as trio actors."""
