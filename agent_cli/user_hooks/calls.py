"""The members of the chain that run the PreToolUse and PostToolUse hooks."""

from dataclasses import dataclass, replace
from functools import partial

from agent_cli.claude_code.tools import (
    from_claude_input,
    from_claude_response,
    names_of,
    to_claude_input,
    to_claude_response,
)
from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import DeniedError, ToolError
from agent_cli.messages import ToolMessage
from agent_cli.permissions.use import is_editing_tool
from agent_cli.system.threads import in_thread
from agent_cli.user_hooks.files import CommandHook
from agent_cli.user_hooks.outcome import Outcome
from agent_cli.user_hooks.rewrites import WrittenFiles
from agent_cli.user_hooks.runner import HookRunner
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line

_MAX_QUOTED_ARGUMENTS = 1000
_DECISIONS = (None, "allow", "ask", "defer")
"""From the weakest to the strictest."""
_WITHHELD = "The call ran, but its result is withheld, because a hook could not check it."


@dataclass(frozen=True)
class BeforeCall(Hook):
    """Runs the PreToolUse hooks. It comes before the permission check, which has the last word."""

    runner: HookRunner

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        notes: list[str] = []
        review = partial(self._review, notes)
        result = await proceed(replace(await review(pending), review=review))
        return result.with_note("hook_before", "\n\n".join(filter(None, notes)))

    async def _review(self, notes: list[str], pending: PendingCall) -> PendingCall:
        """The call as the hooks let it go on. What they tell the model is added to `notes`."""
        _refuse_if_stopped(self.runner)
        original = pending.call
        saw_older_input: list[CommandHook] = []
        hooks = self._hooks_for(pending)
        for position, hook in enumerate(hooks):
            outcome = await self._judge(hook, pending)
            if outcome.updated_input is not None:
                changed = _with_input(pending, outcome.updated_input)
                if changed is not pending:
                    saw_older_input = hooks[:position]
                pending = changed
            pending = _with_decision(pending, outcome)
            notes.append(outcome.context)
        if pending.call != original:
            # Every guard must have seen the input that runs.
            for hook in self._hooks_for(pending):
                if hook in saw_older_input or hook not in hooks:
                    pending = _with_decision(pending, await self._judge(hook, pending))
            arguments = one_line(redact(pending.call.arguments), _MAX_QUOTED_ARGUMENTS)
            notes.append(f"A hook changed the arguments of {original.name} to: {arguments}")
            self.runner.inform(notes[-1])
        return pending

    def _hooks_for(self, pending: PendingCall) -> list[CommandHook]:
        return self.runner.matching("PreToolUse", names_of(pending.tool), pending)

    async def _judge(self, hook: CommandHook, pending: PendingCall) -> Outcome:
        """Run one hook. Raises DeniedError if it objects or fails."""
        fields = _call_fields(pending) | self.runner.subagent_fields(pending.turn)
        outcome = await self.runner.run(hook, fields)
        state = self.runner.state
        state.stop_reason = state.stop_reason or outcome.stop_reason
        if outcome.failure:
            raise DeniedError(f"The call is denied, because a guard failed. {outcome.failure}")
        if reason := outcome.objection or outcome.stop_reason:
            raise DeniedError(f"A hook of the user's denied this call: {reason}")
        return outcome


@dataclass(frozen=True)
class AfterCall(Hook):
    """Runs the PostToolUse hooks. It comes inside the checkpoint, so undo covers their changes."""

    runner: HookRunner

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        _refuse_if_stopped(self.runner)  # The call may have waited for its turn.
        result = await proceed(pending)
        hooks = self.runner.matching("PostToolUse", names_of(pending.tool), pending)
        if not hooks:
            return result
        if _may_hold_output(pending, result):
            return await self._pass_failure_through(hooks, pending, result)
        if result.status != "ok":
            return result
        files_seen = result.files_seen if pending.tool.mutates else {}
        written = await in_thread(lambda: WrittenFiles(files_seen, pending.context))
        notes = []
        for hook in hooks:
            result, outcome = await self._pass_through(hook, pending, result)
            notes += [outcome.objection, outcome.context]
        for rewrite in await in_thread(written.rewrites):
            result = replace(result, files_seen=result.files_seen | {rewrite.path: rewrite.record})
            notes.append(rewrite.note)
        return result.with_note("hook", "\n\n".join(filter(None, notes)))

    async def _pass_failure_through(
        self, hooks: list[CommandHook], pending: PendingCall, failure: ToolMessage
    ) -> ToolMessage:
        """A stopped command's error holds its output so far, which a hook may have to redact."""
        shown = {"stdout": failure.error, "stderr": "", "exit_code": None, "interrupted": True}
        result = failure.with_output(shown)
        notes = []
        for hook in hooks:
            result, outcome = await self._pass_through(hook, pending, result)
            notes += [outcome.objection, outcome.context]
        checked = failure.with_output({"error": _as_error(result)})
        return checked.with_note("hook", "\n\n".join(filter(None, notes)))

    async def _pass_through(
        self, hook: CommandHook, pending: PendingCall, result: ToolMessage
    ) -> tuple[ToolMessage, Outcome]:
        """Run one hook. The next one gets the result as this one leaves it."""
        tool = pending.tool
        fields = _call_fields(pending) | self.runner.subagent_fields(pending.turn)
        fields["tool_response"] = to_claude_response(fields["tool_input"], result.value)
        # The result of an edit holds nothing that a hook could have to redact.
        outcome = await self.runner.run(hook, fields, guards=not is_editing_tool(tool))
        state = self.runner.state
        state.stop_reason = state.stop_reason or outcome.stop_reason
        if outcome.failure:
            withheld = result.with_output({"error": f"{_WITHHELD} {outcome.failure}"})
            return replace(withheld, status="error", summary=""), outcome
        output = outcome.updated_output
        if output is None and tool.qualified_names:
            output = outcome.updated_mcp_output
        if output is not None:
            result = result.with_output(*from_claude_response(tool, output, result.value))
        return result, outcome


def _may_hold_output(pending: PendingCall, result: ToolMessage) -> bool:
    """Whether the call ran a program, and failed."""
    runs_a_program = bool(pending.tool.command) or pending.tool.source.startswith("commands.")
    return runs_a_program and result.error_kind in ("failed", "timeout")


def _as_error(result: ToolMessage) -> str:
    """The text of a command's failure, in whichever shape the hooks have left it."""
    value = result.value
    if isinstance(value, dict) and value.keys() & {"error", "stdout", "stderr"}:
        return "\n".join(str(value[key]) for key in ("error", "stdout", "stderr") if value.get(key))
    return value if isinstance(value, str) else to_json(value)


def _refuse_if_stopped(runner: HookRunner) -> None:
    if reason := runner.state.stop_reason:
        raise DeniedError(f"A hook has stopped the turn: {reason}")


def _call_fields(pending: PendingCall) -> Json:
    """A hook's input about a call. Raises ToolError if the call's arguments are invalid."""
    tool = pending.tool
    # A hook must judge what the tool will get, as when "true" is converted to a boolean.
    plain = {
        name: value
        for name, value in pending.keywords.items()
        if name in pending.arguments and isinstance(value, str | int | float)
    }
    return {
        "tool_name": names_of(tool)[0],
        "tool_input": to_claude_input(tool, pending.arguments | plain, pending.context.environment),
        "tool_use_id": pending.call.id,
    }


def _with_input(pending: PendingCall, tool_input: Json) -> PendingCall:
    """The call with a hook's input in place of its own. A required argument is never dropped."""
    if tool_input == _call_fields(pending)["tool_input"]:
        return pending
    tool = pending.tool
    required = tool.parameters.get("required", [])
    arguments = {name: value for name, value in pending.arguments.items() if name in required}
    arguments |= from_claude_input(tool, tool_input)
    try:
        tool.validate(arguments)
    except ToolError as error:
        raise DeniedError(f"A hook changed the call into an invalid one. {error}") from None
    call = replace(pending.call, arguments=to_json(arguments))
    # An earlier hook's "allow" was for the old input.
    decision = None if pending.hook_decision == "allow" else pending.hook_decision
    return replace(pending, call=call, hook_decision=decision)


def _with_decision(pending: PendingCall, outcome: Outcome) -> PendingCall:
    strictest = max(pending.hook_decision, outcome.decision, key=_DECISIONS.index)
    if strictest == pending.hook_decision:
        return pending
    return replace(pending, hook_decision=strictest)
