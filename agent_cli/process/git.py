"""Asks git about a repository, in a way that runs nothing from the repository."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.child import Program
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.process.run import run_blocking
from agent_cli.system.environment import Environment
from agent_cli.util.text import one_line

# A command that writes nothing runs no hook. That leaves filters, which the caller must think of,
# and the file monitor, the pager and a partial clone's fetch, which are switched off here.
_OPTIONS = ("--no-pager", "--no-optional-locks")
_SETTINGS = {"core.fsmonitor": ""}
_NO_FETCH = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
_MAX_OUTPUT_BYTES = 500_000_000


def run_git(
    repository: Path,
    arguments: Sequence[str],
    environment: Environment,
    writable: Sequence[Path],
    *,
    timeout: float,
    settings: Mapping[str, str] = {},
    git_directory: Path | None = None,
    subdirectory: Path | None = None,
) -> bytes:
    """The whole output of a git command that only reads. Raises AgentError if it fails.

    `git_directory` stands in for the repository's `.git`, and git runs in `subdirectory`.
    """
    git = find_program("git", environment, writable)
    if git is None:
        raise AgentError("git is not installed outside the directories that commands can write")
    # Git gets only the variables that lead it to the user's own settings.
    variables = {
        name: value
        for name, value in environment.variables.items()
        if name in ("HOME", "XDG_CONFIG_HOME") or name.startswith("GIT_CONFIG")
    }
    variables["PATH"] = trusted_path(environment, writable)
    command = [git, "-C", str(subdirectory or repository), *_OPTIONS]
    command += [f"--git-dir={git_directory or repository / '.git'}", f"--work-tree={repository}"]
    for name, value in {**_SETTINGS, **settings}.items():
        if "=" in name:  # Git would take the rest of the name for the value.
            raise AgentError(f"git's setting {one_line(name, 80)} cannot be overridden")
        command += ["-c", f"{name}={value}"]
    # It starts in /, since a version manager's wrapper would read its settings from the project.
    program = Program([*command, *arguments], variables | _NO_FETCH)
    finished = run_blocking(program, timeout=timeout, max_output=_MAX_OUTPUT_BYTES)
    if finished.exit_code is None:
        raise AgentError(f"git did not answer within {timeout:g} s")
    if finished.exit_code:
        raise AgentError(f"git said: {one_line(finished.stderr.decode(errors='replace'), 200)}")
    if finished.dropped_bytes:
        raise AgentError("git's answer is too long")
    return finished.stdout
