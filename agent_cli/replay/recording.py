"""Records requests with their replies, and serves the replies again with no endpoint.

A recording holds messages, not a wire's bytes, so it reads the same on every wire and in every run.
"""

import json
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import unified_diff
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_cli.config.cache import ModelInfo
from agent_cli.config.settings import LlmSettings
from agent_cli.errors import AgentError, ContextOverflowError, UsageError, Warn
from agent_cli.events import Emit, Reasoning, Text, Usage
from agent_cli.llm.request import Finish, Reply, Request
from agent_cli.messages import AssistantMessage, ReasoningPart, TextPart
from agent_cli.replay.matching import align, outline_of, outlines
from agent_cli.replay.messages import RecordedRequest, RunContext, digest, dump, parse_part
from agent_cli.system import paths
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.option_names import option
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

_HEADER = {"format": "agent-recording", "version": 1}
_MAX_HEADER_BYTES = 1000
_MAX_DIFF_LINES = 30
_MAX_DIFF_LINE_CHARS = 500


@quick_dataclass
class _Exchange:
    """A request and its reply, as one line of the file."""

    model: str
    context_window: int | None
    after: str | None
    """The digest of the messages up to the last reply, which other lines hold."""
    messages: list[Json]
    """The messages that follow those."""
    reply: list[Json] | None
    """None if the request was too long for the model."""
    finish: Finish = "stop"
    usage: Usage = field(default_factory=Usage)
    clears_results: bool = False
    """Whether the run cleared old results to make room."""
    sources: tuple[tuple[str, str], ...] = ()

    @property
    def is_answer(self) -> bool:
        """Whether a turn can end well with this reply."""
        has_calls = any("call" in part for part in self.reply or ())
        return bool(self.reply) and self.finish == "stop" and not has_calls


@quick_dataclass
class _Outcome:
    """What another kind of request gave, such as one for embeddings, as one line of the file."""

    key: str
    value: Any


class Recorder:
    """Collects a run's exchanges, and replaces the recording with them if the run ends well."""

    def __init__(self, path: Path) -> None:
        if _has_content(path) and _read_header(path).get("format") != _HEADER["format"]:
            raise UsageError(f"{path} is not a recording, and stays as it is. Name another file.")
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"Cannot write {path}. Check that its directory exists.")
        self._path = path
        self._saved: list[tuple[tuple[object, ...], str]] = []
        self._pending: list[tuple[tuple[object, ...], str]] = []
        """Lines of the file, each after its sort key."""
        self._histories: set[str] = set()
        """The digests that a later line can name in `after`."""
        self._failed = False
        self._ends_in_answer = False
        self._earlier_lines: list[str] | None = None
        """What the file held when `start_appending` was called."""
        self._resumed = False

    def start_appending(self, *, resumed: bool) -> None:
        """Add each exchange to the file at once, for a batch whose rows outlive a kill.

        The earlier lines stay if the batch was `resumed`, or if it fails.
        """
        self._resumed = resumed
        self._earlier_lines = []
        if _has_content(self._path):
            self._earlier_lines = list(map(dump, _read(self._path, drop_unfinished_line=True)))
            self._write(self._earlier_lines)

    def add(
        self,
        settings: LlmSettings,
        request: Request,
        reply: Reply | None,
        context: RunContext,
    ) -> None:
        """Record a request with its reply, or with None if the request was too long."""
        recorded = RecordedRequest(request, context)
        messages = recorded.messages
        history, new = _split(messages)
        after = _history_digest(history)
        model = settings.endpoint.plain_model
        exchange = _Exchange(model, settings.facts.context_window, after, new, None)
        exchange = replace(exchange, clears_results=context.clears_results)
        if after not in self._histories:  # As after a resume or a compaction.
            exchange = replace(exchange, after=None, messages=messages)
        if reply:
            parts = recorded.record_reply(reply.message)
            usage = reply.message.usage
            exchange = replace(
                exchange, reply=parts, finish=reply.finish, usage=usage, sources=reply.sources
            )
            self._histories.add(_history_digest([*messages, {"assistant": parts}]))
        # The file is sorted by conversation and step, whatever order the replies came in.
        sort_key = model, dump(messages[:2]), len(messages), after, dump(new)
        self._ends_in_answer = exchange.is_answer
        self._add_line(sort_key, dump(exchange))

    async def outcome(self, key: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        """Compute JSON data that takes a request, and record it under this key."""
        value = await compute()
        name = digest(dump(key))
        self._add_line(("", name), dump(_Outcome(name, value)))
        return value

    def _add_line(self, sort_key: tuple[object, ...], line: str) -> None:
        self._pending.append((sort_key, line))
        if self._earlier_lines is not None:
            self._append(line)

    def mark_failed(self) -> None:
        """Note that a turn failed or was stopped, so that the run replaces no recording."""
        self._failed = True

    def save(self, inform: Warn = lambda message: None) -> None:
        """Write the file, unless nothing was asked or a failed run would replace a recording."""
        pending = self._pending
        failed = self._failed or not self._ends_in_answer
        self._pending = []
        self._failed = False
        if not pending:
            return
        if failed and self._earlier_lines is None and _has_content(self._path):
            self._histories.clear()
            inform(f"The run did not end well, so {self._path} stays as it was.")
            return
        self._saved += pending
        lines = [line for _, line in sorted(self._saved, key=lambda entry: entry[0])]
        earlier = self._earlier_lines or []
        # Of two replies to the same request, a replay gives the first.
        if self._resumed:
            lines = lines + earlier
        elif failed:
            lines = earlier + lines
        self._write(lines)

    def _write(self, lines: list[str]) -> None:
        with self._explaining_errors():
            paths.write_privately(self._path, "\n".join([dump(_HEADER), *lines, ""]))

    def _append(self, line: str) -> None:
        if not _has_content(self._path):
            self._write([])
        with self._explaining_errors(), self._path.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Cannot write the recording {self._path}: {error.strerror}."
            raise AgentError(message) from None


recorder_for = cache(Recorder)
"""The one recorder of a file, so that all the assistants of a process add to it."""


@dataclass(eq=False)
class _Entry:
    """An exchange of a recording that is being replayed."""

    exchange: _Exchange
    history: list[Json] | None = None
    """The messages that `after` stands for. None if no line of the file holds them."""
    is_dead_end: bool = False
    """The recorded conversation broke off here or later, without an answer."""
    used: bool = False

    @property
    def messages(self) -> list[Json]:
        return [*(self.history or []), *self.exchange.messages]


class Replay:
    """Gives each request the reply that was recorded for the same model and messages."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = list(_read(path))
        entries = [_Entry(line) for line in lines if isinstance(line, _Exchange)]
        if not entries:
            raise UsageError(f"{path} holds no reply. Record it again.")
        _link(entries)
        self._entries = entries
        self._outcomes = {
            each.key: each.value for each in lines[::-1] if isinstance(each, _Outcome)
        }
        self._context_windows: dict[str, int | None] = {}
        self._by_outline = defaultdict[tuple[str, str], list[_Entry]](list)
        self._without_history = defaultdict[str, list[_Entry]](list)
        # A batch that was stopped and resumed has asked some of its requests twice.
        for entry in sorted(entries, key=lambda entry: entry.is_dead_end):
            model = entry.exchange.model
            self._context_windows.setdefault(model, entry.exchange.context_window)
            if entry.history is None:
                self._without_history[model].append(entry)
                continue
            for outline in outlines(entry.messages):
                self._by_outline[model, outline].append(entry)

    def settings_for(self, model: str, *, model_was_given: bool) -> Json:
        """The profile keys that make a run like the recorded one.

        Unless the user gave the model, a recording of one model stands in for any.
        """
        if model not in self._context_windows:
            if model_was_given or len(self._context_windows) > 1:
                hint = suggest(model, self._context_windows)
                raise UsageError(f"{self._path} has no reply of the model '{model}'. {hint}")
            (model,) = self._context_windows
        return {
            "model": model,
            "context_window": self._context_windows[model],
            "fallback": None,
            "clear_results": any(entry.exchange.clears_results for entry in self._entries),
        }

    def route(self, settings: LlmSettings, context: RunContext) -> "_ReplayClient":
        """A stand-in for the client of this model."""
        return _ReplayClient(self, settings, context)

    async def outcome(self, key: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        """What `compute` gave when it was recorded."""
        if (name := digest(dump(key))) not in self._outcomes:
            raise self._difference("It has no such request besides those to the model.")
        return self._outcomes[name]

    def take(self, model: str, request: RecordedRequest) -> _Exchange:
        """Use up the exchange that matches this request, or raise AgentError with a diff."""
        matching = list(self._matching(model, request))
        if unused := [entry for entry in matching if not entry.used]:
            last = request.messages[-1:]
            entry = next((each for each in unused if each.messages[-1:] == last), unused[0])
            entry.used = True
            return entry.exchange
        if matching:
            raise self._difference("This request was recorded fewer times.")
        raise self._difference(self._describe_difference(model, request))

    def _difference(self, cause: str) -> AgentError:
        return AgentError(
            f"The run differs from {self._path}. If that is right, record it again. {cause}"
        )

    def _matching(self, model: str, request: RecordedRequest) -> Iterator[_Entry]:
        for entry in self._by_outline.get((model, outline_of(request)), ()):
            if _is_same(entry.messages, align(entry.messages, request)):
                yield entry
        # Of a line whose history no other line holds, only its own messages can be compared.
        if start := len(_split(request.messages)[0]):
            for entry in self._without_history.get(model, ()):
                if _is_same(entry.messages, align(entry.messages, request, start)):
                    yield entry

    def _describe_difference(self, model: str, request: RecordedRequest) -> str:
        """A diff against the nearest recorded request that has the same history."""
        start = len(_split(request.messages)[0])
        diffs = []
        for entry in self._entries:
            if entry.exchange.model == model and entry.history is not None:
                before = entry.messages
                now = align(before, request)
                if len(_split(before)[0]) == start and _is_same(before[:start], now[:start]):
                    diffs.append(_diff(before[start:], now[start:]))
        if not diffs:
            return "It has no request that follows these earlier messages."
        shown = min(diffs, key=len)[:_MAX_DIFF_LINES]
        return "".join(f"\n{line[:_MAX_DIFF_LINE_CHARS]}" for line in shown)


@dataclass(eq=False)
class _ReplayClient:
    """Answers like a model's client, from a recording."""

    replay: Replay
    settings: LlmSettings
    context: RunContext

    async def reply(self, request: Request, emit: Emit) -> Reply:
        recorded = RecordedRequest(request, self.context)
        exchange = self.replay.take(self.settings.endpoint.plain_model, recorded)
        if exchange.reply is None:
            raise ContextOverflowError("The request was too long when it was recorded.")
        parts = recorded.restore_reply(exchange.reply)
        for part in parts:
            if isinstance(part, TextPart):
                await emit(Text(text=part.text))
            elif isinstance(part, ReasoningPart):
                await emit(Reasoning(text=part.text))
        message = AssistantMessage(tuple(parts), usage=exchange.usage)
        return Reply(
            message, exchange.finish, self.settings.endpoint.model, sources=exchange.sources
        )

    async def models(self) -> list[ModelInfo]:
        return [ModelInfo(id=self.settings.endpoint.model)]

    async def aclose(self) -> None:
        pass


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _read_header(path: Path) -> Json:
    """The first line, or an empty dict if it is not a JSON object."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline(_MAX_HEADER_BYTES))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError):
        return {}
    return header if isinstance(header, dict) else {}


def _read(path: Path, *, drop_unfinished_line: bool = False) -> Iterator[_Exchange | _Outcome]:
    header = _read_header(path)
    if header.get("format") != _HEADER["format"]:
        raise UsageError(f"{path} is not a recording. Make one with {option('record')}.")
    if header != _HEADER:
        raise UsageError(f"{path} is in a newer format. Upgrade agent, or record it again.")
    adapter = TypeAdapter[_Exchange | _Outcome](_Exchange | _Outcome)
    with path.open("rb") as file:
        file.readline()
        for number, line in enumerate(file, 2):
            if line.isspace():
                continue
            try:
                record = adapter.validate_python(parse_json(line.decode()))
                for part in getattr(record, "reply", None) or ():
                    parse_part(part, "")
            except ValueError:
                if drop_unfinished_line and not line.endswith(b"\n"):
                    return
                raise UsageError(f"Line {number} of {path} is damaged. Record it again.") from None
            yield record


def _link(entries: Sequence[_Entry]) -> None:
    """Give each entry its history, by following the digests from each conversation's start."""
    followers = defaultdict[str | None, list[_Entry]](list)
    for entry in entries:
        followers[entry.exchange.after].append(entry)
    reached = list(followers[None])
    for entry in reached:
        entry.history = []
    next_steps: dict[_Entry, list[_Entry]] = {}
    for entry in reached:  # The list grows as the loop goes.
        history = [*entry.messages, {"assistant": entry.exchange.reply}]
        next_steps[entry] = followers[_history_digest(history)]
        for follower in next_steps[entry]:
            if follower.history is None:
                follower.history = history
                reached.append(follower)
    for entry in reversed(reached):
        all_break_off = all(follower.is_dead_end for follower in next_steps[entry])
        entry.is_dead_end = all_break_off and not entry.exchange.is_answer


def _split(messages: list[Json]) -> tuple[list[Json], list[Json]]:
    """The messages up to the last reply, and those after it."""
    ends = (count for count, message in enumerate(messages, 1) if "assistant" in message)
    end = max(ends, default=0)
    return messages[:end], messages[end:]


def _is_same(recorded: list[Json], aligned: list[Json]) -> bool:
    pairs = zip(recorded, aligned, strict=False)
    return len(recorded) == len(aligned) and all(old is new for old, new in pairs)


def _history_digest(history: list[Json]) -> str:
    return digest(dump(history))


def _diff(before: list[Json], now: list[Json]) -> list[str]:
    def lines(messages: list[Json]) -> list[str]:
        return to_json(messages, indent=0).replace("\\n", "\n").split("\n")

    return list(unified_diff(lines(before), lines(now), "recorded", "now", n=1, lineterm=""))
