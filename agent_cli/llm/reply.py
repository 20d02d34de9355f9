"""Builds one assistant message from the chunks of a stream, or from a whole reply."""

from typing import Any

from agent_cli.config.settings import LlmSettings
from agent_cli.events import Reasoning, Text
from agent_cli.llm import faults
from agent_cli.llm.fragments import CallJoiner, add_detail, sendable, signatures
from agent_cli.llm.history import THINKING_PARTS
from agent_cli.llm.request import Finish, Reply
from agent_cli.llm.think_tags import ThinkTags
from agent_cli.llm.usage import read_usage
from agent_cli.messages import AssistantMessage, Json, ReasoningPart, TextPart
from agent_cli.text import well_formed

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "filtered",
    "refusal": "filtered",
    "safety": "filtered",
}
_FAILED_FINISHES = ("error", "abort", "insufficient_system_resource")


class _Pieces:
    """Text in pieces, with a surrogate pair kept whole even if two chunks share it."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._half = ""

    def add(self, piece: str) -> str:
        if self._half or not piece.isascii():
            piece, self._half = self._half + piece, ""
            if "\ud800" <= piece[-1] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            piece = well_formed(piece)
        self._pieces.append(piece)
        return piece

    def finish(self) -> str:
        self._pieces.append(rest := well_formed(self._half))
        return rest

    def __str__(self) -> str:
        return "".join(self._pieces)


class ReplyBuilder:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self.finish: Finish | None = None
        self.size = 0
        """Characters received. Its growth is what counts as progress."""
        self._text, self._reasoning = _Pieces(), _Pieces()
        self._tags, self._calls = ThinkTags(), CallJoiner()
        self._reasoning_field = ""
        self._details: list[Json] = []
        self._extras: Json = {}
        self._usage: Json = {}
        self._refused = False

    def add(self, chunk: Json) -> list[Text | Reasoning]:
        if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self._usage = usage
        if not (choices := chunk.get("choices")):
            return []
        choice = choices[0]
        self._usage = choice.get("usage") or self._usage
        finish = str(choice.get("finish_reason") or "").lower()
        if choice.get("error") or finish in _FAILED_FINISHES:
            raise faults.from_payload(self._settings, choice.get("error") or f"finish: {finish}")
        if finish and self.finish in (None, "stop"):
            self.finish = _FINISHES.get(finish, "stop")
        if "delta" in choice or "message" not in choice:
            return self._add_delta(choice.get("delta") or {})
        self.finish = self.finish or "stop"
        calls = enumerate(choice["message"].get("tool_calls") or [])
        numbered = [call | {"index": index} for index, call in calls]
        return self._add_delta(choice["message"] | {"tool_calls": numbered})

    def flush(self) -> list[Text | Reasoning]:
        events = self._events(*self._tags.finish())
        events += [Reasoning(text=rest)] if (rest := self._reasoning.finish()) else []
        return events + ([Text(text=rest)] if (rest := self._text.finish()) else [])

    def reply(self) -> Reply:
        details = {"reasoning_details": self._details} if self._details else {}
        field = {"field": self._reasoning_field} if self._reasoning_field else {}
        said = ReasoningPart(str(self._reasoning), field), TextPart(str(self._text))
        message = AssistantMessage(
            parts=(*(part for part in said if part.text), *self._calls.calls()),
            author=self._settings.endpoint.author,
            sealed=self._extras | details,
            usage=read_usage(self._usage, self._settings),
        )
        finish = "filtered" if self._refused else self.finish or "stop"
        return Reply(message, finish, self._settings.endpoint.model)

    def _add_delta(self, delta: Json) -> list[Text | Reasoning]:
        content = delta.get("content") or ""
        reasoning = ""
        if len(delta) > 1 or not content:
            reasoning = self._add_other_fields(delta)
            if refusal := delta.get("refusal"):
                self._refused, content = True, content or refusal
        if not isinstance(content, str):
            thought, content = _split_parts(content)
            if thought:
                self._reasoning_field, reasoning = THINKING_PARTS, reasoning + thought
        self.size += len(content) + len(reasoning)
        tagged, text = self._tags.feed(content)
        return self._events(reasoning + tagged, text)

    def _add_other_fields(self, delta: Json) -> str:
        for fragment in delta.get("tool_calls") or []:
            self.size += self._calls.add(fragment)
        self._extras |= signatures(delta)
        details = [sendable(detail) for detail in delta.get("reasoning_details") or []]
        for detail in details:
            add_detail(self._details, detail)
            self.size += len(detail.get("data") or detail.get("signature") or "")
        for name in ("reasoning_content", "reasoning"):
            if (text := delta.get(name)) and isinstance(text, str):
                self._reasoning_field = name
                return text
        return "".join(detail.get("text") or detail.get("summary") or "" for detail in details)

    def _events(self, reasoning: str, text: str) -> list[Text | Reasoning]:
        events: list[Text | Reasoning] = []
        if reasoning and (reasoning := self._reasoning.add(reasoning)):
            events.append(Reasoning(text=reasoning))
        if text and (text := self._text.add(text)):
            events.append(Text(text=text))
        return events


def _split_parts(parts: Any) -> tuple[str, str]:
    """The reasoning and the text in a list of content parts."""
    if isinstance(parts, str):
        return "", parts
    thoughts = (_split_parts(part.get("thinking") or "")[1] for part in parts)
    return "".join(thoughts), "".join(part.get("text") or "" for part in parts)
