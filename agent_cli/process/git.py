"""Finds a repository, and asks git about it in a way that runs nothing from the repository."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.system.environment import Environment
from agent_cli.system.placeholders import really_exists
from agent_cli.util.text import one_line

# A command that writes nothing runs no hook. That leaves filters, which the caller must think of,
# and the file monitor, the pager and a partial clone's fetch, which are switched off here.
_OPTIONS = ("--no-pager", "--no-optional-locks", "--git-dir=.git", "--work-tree=.")
_SETTINGS = {"core.fsmonitor": ""}
_NO_FETCH = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}


def find_root(start: Path) -> Path:
    """The nearest directory that holds `.git`, from `start` upwards, or else `start` itself."""
    start = start.resolve()
    for directory in (start, *start.parents):
        if really_exists(directory / ".git"):
            return directory
    return start


def run_git(
    repository: Path,
    arguments: Sequence[str],
    environment: Environment,
    writable: Sequence[Path],
    *,
    timeout: float,
    settings: Mapping[str, str] = {},
) -> bytes:
    """The output of a git command that only reads. Raises AgentError if it fails."""
    import subprocess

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
    command = [git, "-C", str(repository), *_OPTIONS]
    for name, value in {**_SETTINGS, **settings}.items():
        if "=" in name:  # Git would take the rest of the name for the value.
            raise AgentError(f"git's setting {one_line(name, 80)} cannot be overridden")
        command += ["-c", f"{name}={value}"]
    try:
        process = subprocess.run(
            [*command, *arguments],
            cwd="/",  # A version manager's wrapper would read its settings from the project.
            env=variables | _NO_FETCH,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except OSError as error:
        raise AgentError(f"{git} could not be started: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise AgentError(f"git did not answer within {timeout:g} s") from None
    if process.returncode != 0:
        raise AgentError(f"git said: {one_line(process.stderr.decode(errors='replace'), 200)}")
    return process.stdout
