"""Assembles a reply from its events. The base class does what is the same on every wire."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from agent_cli.config.settings import LlmSettings
from agent_cli.events import Reasoning, Text
from agent_cli.llm.errors import ApiError, ErrorKind, unexpected_reply
from agent_cli.llm.reasoning_tags import TagFilter, split_reasoning
from agent_cli.llm.request import Finish, Reply
from agent_cli.llm.usage import read_usage
from agent_cli.messages import (
    AssistantMessage,
    Call,
    ProviderPart,
    ReasoningPart,
    ReplyPart,
    TextPart,
)
from agent_cli.util import option_names
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.text import fix_surrogates, one_line

Delta = Text | Reasoning
SIZE_PER_PART = 1000
"""What each call or block adds to a reply's size, so that the size limit bounds their number."""
_MAX_STOP_DETAIL_LENGTH = 600
_MAX_TITLE_LENGTH = 200
# What reading JSON of the wrong shape raises.
_SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


class ReplyReader(ABC):
    """Reads the events of one reply, and gives the text to show as it arrives."""

    def __init__(self, settings: LlmSettings) -> None:
        self.finish: Finish | None = None
        self.ended = False
        """Whether the stream's last event has come. Token counts may follow `finish`."""
        self.size = 0
        """The characters received. Its growth is what counts as progress."""
        self.is_thinking = False
        """Whether a block of reasoning is open. The provider may send none of its text."""
        self.call_name = ""
        """The name of the call whose arguments came last."""
        self.call_size = 0
        """The characters of that call's arguments so far."""
        self._settings = settings
        self._usage: Json = {}
        self._signatures: Json = {}
        self._sources: dict[str, str] = {}
        self._is_refusal = False
        self._stop_detail = ""
        self._has_events = False
        self._is_right_wire = False
        self._pending: list[tuple[type[Delta], list[str]]] = []
        self._lone_surrogates = {Text: "", Reasoning: ""}
        self._tags = TagFilter()

    def read(self, events: list[Any]) -> list[Delta]:
        """Takes in a batch of events. Returns their text and reasoning, with neighbours joined."""
        try:
            if events and not self._is_right_wire:
                self._has_events = True
                self._is_right_wire = any(event and self._recognises(event) for event in events)
            for event in events:
                if event and not self.ended:
                    self._add(event)
        except _SHAPE_ERRORS:
            raise self._malformed() from None
        deltas = []
        for kind, pieces in self._pending:
            deltas += self._deltas_for(kind, "".join(pieces))
        self._pending = []
        return deltas

    def close(self) -> tuple[Reply, list[Delta]]:
        """Returns the whole reply, and the text that was held back until its end."""
        if self._has_events and not self._is_right_wire:
            raise self._malformed()
        if not self.finish:
            raise self._unfinished()
        try:
            parts = tuple(_split_reasoning_tags(_normalise(self._parts())))
        except _SHAPE_ERRORS:
            raise self._malformed() from None
        endpoint = self._settings.endpoint
        usage = read_usage(self._usage, self._settings.quirks)
        message = AssistantMessage(parts, endpoint.author, endpoint.wire, self._signatures, usage)
        finish = "filtered" if self._is_refusal else self.finish
        detail = one_line(fix_surrogates(self._stop_detail), _MAX_STOP_DETAIL_LENGTH)
        reasoning, text = self._tags.finish()
        reasoning += fix_surrogates(self._lone_surrogates[Reasoning])
        text += fix_surrogates(self._lone_surrogates[Text])
        reply = Reply(message, finish, endpoint.model, detail, tuple(self._sources.items()))
        return reply, _deltas(reasoning, text)

    @abstractmethod
    def _recognises(self, event: Json) -> bool:
        """Says whether this is clearly an event, or a whole reply, of this wire."""

    @abstractmethod
    def _add(self, event: Json) -> None:
        """Takes in one event, or a whole reply."""

    @abstractmethod
    def _parts(self) -> Iterable[ReplyPart]:
        """Returns the parts of the finished reply, in order."""

    def _begin_call(self, name: object) -> None:
        self.call_name = fix_surrogates(str(name))
        self.call_size = 0

    def _cite(self, citations: Iterable[Json] | None) -> None:
        """Notes the pages that the reply cites. Chat Completions nests each under its type."""
        for citation in citations or []:
            fields = citation.get(str(citation.get("type"))) or citation
            if isinstance(url := fields.get("url"), str):
                title = one_line(fix_surrogates(str(fields.get("title") or "")), _MAX_TITLE_LENGTH)
                url = fix_surrogates(url)
                self._sources[url] = self._sources.get(url) or title
                self.size += len(url)

    def _show(self, kind: type[Delta], piece: str) -> None:
        """Queues a piece of text or reasoning for `read` to return."""
        if not isinstance(piece, str):
            raise TypeError("a piece of text must be a string")
        self.size += len(piece)
        if self._pending and self._pending[-1][0] is kind:
            self._pending[-1][1].append(piece)
        elif piece:
            self._pending.append((kind, [piece]))

    def _deltas_for(self, kind: type[Delta], text: str) -> list[Delta]:
        text = self._lone_surrogates[kind] + text
        self._lone_surrogates[kind] = ""
        if "\ud800" <= text[-1] <= "\udbff":  # The pair's other half is in the next chunk.
            self._lone_surrogates[kind] = text[-1]
            text = text[:-1]
        text = fix_surrogates(text)
        return _deltas(*self._tags.feed(text)) if kind is Text else _deltas(text, "")

    def _reported_error(self, payload: Any) -> ApiError:
        from agent_cli.llm.error_parsing import from_payload

        return from_payload(self._settings, payload)

    def _unfinished(self) -> ApiError:
        message = f"The reply from {self._settings.endpoint.base_url} stopped before its end."
        no_stream = option_names.advice(command="--no-stream", api="stream=False")
        return ApiError(ErrorKind.TRANSIENT, message, f"Try again, or with {no_stream}.")

    def _malformed(self) -> ApiError:
        wire = self._settings.endpoint.wire
        return unexpected_reply(self._settings, f"JSON that is not a reply of the {wire} wire")


def strict_json(value: Any) -> Any:
    """Returns a copy that a strict JSON parser accepts when it is sent back, or a ValueError."""
    return parse_json(to_json(value))


def _deltas(reasoning: str, text: str) -> list[Delta]:
    deltas: list[Delta] = []
    if reasoning:
        deltas.append(Reasoning(text=reasoning))
    if text:
        deltas.append(Text(text=text))
    return deltas


def _normalise(parts: Iterable[ReplyPart]) -> Iterator[ReplyPart]:
    """Makes all text valid Unicode, and gives each call a unique id."""
    used_ids = set()
    for part in parts:
        if isinstance(part, ProviderPart):
            yield part
            continue
        if not isinstance(part, Call):
            yield replace(part, text=fix_surrogates(part.text))
            continue
        call_id = fix_surrogates(part.id)
        if not call_id or call_id in used_ids:
            call_id = os.urandom(5).hex()[:9]
        used_ids.add(call_id)
        yield Call(call_id, fix_surrogates(part.name), fix_surrogates(part.arguments), part.sealed)


def _split_reasoning_tags(parts: Iterable[ReplyPart]) -> Iterator[ReplyPart]:
    """Moves the reasoning that opens the answer in tags into a part of its own."""
    answer_has_begun = False
    for part in parts:
        if not isinstance(part, TextPart):
            yield part
            continue
        reasoning, text = ("", part.text) if answer_has_begun else split_reasoning(part.text)
        if text.strip() and not part.commentary:
            answer_has_begun = True
        if reasoning:
            yield ReasoningPart(reasoning)
        if text:
            yield replace(part, text=text)
