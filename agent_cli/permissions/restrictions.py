"""Works out what a call may read, write and run, once it has been let through."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.permissions.paths import PathSet
from agent_cli.permissions.rules import NETWORK_SHELL, READING, UNSANDBOXED_SHELL, WRITING, Rule
from agent_cli.tooling.context import UNRESTRICTED, Restrictions

if TYPE_CHECKING:
    from agent_cli.permissions.policy import Policy
    from agent_cli.sandbox.sandbox import Sandbox


def restrictions_under(
    policy: "Policy",
    rules: Sequence[Rule],
    *,
    readers: Collection[str] = (READING,),
    is_confined: bool = False,
    has_network: bool = False,
    saved_results: Path | None = None,
) -> Restrictions:
    """What these deny and ask rules leave open.

    Args:
        readers: The tools whose rules say what may not be read.
        is_confined: Whether programs run in the sandbox, if that is on.
    """
    on_paths = [rule for rule in rules if rule.pattern and not rule.conditions]
    unreadable = policy.path_set(rule for rule in on_paths if rule.tool in readers)
    unwritable = policy.path_set(rule for rule in on_paths if rule.tool in WRITING)
    closed = {rule.tool for rule in rules if not rule.pattern}
    restrictions = replace(
        UNRESTRICTED,
        may_read=_test(unreadable, READING in closed, UNRESTRICTED.may_read),
        may_write=_test(unwritable, not closed.isdisjoint(WRITING), UNRESTRICTED.may_write),
    )
    if not (policy.sandbox and is_confined):
        return restrictions
    confine = partial(
        policy.sandbox.confine,
        unreadable=unreadable if unreadable.parts else None,
        unwritable=unwritable if unwritable.parts else None,
        network=has_network,
        read_only=policy.plan,
        saved_results=saved_results,
    )
    explain_failure = partial(_explain_failure, policy, policy.sandbox, has_network)
    return replace(restrictions, confine=confine, explain_failure=explain_failure)


def _test(
    paths: PathSet, is_closed: bool, everything: Callable[[Path], bool]
) -> Callable[[Path], bool]:
    if is_closed:
        return lambda path: False
    # A search knows `everything`, and then spares itself the test of each file.
    return (lambda path: not paths.cover(path)) if paths.parts else everything


def _explain_failure(
    policy: "Policy", sandbox: "Sandbox", has_network: bool, output: str
) -> str | None:
    """How the sandbox probably made a command fail, and the narrowest way to ask for more."""
    cause = sandbox.explain_failure(output, network=has_network, read_only=policy.plan)
    if not cause or policy.plan:
        return cause
    ways = {NETWORK_SHELL: "network=true"} if "no network" in cause else {}
    ways[UNSANDBOXED_SHELL] = "unsandboxed=true"
    for rule in policy.deny:
        if not rule.pattern:
            ways.pop(rule.tool, None)
    way = next(iter(ways.values()), None)
    if not way:
        return cause
    return f"{cause} If the task needs this, run it again with {way}, which the user must approve."
