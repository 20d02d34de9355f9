"""Copies text with the clipboard program of the user's desktop."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agent_cli.process.programs import find_program, trusted_path
from agent_cli.system.environment import Environment

_TIMEOUT_SECONDS = 5


def copy_to_clipboard(text: str, environment: Environment, writable: Sequence[Path]) -> bool:
    """Return whether a program outside the writable directories took the text."""
    variables = {**environment.variables, "PATH": trusted_path(environment, writable)}
    if sys.platform == "darwin":
        variables["LC_ALL"] = "en_US.UTF-8"  # pbcopy takes its encoding from the locale.
    for name, *arguments in _commands(environment):
        program = find_program(name, environment, writable)
        if program is None:
            continue
        # Some of these programs stay in the background, where they would hold a pipe open.
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                [program, *arguments],
                input=text.encode(errors="replace"),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=variables,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
            return True
    return False


def _commands(environment: Environment) -> Iterator[list[str]]:
    if sys.platform == "darwin":
        yield ["pbcopy"]
    if environment.variables.get("WAYLAND_DISPLAY"):
        yield ["wl-copy"]
    if environment.variables.get("DISPLAY"):
        yield ["xclip", "-selection", "clipboard"]
        yield ["xsel", "--clipboard", "--input"]
