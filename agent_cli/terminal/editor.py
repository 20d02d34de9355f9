"""Opens the user's editor, from a place where no sandboxed command could have put it."""

import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.system.environment import Environment
from agent_cli.terminal.streams import Streams


def edit_file(
    path: Path,
    environment: Environment,
    writable: Sequence[Path] = (),
    streams: Streams | None = None,
) -> None:
    """Open a file in $VISUAL or $EDITOR, and block until that ends. Raises AgentError.

    No editor is taken from the `writable` directories.
    """
    variables = {**environment.variables, "PATH": trusted_path(environment, writable)}
    try:
        name, *arguments = shlex.split(variables.get("VISUAL") or variables.get("EDITOR") or "vi")
        wanted = str(environment.path(name)) if "/" in name else name
        editor = find_program(wanted, environment, writable)
        if editor is None:
            place = " outside the directories that tools can write" if writable else ""
            raise AgentError(f"The editor {name} was not found{place}. Set $EDITOR to another.")
        subprocess.run(
            [editor, *arguments, path],
            stdin=streams and streams.stdin,
            stdout=streams and streams.out,
            stderr=streams and streams.out,
            cwd=path.parent,  # Some editors run the settings that they find in their directory.
            env=variables,
            check=True,
        )
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise AgentError(f"The editor failed: {error}. Check $EDITOR.") from None


def edit_text(
    text: str, environment: Environment, writable: Sequence[Path], streams: Streams
) -> str:
    """Let the user change a text, as `edit_file` does a file."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "message.md")
        path.write_text(text, "utf-8", "replace")
        edit_file(path, environment, writable, streams)
        return path.read_text("utf-8-sig", "replace").rstrip("\n")
