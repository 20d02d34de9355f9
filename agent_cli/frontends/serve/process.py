"""What all the servers do as a process: their start, their tasks, their log and their end."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from agent_cli.assistant.agents import opening_prompt
from agent_cli.assistant.attachments import Attachment
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.options import Options
from agent_cli.config.agent_file import AgentFile
from agent_cli.errors import AgentError
from agent_cli.events import Event, Notice, Retry, Subagent
from agent_cli.system import signals
from agent_cli.terminal.streams import Streams, describe_unexpected, tell
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.placeholders import placeholders_in
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates, one_line

T = TypeVar("T")


class Log(Frontend):
    """The front end of a run that nobody watches. It writes notices to standard error."""

    shows_details = False

    def __init__(self, streams: Streams) -> None:
        self._streams = streams

    def write(self, message: str) -> None:
        tell(self._streams.err, f"agent: {message}")

    def request(self, what: str, started: float, facts: Json) -> None:
        """Write a request's line. `facts` hold no text of it, and `started` is monotonic."""
        facts = facts | {"seconds": round(time.monotonic() - started, 3)}
        pairs = [f"{name}={to_json(value)}" for name, value in facts.items() if value is not None]
        now = datetime.now(UTC).isoformat(timespec="seconds")
        tell(self._streams.err, " ".join([now, what, *pairs]))

    async def show(self, event: Event) -> None:
        match event:
            case Notice() | Retry():
                self.write(event.message)
            case Subagent():
                await self.show(event.event)


@quick_dataclass(kw_only=True)
class ServerSetup:
    """What the command line gives a server."""

    options: Options
    agent: AgentFile | None
    """The agent of `--agent`."""
    attachments: Sequence[Attachment]
    """They go with the first message that the server sends in each conversation."""
    streams: Streams
    log: Log


def options_for_agent(options: Options, agent: AgentFile) -> Options:
    """The options that serve this agent, from any working directory.

    A client cannot fill in the agent's prompt, so one that needs values is left out without --var.
    """
    variables = options.variables
    if variables:
        opening_prompt(agent, variables)  # A missing value stops the server, not each turn.
    elif placeholders_in(agent.prompt):
        variables = None
    return replace(options, agent=agent.reference, variables=variables)


class Tasks:
    """The tasks that are still running. Unlike in a TaskGroup, one that fails stops no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self) -> None:
        for task in self._running:
            cancel_once(task)

    async def aclose(self) -> None:
        """Cancel them all, and wait until they have cleaned up."""
        self.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


def cancel_once(task: asyncio.Task[Any]) -> None:
    """Cancel the task, but not a second time, which would cut its clean-up short."""
    if not task.cancelling():
        task.cancel()


def run_server(
    serve: Callable[[ServerSetup], Coroutine[Any, Any, None]], setup: ServerSetup
) -> int:
    """Run a server until it ends or a signal stops it, and return the exit code."""
    logging.getLogger().addHandler(_LibraryLogHandler(setup.log))
    signals.resume_collection()
    try:
        signals.run(serve(setup))
    except signals.Signalled as signalled:
        return signalled.exit_code
    finally:
        if setup.options.recorder:
            setup.options.recorder.save()
    return 0


def describe(error: Exception) -> str:
    """The message for a failure, in a form that can be sent to a client."""
    return sendable(str(error) if isinstance(error, AgentError) else describe_unexpected(error))


def sendable(text: str) -> str:
    """The text without keys, and without the lone surrogates that UTF-8 cannot encode."""
    return redact(fix_surrogates(text))


class _LibraryLogHandler(logging.Handler):
    """Writes a library's warning as one line, without its traceback."""

    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info:
            message += f": {record.exc_info[1]!r}"
        self._log.write(one_line(message, 500))
