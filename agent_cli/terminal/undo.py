"""The `agent undo` command, and the text in which any front end shows an undo."""

import sys

from agent_cli.errors import AgentError, UsageError
from agent_cli.system.environment import Environment
from agent_cli.system.paths import data_dir, find_root
from agent_cli.terminal.streams import emit, tell
from agent_cli.undo.checkpoints import Checkpoints, UndoPlan
from agent_cli.undo.diffs import display_name
from agent_cli.util.text import pluralize


def undo(*, yes: bool, redo: bool, environment: Environment) -> int:
    """List the files, ask, and restore them. Return the exit code."""
    checkpoints = Checkpoints(
        environment,
        find_root(environment.cwd),
        data_dir() / "checkpoints",
        warn=lambda text: tell(sys.stderr, text),
    )
    plan = checkpoints.plan(redo=redo)
    if plan is None:
        raise AgentError(_nothing_to_do(checkpoints, redo))
    tell(sys.stdout, describe(plan))
    if plan.unrecorded:
        checkpoints.apply(plan)
        return 1
    if not yes and not _confirm():
        tell(sys.stderr, "Nothing was changed.")
        return 1
    done = checkpoints.apply(plan)
    tell(sys.stdout, describe_outcome(plan, done))
    if not redo and done.changes_files:
        tell(sys.stderr, "`agent undo --redo` takes this back.")
    went_as_planned = not done.failed and done.left_alone.keys() <= plan.left_alone.keys()
    return 0 if went_as_planned else 1


def describe(plan: UndoPlan) -> str:
    """List what a plan would do, with a line for each file."""
    lines = [f"restore  {display_name(name)}" for name in plan.restored]
    lines += [f"remove   {display_name(name)}" for name in plan.removed]
    for name, reason in plan.left_alone.items():
        lines.append(f"leave    {display_name(name)} ({reason})")
    if not lines and not plan.unrecorded:
        lines.append("The files are already as they were.")
    if plan.resumes:
        lines.insert(0, "The last undo or redo was not finished, so this is for the same turn.")
    if plan.copies:
        lines.append(f"Removed and replaced files go to {display_name(str(plan.copies))}")
    return "\n".join([*lines, *plan.warnings])


def describe_outcome(plan: UndoPlan, done: UndoPlan) -> str:
    """Say what `apply` did, and name each file that did not go as planned."""
    lines = [
        f"Could not change {display_name(name)}: {reason}."
        for name, reason in (done.left_alone | done.failed).items()
        if name not in plan.left_alone
    ]
    restored = pluralize(len(done.restored), "file")
    lines.append(f"Restored {restored} and removed {len(done.removed):,}.")
    if done.copies and not plan.copies:
        lines.append(f"Removed and replaced files are in {display_name(str(done.copies))}")
    if done.failed:
        action = "redo" if done.redo else "undo"
        lines.append(f"The {action} is not finished. Fix the cause, then {action} again.")
    return "\n".join(lines)


def _nothing_to_do(checkpoints: Checkpoints, redo: bool) -> str:
    message = f"There is nothing to {'redo' if redo else 'undo'} in {checkpoints.root}."
    if redo or checkpoints.in_repository:
        return message
    return f"{message} Outside a git repository, undo covers the file tools and the sandbox."


def _confirm() -> bool:
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on. Add --yes to go ahead.")
    emit(sys.stderr, "Go ahead? [y/N] ")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
