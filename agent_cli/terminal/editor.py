"""Opens the user's editor, from a place where no sandboxed command could have put it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.child import Program, run_interactive
from agent_cli.process.programs import find_program, trusted_path, writable_directories
from agent_cli.system.environment import Environment
from agent_cli.terminal.streams import Streams


@dataclass(frozen=True)
class ProgramFinder:
    """Finds the programs that the user's variables name."""

    environment: Environment
    writable: Sequence[Path]
    """The directories in which tools can write."""
    is_sandboxed: bool = True

    def find(self, name: str) -> str | None:
        """A name is looked up on the trusted PATH. A path is used unless a sandbox can write it."""
        if "/" in name:
            name = str(self.environment.path(name))
            if not self.is_sandboxed:
                return name
        return find_program(name, self.environment, self.writable)

    def program(self, name: str, *arguments: str, cwd: Path = Path("/")) -> Program | None:
        """The program, with a PATH on which it finds nothing from a writable directory either."""
        found = self.find(name)
        path = trusted_path(self.environment, self.writable)
        variables = {**self.environment.variables, "PATH": path}
        return Program([found, *arguments], variables, cwd) if found else None


def edit_file(path: Path, environment: Environment) -> None:
    """Like `run_editor`, for a command that has no assistant."""
    run_editor(path, ProgramFinder(environment, writable_directories(environment)))


def run_editor(path: Path, finder: ProgramFinder, streams: Streams | None = None) -> None:
    """Open a file in $VISUAL or $EDITOR, and block until that ends. Raises AgentError."""
    variables = finder.environment.variables
    try:
        name, *arguments = shlex.split(variables.get("VISUAL") or variables.get("EDITOR") or "vi")
    except ValueError as error:
        raise AgentError(f"The editor's command cannot be read: {error}. Check $EDITOR.") from None
    # Some editors run the settings that they find in their directory, so it is not the project.
    editor = finder.program(name, *arguments, str(path), cwd=path.parent)
    if editor is None:
        raise AgentError(
            f"The editor {name} was not found outside the directories that tools can write. "
            "Set $EDITOR to another."
        )
    stdin, output = (streams.stdin, streams.out) if streams else (None, None)
    if code := run_interactive(editor, stdin=stdin, output=output):
        raise AgentError(f"The editor {name} ended with exit code {code}.")
