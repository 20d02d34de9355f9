"""Finds the programs that the tools start, where no command or file tool could have put them."""

from pathlib import Path

from _paths import roots

from agent_cli.process import programs
from agent_cli.tooling.context import current_call


def find_program(name: str) -> str | None:
    """The path of a program on PATH, outside the directories that the model can write."""
    return programs.find_program(name, current_call().environment, _writable())


def minimal_environment(*names: str) -> dict[str, str]:
    """The named environment variables, and a PATH without the directories the model can write."""
    environment = current_call().environment
    kept = {name: value for name, value in environment.variables.items() if name in names}
    return kept | {"PATH": programs.trusted_path(environment, _writable())}


def _writable() -> list[Path]:
    return [*roots(), *current_call().writable]
