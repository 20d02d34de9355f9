"""Notices a model that keeps repeating a failing call, tells it so, and in the end stops it."""

from collections import Counter

from agent_cli.core.hooks import Hook, PendingCall, RunCall, TurnContext
from agent_cli.errors import AgentError
from agent_cli.messages import Call, ToolMessage
from agent_cli.util.json_values import to_json

_FAILURES_BEFORE_A_NOTE = 2
_MAX_FAILURES = 6

_CallKey = tuple[str, str]


class RepeatedFailures(Hook):
    """Counts, for one turn, in how many replies each call has failed."""

    def __init__(self) -> None:
        self._failures = Counter[_CallKey]()
        self._failed_in_this_step: set[_CallKey] = set()
        self._something_changed = False

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        result = await proceed(pending)
        if pending.is_nested:  # A script may expect failures. If it fails itself, that counts.
            self._something_changed |= result.status == "ok" and pending.tool.may_change
            return result
        if result.status == "waiting":
            return result
        if not result.failed:
            self._something_changed |= pending.tool.may_change
            return result
        key = _key(pending.call)
        self._failed_in_this_step.add(key)
        earlier = self._failures[key]
        if earlier < _FAILURES_BEFORE_A_NOTE:
            return result
        note = (
            f"This very call has failed {earlier + 1} times now. Do not repeat it: "
            "try another way, or tell the user what stops you."
        )
        return result.with_note("repeated", note)

    async def before_step(self, turn: TurnContext, number: int) -> None:
        if self._something_changed:  # What failed before may work now.
            self._failures.clear()
        self._failures.update(self._failed_in_this_step)
        self._failed_in_this_step.clear()
        self._something_changed = False
        for (name, _), count in self._failures.items():
            if count >= _MAX_FAILURES:
                raise AgentError(
                    f"Stopped, because the model made the same failing call of {name} "
                    f"{count} times. Tell it what to do instead, or use a stronger model."
                )


def _key(call: Call) -> _CallKey:
    """The same for two calls that differ only in their id and the order of their arguments."""
    if call.parsed is None:
        return call.name, call.arguments
    return call.name, to_json(call.parsed, sort_keys=True)
