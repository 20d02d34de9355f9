"""Moved to `formatting`."""

from agent_cli.terminal.formatting import conversation_table, model_table

__all__ = ["conversation_table", "model_table"]
