"""The members of the chain that run the PreToolUse and PostToolUse hooks."""

import json
from collections.abc import Sequence
from dataclasses import replace

from agent_cli.claude_code.tools import (
    from_claude_input,
    names_of,
    to_claude_input,
    to_claude_response,
)
from agent_cli.core.hooks import Hook, PendingCall, RunCall, with_note
from agent_cli.errors import DeniedError, ToolError
from agent_cli.messages import ToolMessage
from agent_cli.project.hook_files import CommandHook
from agent_cli.system.threads import in_thread
from agent_cli.user_hooks.outcome import Outcome
from agent_cli.user_hooks.rewrites import WrittenFiles
from agent_cli.user_hooks.runner import HookRunner, name_of
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line

_MAX_QUOTED_ARGUMENTS = 1000


@quick_dataclass
class BeforeCall(Hook):
    """Runs the PreToolUse hooks. It comes before the permission check, which has the last word."""

    runner: HookRunner

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        session = self.runner.session
        if session.stop_reason:
            raise DeniedError(f"A hook has stopped the turn: {session.stop_reason}")
        original = pending.call
        notes = []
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
        return _with_notes(await proceed(pending), "hook_before", notes, pending)

    def _hooks_for(self, pending: PendingCall) -> list[CommandHook]:
        return self.runner.matching("PreToolUse", names_of(pending.tool), pending)

    async def _judge(self, hook: CommandHook, pending: PendingCall) -> Outcome:
        """Run one hook. Raises DeniedError if it objects or fails."""
        outcome = await self.runner.run(hook, _call_fields(pending))
        session = self.runner.session
        session.stop_reason = session.stop_reason or outcome.stop_reason
        if outcome.failure:
            raise DeniedError(f"{name_of(hook)} failed, so the call is denied. {outcome.failure}")
        if reason := outcome.objection or outcome.stop_reason:
            raise DeniedError(f"A hook of the user's denied this call: {reason}")
        return outcome


@quick_dataclass
class AfterCall(Hook):
    """Runs the PostToolUse hooks. It comes inside the checkpoint, so undo covers their changes."""

    runner: HookRunner

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        result = await proceed(pending)
        hooks = self.runner.matching("PostToolUse", names_of(pending.tool), pending)
        if result.status != "ok" or not hooks:
            return result
        fields = _call_fields(pending)
        response = to_claude_response(fields["tool_input"], json.loads(result.content))
        files_seen = result.files_seen if pending.tool.mutates else {}
        written = await in_thread(lambda: WrittenFiles(files_seen, pending.context))
        session = self.runner.session
        notes = []
        for hook in hooks:
            outcome = await self.runner.run(hook, fields | {"tool_response": response})
            session.stop_reason = session.stop_reason or outcome.stop_reason
            notes += [outcome.objection, outcome.context]
        for rewrite in await in_thread(written.rewrites):
            result = replace(result, files_seen=result.files_seen | {rewrite.path: rewrite.record})
            notes.append(rewrite.note)
        return _with_notes(result, "hook", notes, pending)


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
    call = replace(pending.call, arguments=json.dumps(arguments, ensure_ascii=False))
    # An earlier hook's "allow" was for the old input.
    decision = pending.hook_decision if pending.hook_decision == "ask" else None
    return replace(pending, call=call, hook_decision=decision)


def _with_decision(pending: PendingCall, outcome: Outcome) -> PendingCall:
    if outcome.decision and pending.hook_decision != "ask":
        return replace(pending, hook_decision=outcome.decision)
    return pending


def _with_notes(
    result: ToolMessage, key: str, notes: Sequence[str], pending: PendingCall
) -> ToolMessage:
    text = "\n\n".join(filter(None, notes))
    return with_note(result, key, text) if text and not pending.is_nested else result
