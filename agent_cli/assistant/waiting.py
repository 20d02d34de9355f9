"""Stops a turn for an approval that nobody is there to give, and lets it go on once it is given.

A waiting call has a result that says that it did not run, so the conversation is whole at every
moment. To decide it, a process holds the conversation's lock, claims the call, and only then
reopens it. A crash before the claim leaves it waiting, and one after it leaves it decided.
"""

import getpass
import hashlib
import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from agent_cli.assistant.answer_format import format_as_json
from agent_cli.assistant.assistant import Assistant
from agent_cli.config.resolve import Overrides
from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import AgentError, DeniedError, ToolError, UsageError, WaitingError
from agent_cli.events import Citation, Result, Usage
from agent_cli.messages import ToolMessage
from agent_cli.permissions.approval import MAKE_IT_DIRECTLY, ApprovalRequest
from agent_cli.storage import approvals
from agent_cli.storage.approvals import WaitingCall
from agent_cli.storage.journal import Journal
from agent_cli.storage.records import Decided, Stopped, Waited
from agent_cli.system.environment import Environment
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import Json, parse_json, to_json

_SET_INSIDE_A_TOOL = "AGENT_CLI_IN_TOOL"
_OTHER_FILE = (
    "The file has changed while this call waited for approval, so nothing was written. "
    "Read it again."
)
_OTHER_TARGET = (
    "Its address, its headers or a file that it sends has changed while this call waited for "
    "approval, so it did not run."
)
# A conversation does not keep these, but a turn has them to its end.
_KEYS_OF_A_TURN = (
    *("allow", "deny_others", "mode", "plan", "check", "check_timeout"),
    *("wait_for_approval", "approval_hours"),
)


class WaitingCalls(Hook):
    """The waiting calls of one conversation. As a hook, it stands just outside the permissions."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._questions: dict[str, ApprovalRequest] = {}
        """Those of this run that are not saved yet, by the model's id for the call."""
        self._targets: dict[str, str] = {}
        self._refused_inside: set[str] = set()
        self._decided: tuple[WaitingCall, bool | str] | None = None

    @property
    def pending(self) -> list[WaitingCall]:
        return approvals.waiting(self._journal.id) if self._journal.id else []

    async def defer(self, request: ApprovalRequest) -> NoReturn:
        self._questions[request.call_id] = request
        raise WaitingError

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        if pending.is_nested or pending.turn.is_subagent:
            result = await proceed(pending)
            if result.status == "denied" and MAKE_IT_DIRECTLY in str(result.value):
                self._refused_inside.add(pending.call.name)
            return result
        if self._decided and self._decided[0].request.call_id == pending.call.id:
            (call, decision), self._decided = self._decided, None
            if decision is not True:
                raise DeniedError(
                    f"The user refused this call{f': {decision}' if decision else '.'}"
                )
            if await _target_of(pending) != call.target:
                raise ToolError(_OTHER_FILE if pending.tool.writes else _OTHER_TARGET)
        # A file to write is looked at before its preview is made, and a file to send only once the
        # rules have let the call ask.
        self._targets[pending.call.id] = await _target_of(pending) if pending.tool.writes else ""
        try:
            return self._with_refusals(await proceed(pending))
        finally:
            if pending.tool.target and pending.call.id in self._questions:
                self._targets[pending.call.id] = await _target_of(pending)

    def _with_refusals(self, result: ToolMessage) -> ToolMessage:
        """A script can catch a refusal, and a subagent need not pass one on."""
        names = ", ".join(sorted(self._refused_inside))
        self._refused_inside.clear()
        return result.with_note("approval", names and f"{names} did not run. {MAKE_IT_DIRECTLY}")

    def save(
        self,
        assistant: Assistant,
        result: Result,
        answer_format: AnswerFormat | None,
        checkpoint: str | None,
    ) -> list[WaitingCall]:
        """Save the turn that has stopped, and return the calls that have just begun to wait."""
        journal = self._journal
        options = assistant.options
        # Only a script can give headers as values, and they may hold a key.
        values = {key: value for key, value in options.overrides.values.items() if key != "headers"}
        stopped = Stopped(
            directory=str(options.environment.cwd),
            values=parse_json(to_json(values, default=os.fspath)),
            approve_all=options.approve_all,
            use_project=options.use_project,
            answer_format=format_as_json(answer_format),
            checkpoint=checkpoint,
            result=to_json(asdict(result)),
        )
        journal.note(stopped)
        if journal.failing or not journal.id:
            raise AgentError("A call did not run, and cannot wait for approval: nothing is saved.")
        now = time.time()
        calls = [
            WaitingCall(
                id=approvals.new_id(journal.id),
                request=self._questions[call.id],
                agent=assistant.agent_name,
                user=journal.user,
                directory=stopped.directory,
                time=now + number / 1e6,  # This keeps the model's order in a listing.
                expires=now + assistant.settings.permissions.approval_hours * 3600,
                target=self._targets.get(call.id, ""),
            )
            for number, call in enumerate(journal.conversation.waiting_calls)
            if call.id in self._questions
        ]
        for call in calls:
            journal.note(Waited(id=call.id, expires=call.expires))
            approvals.save(call)
        return calls

    def missing_values(self, overrides: Overrides) -> Json:
        """The rules and the check that the stopped turn had, and that these settings lack."""
        stopped = self._journal.contents.last(Stopped)
        had = stopped.values if stopped else {}
        return {key: had[key] for key in _KEYS_OF_A_TURN if key in had.keys() - overrides.values}

    def claim(
        self, id: str, decision: bool | str, by: str, assistant: Assistant
    ) -> tuple[WaitingCall, Stopped]:
        """Decide a call for good. If this raises, the call has not run."""
        refuse_inside_a_tool(assistant.environment)
        call = approvals.find(id)
        stopped = self._journal.contents.last(Stopped)
        open_calls = [each.id for each in self._journal.conversation.waiting_calls]
        is_here = call.conversation == self._journal.id and call.request.call_id in open_calls
        if not (stopped and is_here):
            raise UsageError(
                f"The call {id} waits in the conversation {call.conversation}. This is another "
                "one, or a copy of it because it is damaged or open in another process."
            )
        if stopped.directory != str(assistant.environment.cwd):
            raise UsageError(
                f"The call {id} waits in {stopped.directory}. Resume the conversation there, or "
                "decide it with `agent approvals`."
            )
        if decision is True and call.name not in assistant.active_tools().tools:
            raise UsageError(
                f"The tool {call.name} is not on offer here, so the call {id} still waits. "
                "Approve it in the program that has this tool."
            )
        approvals.claim(call)
        reason = decision if isinstance(decision, str) else ""
        decided = Decided(id=id, name=call.name, approved=decision is True, reason=reason, by=by)
        self._journal.note(decided)
        if self._journal.failing:
            raise AgentError(f"The call {id} did not run, since the decision cannot be saved.")
        self._decided = (call, decision)
        return call, stopped

    def withdraw(self) -> None:
        if self._journal.id:
            approvals.withdraw(self._journal.id)

    def end_run(self) -> None:
        """A decision is for one run. The model may use the same id again."""
        self._questions.clear()
        self._targets.clear()
        self._decided = None


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


def refuse_inside_a_tool(environment: Environment) -> None:
    if environment.variables.get(_SET_INSIDE_A_TOOL):
        raise UsageError("A call cannot be decided from inside a tool. A person must decide it.")


def result_so_far(stopped: Stopped) -> Result:
    return result_from_json(stopped.result)


def result_from_json(text: str) -> Result:
    fields = parse_json(text)
    fields["usage"] = Usage(**fields["usage"])
    fields["citations"] = [Citation(**each) for each in fields["citations"]]
    return Result(**fields)


async def _target_of(pending: PendingCall) -> str:
    """What the call would act on that its arguments do not say."""
    tool, environment = pending.tool, pending.context.environment
    if not tool.target:
        return await in_thread(lambda: _state_of(pending.keywords.get(tool.writes), environment))
    place, files = tool.target(pending.keywords)
    states = await in_thread(lambda: [_state_of(name, environment) for name in files])
    return hashlib.sha256(to_json([place, *states]).encode(errors="replace")).hexdigest()


def _state_of(name: object, environment: Environment) -> str:
    """The file of this name, and a digest of what it holds."""
    if not isinstance(name, str | Path) or "\0" in str(name):
        return ""
    path = environment.real_path(name)
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return f"{path} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    return str(path)
