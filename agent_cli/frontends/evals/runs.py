"""Runs a suite's cases, on one model or agent, or on several in turn."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import NoReturn

from agent_cli import events
from agent_cli.assistant import history
from agent_cli.assistant.assistant import Assistant, Batch
from agent_cli.assistant.attachments import Attachment
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session
from agent_cli.assistant.workspace import Workspace
from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import AgentError, ToolError, UnusableModelError
from agent_cli.frontends.ask import Pipe
from agent_cli.frontends.evals import judge
from agent_cli.frontends.evals.checks import Activity, Checks, Failure
from agent_cli.frontends.evals.reports import CaseRow, Report, Table, Trial
from agent_cli.frontends.evals.suite import Case, Suite
from agent_cli.messages import Message, ToolMessage
from agent_cli.system import signals
from agent_cli.terminal.streams import describe_unexpected
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import tool_name


@dataclass(kw_only=True)
class Evaluation:
    """One run of `agent eval`."""

    suite: Suite
    report: Report
    pipe: Pipe
    attach: Sequence[str]
    repeat: int
    jobs: int
    judge_options: Options
    """The judge's endpoint, limits and recording."""
    judge_name: str | None
    """A profile or a model that the judge uses instead of that of `judge_options`."""
    _judge: "_Runner | None" = None

    def run(self, candidates: Sequence[Options]) -> int:
        """Return the exit code. Every model is checked before the first is asked anything."""
        workspaces = []
        for options in candidates:
            options = replace(
                options,
                overrides=options.overrides.changed(fallback=None),  # It would earn the credit.
                optional_sources=options.is_replay,
            )
            workspace, self._attachments = self.pipe.check(options, self.attach)
            workspaces.append(workspace)
        judging = None
        if self.suite.needs_judge:
            config = workspaces[0].config
            judging = Workspace(judge.options_for(self.judge_options, self.judge_name, config))
        self._recorder = candidates[0].recorder
        return signals.run(self._compare(workspaces, judging))

    async def _compare(self, workspaces: list[Workspace], judging: Workspace | None) -> int:
        async with AsyncExitStack() as stack:
            assistants = [await self._open(workspace, stack) for workspace in workspaces]
            if judging:
                assistant = await stack.enter_async_context(Assistant.open(judging, self.pipe))
                self._judge = _Runner(assistant, await stack.enter_async_context(assistant.batch()))
            signals.resume_collection()
            tables = [self._empty_table(assistant) for assistant in assistants]
            with self.report.of(tables):
                for assistant, table in zip(assistants, tables, strict=True):
                    async with assistant.batch() as batch:
                        await self._fill(table, _Runner(assistant, batch))
        return 0 if all(row.passed for table in tables for row in table) else 1

    async def _open(self, workspace: Workspace, stack: AsyncExitStack) -> Assistant:
        """In a replay, a tool with a canned result gets a stand-in if its source is away."""
        assistant = await stack.enter_async_context(Assistant.open(workspace, self.pipe))
        if not (workspace.options.is_replay and assistant.loaded.missing_sources):
            self.suite.check_tools(assistant.tools, assistant.added_tools)
            return assistant
        missing = self.suite.canned_tools - {*assistant.tools, *assistant.added_tools}
        options = replace(workspace.options, functions=[*map(_stand_in, sorted(missing))])
        return await stack.enter_async_context(Assistant.open(Workspace(options), Frontend()))

    def _empty_table(self, assistant: Assistant) -> Table:
        labels = (assistant.agent_name, assistant.overrides.profile)
        model = assistant.settings.llm.endpoint.model
        return [
            CaseRow(case.name, *labels, model, [Trial() for _ in range(self.repeat)])
            for case in self.suite.cases
        ]

    async def _fill(self, table: Table, runner: "_Runner") -> None:
        cases = zip(self.suite.cases, table, strict=True)
        waiting = ((case, trial) for case, row in cases for trial in row.trials)

        async def work() -> None:
            for case, trial in waiting:
                await self._run_trial(case, trial, runner)
                self.report.show_finished()

        workers = [asyncio.create_task(work()) for _ in range(self.jobs)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)

    async def _run_trial(self, case: Case, trial: Trial, runner: "_Runner") -> None:
        observer = _Observer(case.name, trial.activity, self.pipe)
        if case.history:
            trial.activity.transcript.append({"earlier_messages": history.to_json(case.history)})
        hooks = [observer, _CannedResults(self.suite.results | case.results)]
        async with await runner.session(observer, hooks, case.history) as session:
            trial.failures = await self._converse(case, trial, observer, session)
        if self._recorder and any(failure.is_error for failure in trial.failures):
            self._recorder.mark_failed()
        if isinstance(session.failure, UnusableModelError):
            raise AgentError(f"The suite ends: {session.failure}")

    async def _converse(
        self, case: Case, trial: Trial, observer: "_Observer", session: Session
    ) -> list[Failure]:
        """Run the case's turns, up to the first that fails, since the later ones build on it."""
        for index, turn in enumerate(case.turns):
            number = index + 1 if case.turn else None
            activity = observer.begin_turn(turn.prompt)
            started = time.monotonic()
            result = await _send(session, turn.prompt, self._attachments if index == 0 else [])
            trial.seconds += time.monotonic() - started
            if result.error and result.status != "unapproved":
                failures = [Failure("an answer", result.error["message"], is_error=True)]
                failures += turn.forbidden_calls(activity)
            else:
                failures = await self._check(turn, activity, case, trial, number)
            if failures:
                located = [replace(failure, turn=number) for failure in failures]
                return [*located, *case.forbidden_calls(trial.activity)]
        return await self._check(case, trial.activity, case, trial, None)

    async def _check(
        self, checks: Checks, activity: Activity, case: Case, trial: Trial, turn: int | None
    ) -> list[Failure]:
        """The failures of these checks. The judge is paid for only if all the others hold."""
        failures = checks.failures(activity)
        if failures or not checks.judge:
            return failures
        assert self._judge, "A suite with a rubric has a judge."
        observer = _Observer(f"{case.name} (judge)", Activity(), self.pipe)
        async with await self._judge.session(observer, [judge.ShownResults(activity)]) as session:
            result = await _send(session, judge.question(checks.judge, activity))
        if isinstance(session.failure, UnusableModelError):
            raise AgentError(f"The suite ends, since the judge failed: {session.failure}")
        verdict = judge.read_verdict(checks.judge, result, turn)
        trial.verdicts.append(verdict)
        return verdict.failures(activity)


@quick_dataclass
class _Runner:
    """An assistant whose conversations share one budget and one checkpoint."""

    assistant: Assistant
    batch: Batch

    async def session(
        self, frontend: Frontend, hooks: Sequence[Hook], earlier: Sequence[Message] = ()
    ) -> Session:
        return await Session.open(
            self.assistant, frontend, batch=self.batch, hooks=hooks, history=earlier
        )


async def _send(
    session: Session, prompt: str, attachments: Sequence[Attachment] = ()
) -> events.Result:
    """Run a turn. An exception fails this turn, and no other case."""
    try:
        return await session.send(prompt, attachments)
    except AgentError as error:
        return session.unfinished_result("error", str(error))
    except Exception as error:
        return session.unfinished_result("error", describe_unexpected(error))


def _stand_in(name: str) -> AnyTool:
    def fail(**_: object) -> NoReturn:
        raise ToolError(f"The source of {name} is away, and this case has no canned result for it.")

    return Tool(name=name, description=name, parameters={}, function=fail, mutates=False)


class _Observer(Frontend, Hook):
    """Notes what the assistant does in one trial, as a whole and in the present turn."""

    def __init__(self, label: str, whole: Activity, pipe: Pipe) -> None:
        self._label = label
        self._whole = whole
        self._turn = Activity()
        self._pipe = pipe
        self._script_arguments = defaultdict[tuple[str, str], deque[Json]](deque)
        """By a call's id and name. The events of a script's calls have only shortened copies."""

    def begin_turn(self, prompt: str) -> Activity:
        self._whole.transcript.append({"user": prompt})
        self._turn = Activity(transcript=[{"user": prompt}])
        return self._turn

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        call = pending.call
        if pending.is_nested:
            self._script_arguments[call.id, call.name].append(call.parsed or {})
        return await proceed(pending)

    async def show(self, event: events.Event) -> None:
        event = self._with_whole_arguments(event)
        self._whole.add(event)
        self._turn.add(event)
        if isinstance(event, events.Notice | events.Retry):
            is_warning = isinstance(event, events.Notice) and event.warning
            self._pipe.notify(f"{self._label}: {event.message}", even_if_quiet=is_warning)

    def _with_whole_arguments(self, event: events.Event) -> events.Event:
        match event:
            case events.Subagent():
                return replace(event, event=self._with_whole_arguments(event.event))
            case events.ToolCall() if whole := self._script_arguments.get((event.id, event.name)):
                return replace(event, arguments=whole.popleft())
        return event


class _CannedResults(Hook):
    """Gives a fixed result in place of running a tool. Rules that deny it still hold."""

    def __init__(self, results: Json) -> None:
        self._results = {tool_name(name): result for name, result in results.items()}

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        name = pending.call.name
        if name not in self._results:
            return await proceed(pending)
        result = self._results[name]
        canned = replace(pending.tool, function=lambda **_: result, confirm=False, mutates=False)
        return await proceed(replace(pending, tools={**pending.tools, name: canned}))
