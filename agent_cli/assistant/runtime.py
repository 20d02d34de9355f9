"""Moved to chain.py."""

from agent_cli.assistant.chain import call_limits

__all__ = ["call_limits"]
