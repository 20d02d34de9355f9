"""Finds the user's editor and shell, where no sandboxed command could have put them."""

import shlex
import subprocess
import tempfile
from pathlib import Path

from agent_cli.assistant.assistant import Assistant
from agent_cli.errors import AgentError
from agent_cli.process.git import find_root
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.terminal.streams import Streams


def writable_directories(assistant: Assistant) -> list[Path]:
    """The project and the added directories, in which tools can write."""
    environment = assistant.environment
    added = assistant.settings.permissions.add_dir
    return [find_root(environment.cwd), *map(environment.real_path, added)]


def find_shell(assistant: Assistant) -> str:
    """The shell for `!COMMAND`."""
    name = assistant.environment.variables.get("SHELL")
    shell = _find(name, assistant) if name else None
    return shell or "/bin/sh"


def edit_text(text: str, assistant: Assistant, streams: Streams) -> str:
    """Let the user change the text in their editor. This blocks, and may raise AgentError."""
    environment = assistant.environment
    variables = dict(environment.variables)
    variables["PATH"] = trusted_path(environment, writable_directories(assistant))
    try:
        name, *arguments = shlex.split(variables.get("VISUAL") or variables.get("EDITOR") or "vi")
        editor = _find(name, assistant)
        if editor is None:
            raise AgentError(
                f"The editor {name} was not found outside the directories that tools can write. "
                "Set $EDITOR to another."
            )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "message.md")
            path.write_text(text, "utf-8", "replace")
            subprocess.run(
                [editor, *arguments, path],
                stdin=streams.stdin,
                stdout=streams.out,
                stderr=streams.out,
                cwd=directory,  # Some editors run the settings that they find in their directory.
                env=variables,
                check=True,
            )
            return path.read_text("utf-8-sig", "replace").rstrip("\n")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise AgentError(
            f"The editor failed, and the draft is unchanged: {error}. Check $EDITOR."
        ) from None


def _find(name: str, assistant: Assistant) -> str | None:
    """A name is looked up on the trusted PATH. A path is used unless the sandbox can write it."""
    environment = assistant.environment
    if "/" in name:
        name = str(environment.path(name))
        if not assistant.is_sandboxed:
            return name
    return find_program(name, environment, writable_directories(assistant))
