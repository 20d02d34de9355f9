"""Says which branch a repository is on, and whether it has uncommitted changes."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.git import run_git
from agent_cli.system.environment import Environment
from agent_cli.util.text import one_line, pluralize

_TIMEOUT_SECONDS = 1.5
_STATUS = (
    *("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--ignore-submodules=all"),
    "--untracked-files=normal",  # Or the user's config could hide new files.
)
_BRANCH_LINE = "# branch.head "


def describe_git_state(root: Path, environment: Environment) -> str:
    """One line for the system prompt. It is empty if git cannot tell, or takes too long."""
    if not os.path.lexists(root / ".git"):
        return ""
    git = partial(run_git, root, environment=environment, writable=[root], timeout=_TIMEOUT_SECONDS)
    try:
        names = os.fsdecode(git(["config", "--list", "--name-only", "-z"])).split("\0")
        # To compare a file, git would run it through the filters that the repository configures.
        no_filters = {name: "" for name in names if name.startswith("filter.")}
        lines = git(_STATUS, settings=no_filters).decode(errors="replace").split("\n")
    except AgentError:
        return ""
    branch = next((line for line in lines if line.startswith(_BRANCH_LINE)), "")
    kinds = Counter(line[:1] for line in lines)
    counts = {"changed": kinds["1"] + kinds["2"], "conflicted": kinds["u"], "untracked": kinds["?"]}
    changes = [pluralize(count, f"{kind} path") for kind, count in counts.items() if count]
    name = one_line(branch.removeprefix(_BRANCH_LINE), 100)
    return f"Git, when this conversation began: branch {name}, {', '.join(changes) or 'clean'}"
