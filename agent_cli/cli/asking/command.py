"""One run of `agent ask`. All that can be checked is checked before the first request."""

import os
import signal
from contextlib import aclosing, closing
from dataclasses import replace

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment, check_visible, read_attachment
from agent_cli.assistant.connector import Connector
from agent_cli.assistant.store.journal import Journal
from agent_cli.cli import running, wiring
from agent_cli.cli.ask import PipeOptions
from agent_cli.cli.asking import stdin
from agent_cli.cli.asking.display import Display
from agent_cli.cli.asking.schema import read_schema
from agent_cli.cli.options import ToolOptions, TurnOptions, Where
from agent_cli.config import file
from agent_cli.config.resolve import resolve
from agent_cli.core.answer_format import AnswerFormat, CodeAnswer, JsonAnswer
from agent_cli.core.loop import Turn
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Result, Status
from agent_cli.frontends.failures import unforeseen
from agent_cli.frontends.streams import Streams, tell
from agent_cli.tooling.permissions import Consent

_EXIT_CODES = {
    "done": 0,
    "error": 1,
    "step_limit": 3,
    "budget_limit": 3,
    "truncated": 4,
    "invalid": 5,
}
_MOST_JOBS = 256


class AskCommand:
    def __init__(
        self, where: Where, turn: TurnOptions, tools: ToolOptions, pipe: PipeOptions
    ) -> None:
        self._where, self._options, self._tools, self._pipe = where, turn, tools, pipe
        self._streams = Streams(quiet=pipe.quiet)
        self._display = Display(self._streams, pipe)
        self._journal: Journal | None = None
        self._turn: Turn | None = None
        self._result: Result | None = None

    def run(self, prompt: str) -> int:
        running.raise_on_signals()
        try:
            code = self._run(prompt)
        except AgentError as error:
            self._result, code = self._ended("error", str(error)), error.exit_code
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except Exception as error:
            self._result, code = self._ended("error", unforeseen(error)), 1
        except running.Signalled as ending:
            if ending.exit_code == 128 + signal.SIGPIPE:
                return ending.exit_code
            self._result, code = self._ended("interrupted", "Interrupted."), ending.exit_code
        if self._journal:
            self._journal.close()
        if self._result:
            saved = self._journal.id if self._journal else None
            self._display.conclude(replace(self._result, conversation=saved))
        return code

    def _ended(self, status: Status, message: str) -> Result:
        if self._turn:
            return self._turn.result(status, message)
        return Result(status=status, error={"message": message})

    def _run(self, prompt: str) -> int:
        options, warn = self._options, self._display.warn
        self._check_flags()
        if options.debug:
            wiring.log_wire(lambda line: tell(self._streams.err, line))
        config = file.load()
        self._journal = journal = wiring.open_journal(options, warn)
        choice = journal.restore(wiring.choice_from(self._where, self._tools, options))
        attachments = [read_attachment(name) for name in options.attach or []]
        check_visible(attachments, resolve(config, choice))
        answer_format = self._answer_format()
        if not self._pipe.each:
            prompt = self._with_stdin(prompt)
        toolset = wiring.toolset_from(config, self._tools, warn)
        with closing(Connector(config, warn)) as connector:
            ready = wiring.prepare(connector, choice, self._streams, yes=self._tools.yes)
            assistant = Assistant(
                connector, ready, toolset, Consent(warn=warn, allow_all=self._tools.yes)
            )
            assistant.answer_format = answer_format
            return running.run(self._answer(assistant, journal, prompt, attachments))

    async def _answer(
        self, assistant: Assistant, journal: Journal, prompt: str, attachments: list[Attachment]
    ) -> int:
        async with self._display.showing(assistant.gate), assistant:
            running.resume_collection()
            if self._pipe.each:
                from agent_cli.cli.asking.each import Rows

                return await Rows(self._streams, quiet=self._pipe.quiet).run(
                    assistant,
                    lambda line: assistant.message(_joined(prompt, line), attachments),
                    self._pipe.jobs or 4,
                )
            journal.remember(assistant.choice.pinned(assistant.config))
            journal.conversation.add(assistant.message(prompt, attachments))
            self._turn = assistant.turn(journal.conversation)
            async with aclosing(self._turn.run()) as events:
                async for event in events:
                    self._display.show(event)
        assert isinstance(event, Result)
        self._result = event
        return _EXIT_CODES[event.status]

    def _check_flags(self) -> None:
        pipe, options, refuse = self._pipe, self._options, wiring.refuse_together
        refuse(json=pipe.json, jsonl=pipe.jsonl, live=pipe.live)
        refuse(schema=pipe.schema, json_answer=pipe.json_answer, code=pipe.code, live=pipe.live)
        refuse(each=pipe.each, jsonl=pipe.jsonl, live=pipe.live)
        refuse(each=pipe.each, continue_=options.continue_, resume=options.resume)
        refuse(each=pipe.each, no_stdin=pipe.no_stdin)
        if pipe.jobs is not None and not (pipe.each and 1 <= pipe.jobs <= _MOST_JOBS):
            raise UsageError(f"--jobs goes with --each, and takes a number from 1 to {_MOST_JOBS}.")
        if pipe.each and os.isatty(self._streams.stdin):
            raise UsageError("--each reads its lines from stdin. Pipe them in.")

    def _answer_format(self) -> AnswerFormat | None:
        if self._pipe.schema is not None:
            return read_schema(self._pipe.schema)
        if self._pipe.json_answer:
            return JsonAnswer({})
        return CodeAnswer() if self._pipe.code else None

    def _with_stdin(self, prompt: str) -> str:
        piped = (
            "" if self._pipe.no_stdin else stdin.read_all(self._streams.stdin, self._display.warn)
        )
        if not (prompt := _joined("" if prompt == "-" else prompt, piped)):
            raise UsageError('The prompt is empty. Give one, as in agent ask "...", or pipe it in.')
        return prompt


def _joined(prompt: str, piped: str) -> str:
    return "\n\n".join(part.strip("\n") for part in (prompt, piped) if part.strip())
