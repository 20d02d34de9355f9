"""The Chat Completions API, with the ways in which its servers differ."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agent_cli.config.settings import LlmSettings
from agent_cli.events import Reasoning, Text
from agent_cli.llm.request import Finish, Request
from agent_cli.llm.wires.reader import SIZE_PER_PART, ReplyReader, strict_json
from agent_cli.llm.wires.wire import Body, CallIds, Wire, effort_for, without_images
from agent_cli.messages import (
    AssistantMessage,
    Call,
    ReasoningPart,
    ReplyPart,
    TextPart,
    ToolMessage,
)
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.text import tool_name

# The field name that is stored for reasoning that came as parts of `content`, as Mistral's does.
_THINKING_PARTS = "thinking"
# The fields of a call or a message that hold a signature, and must go back with it.
_SIGNATURE_FIELDS = ("extra_content", "thought_signature")
_FINISH_REASONS: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "context_full",
    "model_context_window_exceeded": "context_full",
    "content_filter": "filtered",
    "refusal": "filtered",
    "safety": "filtered",
}
_FAILED_FINISH_REASONS = ("error", "abort", "insufficient_system_resource")


class ChatWire(Wire):
    path = "/chat/completions"
    history_field = "messages"

    def reader(self) -> ReplyReader:
        return _ChatReader(self.settings)

    def _add_wire_fields(self, body: Body, request: Request) -> list[Json]:
        if "stream" in body.fields:
            body.fields["stream_options"] = {"include_usage": True}
        return [{"role": "system", "content": request.system}] if request.system else []

    def _add_token_limit(self, body: Body, limit: int | None) -> None:
        if not limit:
            return
        for name in (self._quirks.max_tokens_field, "max_tokens", "max_completion_tokens"):
            if name not in self.rejected:
                body.fields[name] = limit
                body.features.add("max_tokens_field")
                return
        body.notices.append("The endpoint takes no token limit, so none is sent.")

    def _add_json_format(self, body: Body, schema: Json | None) -> None:
        named = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        body.fields["response_format"] = named if schema else {"type": "json_object"}

    def _reasoning_fields(self, body: Body, level: str) -> Json:
        return {"reasoning_effort": effort_for(level)}

    def _tool(self, definition: Json, parameters: Json) -> Json:
        return {"type": "function", "function": definition | {"parameters": parameters}}

    def _tool_choice(self, kind: str, name: str) -> Any:
        return {"type": "function", "function": {"name": name}} if kind == "named" else kind

    def _user_item(self, text: str, images: list[str]) -> Json:
        shown = [{"type": "image_url", "image_url": {"url": url}} for url in images]
        content = [{"type": "text", "text": text}, *shown] if images else text
        return {"role": "user", "content": content}

    def _result_items(self, results: list[ToolMessage], ids: CallIds) -> list[Json]:
        """Images follow in a user's message, and some servers need the assistant's before that."""
        if self.settings.facts.vision is False:
            results = list(map(without_images, results))
        items: list[Json] = [
            {"role": "tool", "tool_call_id": ids[result.call_id], "content": result.text}
            for result in results
        ]
        if images := [image.url for result in results for image in result.images]:
            items.append({"role": "assistant", "content": "Show me the images in these results."})
            items.append(self._user_item("Here are the tools' images, in order. Go on.", images))
        return items

    def _reply_items(self, message: AssistantMessage, ids: CallIds, *, is_own: bool) -> list[Json]:
        text = "\n\n".join(part.text for part in message.parts if isinstance(part, TextPart))
        item: Json = {"role": "assistant", "content": text if text.strip() else None}
        if message.calls:
            item["tool_calls"] = [self._call(call, ids, is_own=is_own) for call in message.calls]
            # Some endpoints demand reasoning with every call. The reply's own replaces this.
            item |= self._echoed(self._quirks.foreign_message_fields)
        if is_own:
            item |= self._echoed(message.sealed)
            self._echo_reasoning(item, message)
        return [item]

    def _call(self, call: Call, ids: CallIds, *, is_own: bool) -> Json:
        function = {"name": tool_name(call.name), "arguments": call.valid_arguments}
        signatures = self._echoed(call.sealed if is_own else self._quirks.foreign_call_fields)
        return {"id": ids[call.id], "type": "function", "function": function, **signatures}

    def _echo_reasoning(self, item: Json, message: AssistantMessage) -> None:
        """Puts a reply's reasoning back into the field that it came in."""
        by_field = {
            part.sealed["field"]: part.text
            for part in message.parts
            if isinstance(part, ReasoningPart) and part.sealed.get("field")
        }
        for name, reasoning in self._echoed(by_field).items():
            if name == _THINKING_PARTS:
                text = item["content"]
                thinking = [{"type": "text", "text": reasoning}]
                item["content"] = [{"type": "thinking", "thinking": thinking}]
                if text:
                    item["content"].append({"type": "text", "text": text})
            elif "reasoning_details" not in item:  # The details hold the same text, signed.
                item[name] = reasoning

    def _echoed(self, fields: Json) -> Json:
        """Returns those fields of an earlier reply that the endpoint accepts back."""
        return {
            name: value
            for name, value in fields.items()
            if name not in self._quirks.never_echo and f"echo:{name}" not in self.rejected
        }


@dataclass
class _PartialCall:
    """A tool call whose fragments are still arriving."""

    index: object
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    sealed: Json = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def is_complete(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            return isinstance(json.loads(self.arguments), dict)
        except (ValueError, RecursionError):
            return False


class _ChatReader(ReplyReader):
    def __init__(self, settings: LlmSettings) -> None:
        super().__init__(settings)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field: Json = {}
        self._calls: list[_PartialCall] = []

    def _recognises(self, event: Json) -> bool:
        return "choices" in event or event.get("type") == "done"

    def _parts(self) -> Iterator[ReplyPart]:
        if self._reasoning:
            yield ReasoningPart("".join(self._reasoning), self._reasoning_field)
        yield TextPart("".join(self._text))
        for call in self._calls:
            if call.name or call.pieces:
                yield Call(call.id, call.name, call.arguments, call.sealed)

    def _add(self, event: Json) -> None:
        if usage := event.get("usage"):
            self._usage = usage
        elif groq := event.get("x_groq"):
            self._usage = groq.get("usage") or self._usage
        choices = event.get("choices")
        if not choices:
            if event.get("type") == "done":
                self.finish = self.finish or "stop"
                self.ended = True
            return
        choice = choices[0]
        self._usage = choice.get("usage") or self._usage
        if choice.get("finish_reason") or choice.get("error"):
            self._add_finish(choice)
        if "delta" in choice or "message" not in choice:
            self._add_delta(choice.get("delta") or {})
        else:
            self._add_whole_message(choice["message"])

    def _add_whole_message(self, message: Json) -> None:
        self.finish = self.finish or "stop"
        calls = message.get("tool_calls") or []
        numbered = [call | {"index": index} for index, call in enumerate(calls)]
        self._add_delta(message | {"tool_calls": numbered})

    def _add_finish(self, choice: Json) -> None:
        finish = str(choice.get("finish_reason")).lower()
        if choice.get("error") or finish in _FAILED_FINISH_REASONS:
            raise self._reported_error(choice.get("error") or f"finish: {finish}")
        if self.finish in (None, "stop"):
            self.finish = _FINISH_REASONS.get(finish, "stop")

    def _add_delta(self, delta: Json) -> None:
        content = delta.get("content") or ""
        if len(delta) > 1 or not content:  # Most chunks hold nothing but text.
            self._add_other_fields(delta)
            if refusal := delta.get("refusal"):
                self._is_refusal = True
                self._stop_detail += refusal
                content = content or refusal
        if not isinstance(content, str):
            thought, content = _split_parts(content)
            self._add_reasoning(thought, _THINKING_PARTS)
        self._text.append(content)
        self._show(Text, content)

    def _add_other_fields(self, delta: Json) -> None:
        for fragment in delta.get("tool_calls") or []:
            self._add_call_fragment(fragment)
        self._signatures |= _signatures_in(delta)
        self._cite(delta.get("annotations"))
        details = [strict_json(detail) for detail in delta.get("reasoning_details") or []]
        for detail in details:
            _add_detail(self._signatures.setdefault("reasoning_details", []), detail)
            self.size += len(detail.get("data") or detail.get("signature") or "")
        for name in ("reasoning_content", "reasoning"):
            if (text := delta.get(name)) and isinstance(text, str):
                self._add_reasoning(text, name)
                return
        texts = [detail.get("text") or detail.get("summary") or "" for detail in details]
        self._add_reasoning("".join(texts), "")

    def _add_reasoning(self, text: str, name: str) -> None:
        """Adds reasoning, and notes the field that it came in, since it goes back in the same."""
        if text:
            self._reasoning.append(text)
            if name:
                self._reasoning_field["field"] = name
            self._show(Reasoning, text)

    def _add_call_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index = fragment.get("index")
        call_id = str(fragment.get("id") or "")
        name = str(function.get("name") or "")
        piece = function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else to_json(piece)
        call = self._call_continued_by(index, call_id, name, piece)
        if call is None:
            call = _PartialCall(index, call_id)
            self._calls.append(call)
        if piece.startswith("{") and call.is_complete:
            call.pieces.clear()  # Some servers send `{}` first, or the whole once more.
        if piece:
            call.pieces.append(piece)
        old_name_length = len(call.name)
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.sealed |= _signatures_in(fragment)
        self.size += len(call.name) - old_name_length + len(piece)
        if name and not old_name_length:
            self.size += SIZE_PER_PART
            self._begin_call(name)
        self.call_size += len(piece)

    def _call_continued_by(
        self, index: object, call_id: str, name: str, piece: str
    ) -> _PartialCall | None:
        """Returns the call that a fragment continues, or None if it starts a new one.

        Servers omit, repeat and reuse both `index` and `id`, so neither alone tells calls apart.
        """
        candidates = [call for call in reversed(self._calls) if index in (None, call.index)]
        if not candidates:
            return None
        same_id = [call for call in candidates if call_id and call.id == call_id]
        call = (same_id or candidates)[0]
        if not name:
            return call
        if call_id and call.id and call_id != call.id:
            return None
        if name != call.name:
            return None if call.is_complete else call
        if piece.startswith("{") and call.is_complete:
            return call if call_id and call.arguments in ("{}", piece) else None
        return call


def _signatures_in(fields: Json) -> Json:
    return {key: strict_json(fields[key]) for key in _SIGNATURE_FIELDS if fields.get(key)}


def _add_detail(details: list[Json], piece: Json) -> None:
    """Merges a streamed piece into `reasoning_details`, to give what a whole reply would hold."""
    last = details[-1] if details else {}
    same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not (details and same_block) or "data" in piece:
        details.append(dict(piece))
        return
    for key, value in piece.items():
        if key in ("text", "summary") and value:
            last[key] = (last.get(key) or "") + value
        elif value:
            last[key] = value


def _split_parts(parts: Any) -> tuple[str, str]:
    """Returns the reasoning and the text in a list of content parts."""
    if isinstance(parts, str):
        return "", parts
    thoughts = (_split_parts(part.get("thinking") or "")[1] for part in parts)
    return "".join(thoughts), "".join(part.get("text") or "" for part in parts)
