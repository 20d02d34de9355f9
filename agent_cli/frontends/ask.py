"""`agent ask`: decides who sees what of one run: a pipe, a log, or a person at a terminal."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from agent_cli import events
from agent_cli.assistant.attachments import Attachment, check_visible, read_attachment
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session, open_session
from agent_cli.assistant.workspace import Workspace
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Event, Result, Status
from agent_cli.frontends import writers
from agent_cli.system import signals
from agent_cli.system.environment import Environment
from agent_cli.system.pipes import watching_reader
from agent_cli.system.threads import in_thread
from agent_cli.terminal import stdin
from agent_cli.terminal.frontend import TerminalFrontend
from agent_cli.terminal.streams import Streams, describe_unexpected, tell

if TYPE_CHECKING:
    from agent_cli.terminal.screen import Screen

_EXIT_CODES = {
    "done": 0,
    "error": 1,
    "step_limit": 3,
    "budget_limit": 3,
    "truncated": 4,
    "invalid": 5,
    "check_failed": 6,
    "unapproved": 7,
    "waiting": 8,
}
_EXIT_CODE_FOR_A_CLOSED_PIPE = 128 + signal.SIGPIPE


class Pipe(TerminalFrontend):
    """A command's output. A failure in its `with` block becomes a result and an exit code."""

    def __init__(self, form: str, *, quiet: bool, yes: bool) -> None:
        super().__init__(Streams(quiet=quiet), yes=yes, quiet=quiet)
        self.exit_code = 0
        self.session: Session | None = None
        """The one whose turn a failure is reported for."""
        self._options: Options | None = None
        self._result: Result | None = None
        self._writer = writers.WRITERS[form](self.streams.out)
        on_terminal = self.streams.out.isatty()
        writes_as_it_goes = form == "rows" or (form in ("live", "jsonl") and on_terminal)
        self._draws = self.streams.err.isatty() and not (quiet or writes_as_it_goes)
        self._draws_text = self._draws and on_terminal and form == "answer"
        self.can_ask = self._draws and self.streams.keyboard is not None
        self.can_approve = self.can_ask
        self.shows_details = self._draws
        self._form = form

    def __enter__(self) -> Self:
        signals.raise_on_signals()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        try:
            self._save_recording(failed=error is not None)
        except AgentError as unsaved:
            error = error or unsaved
        match error:
            case BrokenPipeError() | signals.Signalled(number=signal.SIGPIPE):
                self.exit_code = _EXIT_CODE_FOR_A_CLOSED_PIPE
                self._result = None
            case signals.Signalled():
                self._fail("interrupted", "Interrupted.", error.exit_code)
            case AgentError():
                self._fail("error", str(error), error.exit_code)
            case Exception():
                self._fail("error", describe_unexpected(error), 1)
            case BaseException():
                return False
        # Only now is the screen gone, so that the two do not write over each other.
        if self._result and not self._draws_text:
            self._writer.show(self._result)
        if self._result and self._result.error:
            tell(self.streams.err, f"agent: {self._result.error['message']}")
        for call in self._result.pending if self._result else []:
            tell(
                self.streams.err,
                f"agent: {call['name']} waits for approval. `agent approvals` shows it, and "
                f"`agent approvals approve {call['id']}` runs it.",
            )
        return True

    def check(self, options: Options, attach: Sequence[str]) -> tuple[Workspace, list[Attachment]]:
        """Check all that can be checked before stdin is read or a model is fetched."""
        self._options = options
        workspace = Workspace(options)
        attachments = [read_attachment(name, options.environment, self.notify) for name in attach]
        check_visible(attachments, workspace.settings.llm)
        return workspace, attachments

    def carry_out(self, work: Callable[[], Awaitable[int]]) -> None:
        """Do the work, which gives the exit code, with the screen up."""

        async def show_and_work() -> int:
            async with self._showing():
                return await work()

        self.exit_code = signals.run(show_and_work())

    def answer(self, options: Options, prompt: str, attach: Sequence[str], *, piped: bool) -> None:
        workspace, attachments = self.check(options, attach)
        opening = workspace.opening_prompt()
        agent = workspace.overrides.agent
        if agent and agent.schema is not None:
            self._prefer_form("data")
        from_stdin = stdin.read_piped(self.streams.stdin, self.notify) if piped else None
        typed = "" if prompt == "-" else prompt
        if from_stdin:
            attachments.insert(0, from_stdin)
        elif not (opening or typed.strip()):
            raise UsageError('The prompt is empty. Give one, as in agent ask "...", or pipe it in.')

        async def send() -> int:
            async with open_session(workspace, self) as self.session:
                signals.resume_collection()
                text = await self.session.expand_command(typed)
                return self._conclude(await self.session.send(text, attachments))

        self.carry_out(send)

    def decide(self, id: str, decision: bool | str, environment: Environment, *, by: str) -> None:
        """Decide a waiting call, and end its turn as `answer` would have."""
        from agent_cli.assistant import deciding

        workspace = deciding.workspace_of(id, Options(environment=environment))
        if answer_format := workspace.options.answer_format:
            self._prefer_form("code" if answer_format.schema is None else "data")

        os.chdir(workspace.environment.cwd)  # A plugin may open files by relative paths.

        async def go_on() -> int:
            async with deciding.session_of(id, workspace, self) as self.session:
                signals.resume_collection()
                return self._conclude(await self.session.decide(id, decision, by=by))

        self.carry_out(go_on)

    def _prefer_form(self, form: str) -> None:
        """Print the answer in this form, unless a flag has chosen one."""
        if self._form == "answer":
            self._writer = writers.WRITERS[form](self.streams.out)
            self._draws_text = False

    def _conclude(self, result: Result) -> int:
        """Keep the result for printing, and return its exit code."""
        self._result = result
        return _EXIT_CODES[result.status]

    async def show(self, event: Event) -> None:
        if self.screen:
            if isinstance(event, Result):
                await self._show_changed_files(self.screen)
            if self._draws_text or not isinstance(event, events.Text):
                self.screen.transcript.show(event)
        elif not self.quiet or _is_warning(event):
            writers.report(self.streams.err, event)
        if not isinstance(event, Result) and not _is_for_a_screen(event):
            self._writer.show(event)

    async def _show_changed_files(self, screen: "Screen") -> None:
        session = self.session
        if session and (ids := session.checkpoint_ids(last_turn_only=True)):
            screen.transcript.settle()
            with suppress(AgentError):  # The checkpoint has said why it cannot be read.
                files = await in_thread(lambda: session.assistant.checkpoints.changed_files(ids))
                screen.transcript.changed_files(files)

    def _save_recording(self, *, failed: bool) -> None:
        recorder = self._options.recorder if self._options else None
        if recorder:
            if failed:
                recorder.mark_failed()
            recorder.save(self.notify)

    def _fail(self, status: Status, message: str, exit_code: int) -> None:
        self.exit_code = exit_code
        if self.session:
            self._result = self.session.unfinished_result(status, message)
        else:
            self._result = Result(status=status, error={"message": message})

    @asynccontextmanager
    async def _showing(self) -> AsyncIterator[None]:
        """Keep the screen up, if there is one. A reader that closes stdout cancels the task."""
        streams = self.streams
        task = asyncio.current_task()
        assert task
        async with AsyncExitStack() as stack:
            stack.enter_context(watching_reader(streams.out.fileno(), task.cancel))
            if self._draws:
                from agent_cli.terminal.line_screen import LineScreen

                self.screen = LineScreen(streams, streams.err, streams.keyboard)
                stack.callback(self._drop_screen)
                await stack.enter_async_context(self.screen.showing())
                stack.callback(self.screen.transcript.settle)
            elif streams.err.isatty() and not self.quiet:
                stack.enter_context(streams.capturing(partial(tell, streams.err)))
            yield

    def _drop_screen(self) -> None:
        self.screen = None


def _is_for_a_screen(event: Event) -> bool:
    if isinstance(event, events.Subagent):
        return _is_for_a_screen(event.event)
    return isinstance(event, events.ToolPreview | events.CallProgress | events.Progress)


def _is_warning(event: Event) -> bool:
    if isinstance(event, events.Subagent):
        return _is_warning(event.event)
    return isinstance(event, events.Notice) and event.warning
