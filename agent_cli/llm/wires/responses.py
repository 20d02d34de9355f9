"""OpenAI's Responses API, with nothing stored at the provider."""

import re
from collections.abc import Iterator
from typing import Any

from agent_cli.config.settings import LlmSettings
from agent_cli.events import Reasoning, Text
from agent_cli.llm.request import Request
from agent_cli.llm.wires.reader import SIZE_PER_PART, Delta, ReplyReader, strict_json
from agent_cli.llm.wires.wire import Body, CallIds, Wire, effort_for
from agent_cli.messages import (
    AssistantMessage,
    Call,
    ProviderPart,
    ReasoningPart,
    ReplyPart,
    TextPart,
    ToolMessage,
)
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.text import tool_name

_MIN_OUTPUT_TOKENS = 16
_DELTA_EVENTS: dict[str, type[Delta]] = {
    "response.output_text.delta": Text,
    "response.refusal.delta": Text,
    "response.reasoning_summary_text.delta": Reasoning,
    "response.reasoning_text.delta": Reasoning,
}
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesWire(Wire):
    path = "/responses"
    history_field = "input"
    call_id_pattern = re.compile(".{1,64}")

    def reader(self) -> ReplyReader:
        return _ResponsesReader(self.settings)

    def _add_wire_fields(self, body: Body, request: Request) -> list[Json]:
        body.fields |= {"store": False, "include": ["reasoning.encrypted_content"]}
        if request.system:
            body.fields["instructions"] = request.system
        return []

    def _add_token_limit(self, body: Body, limit: int | None) -> None:
        if limit:
            body.fields["max_output_tokens"] = max(limit, _MIN_OUTPUT_TOKENS)

    def _add_json_format(self, body: Body, schema: Json | None) -> None:
        named = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
        body.fields.setdefault("text", {})["format"] = named if schema else {"type": "json_object"}

    def _reasoning_fields(self, body: Body, level: str) -> Json:
        if level == "off":
            return {"reasoning": {"effort": "none"}}
        return {"reasoning": {"effort": effort_for(level), "summary": "auto"}}

    def _tool(self, definition: Json, parameters: Json) -> Json:
        # If it is omitted, `strict` may be switched on, which makes every parameter required.
        return {"type": "function", **definition, "parameters": parameters, "strict": False}

    def _tool_choice(self, kind: str, name: str) -> Any:
        return {"type": "function", "name": name} if kind == "named" else kind

    def _user_item(self, text: str, images: list[str]) -> Json:
        return {"role": "user", "content": _content(text, images)}

    def _result_items(self, results: list[ToolMessage], ids: CallIds) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": ids[result.call_id],
                "output": _content(*self._text_and_images(result)),
            }
            for result in results
        ]

    def _reply_items(self, message: AssistantMessage, ids: CallIds, *, is_own: bool) -> list[Json]:
        """An item's id ties it to the reasoning before it, so it is sent only with that."""
        items: list[Json] = []
        with_ids = is_own
        for part in message.parts:
            sealed = part.sealed if is_own else {}
            if isinstance(part, ReasoningPart):
                if sealed.get("encrypted_content") or sealed.get("content"):
                    items.append({"summary": []} | sealed)
                elif sealed:  # Its id alone is of no use, since the server stored nothing.
                    with_ids = False
                continue
            if isinstance(part, ProviderPart):
                items += [sealed] if with_ids else []
                continue
            kept = {name: value for name, value in sealed.items() if with_ids or name != "id"}
            if isinstance(part, Call):
                call = {"name": tool_name(part.name), "arguments": part.valid_arguments}
                items.append({"type": "function_call", **kept, "call_id": ids[part.id], **call})
            elif "id" in kept:
                content = [{"type": "output_text", "text": part.text, "annotations": []}]
                items.append({"type": "message", **kept, "role": "assistant", "content": content})
            elif part.text.strip():
                phase = {"phase": kept["phase"]} if "phase" in kept else {}
                items.append({"role": "assistant", "content": part.text, **phase})
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return items


def _content(text: str, images: list[str]) -> str | list[Json]:
    shown = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
    return [{"type": "input_text", "text": text}, *shown] if images else text


class _ResponsesReader(ReplyReader):
    """Shows the deltas as they come, and builds the message from the finished items."""

    def __init__(self, settings: LlmSettings) -> None:
        super().__init__(settings)
        self._done: dict[int, Json] = {}
        self._open_calls = set[int]()
        self._streamed: dict[int, tuple[type[Delta], list[str]]] = {}
        self._paragraph: tuple[object, ...] = ()

    def _recognises(self, event: Json) -> bool:
        return "output" in event or str(event.get("type")).startswith("response.")

    def _add(self, event: Json) -> None:
        name = event.get("type", "")
        index = event.get("output_index", 0)
        if kind := _DELTA_EVENTS.get(name):
            self._show_in_paragraph((kind, index, event.get("summary_index")), kind, event["delta"])
            _, pieces = self._streamed.setdefault(index, (kind, []))
            pieces.append(event["delta"])
        elif name == "response.function_call_arguments.delta":
            self.size += len(event["delta"])
            self.call_size += len(event["delta"])
        elif name == "response.output_text.annotation.added":
            self._cite([event["annotation"]])
        elif name == "response.output_item.added":
            # A provider's own tool sends as little as hidden reasoning does.
            self.is_thinking = event["item"].get("type") not in ("message", "function_call")
            if event["item"].get("type") == "function_call":
                self._open_calls.add(index)
                self._begin_call(event["item"].get("name"))
        elif name == "response.output_item.done":
            self.is_thinking = False
            self._open_calls.discard(index)
            self._add_item(index, event["item"])
        elif name in _FINAL_EVENTS:
            self._end(event["response"], name.removeprefix("response."))
        elif "output" in event:
            self._end(event, event.get("status") or "completed")

    def _add_item(self, index: int, item: Json) -> None:
        item = strict_json(item)
        # A server may give every item the same index.
        position = max(self._done) + 1 if index in self._done else index
        self._done[position] = item
        self.size += SIZE_PER_PART
        for content in item.get("content") or []:
            self._cite(content.get("annotations"))
            if content.get("type") == "refusal":
                self._is_refusal = True
                self._stop_detail += content.get("refusal") or ""
        part = None if index in self._streamed else _part(item)
        if isinstance(part, TextPart | ReasoningPart):
            kind = Text if isinstance(part, TextPart) else Reasoning
            self._show_in_paragraph((kind, index), kind, part.text)

    def _end(self, response: Json, status: str) -> None:
        if status not in ("completed", "incomplete"):
            raise self._reported_error(response.get("error") or f"status: {status}")
        if status == "completed" and self._open_calls:
            raise self._unfinished()
        by_id = {item.get("id"): item for item in self._done.values()}
        for index, item in enumerate(response.get("output") or []):
            done = by_id.get(item.get("id")) or self._done.get(index)
            if done:
                # Azure sends the encrypted reasoning only here.
                if item.get("encrypted_content") and not done.get("encrypted_content"):
                    done["encrypted_content"] = strict_json(item["encrypted_content"])
            else:
                self._add_item(index, item)
        self._usage = response.get("usage") or {}
        self.ended = True
        self.is_thinking = False
        reason = (response.get("incomplete_details") or {}).get("reason")
        self._is_refusal |= reason == "content_filter"
        self.finish = "stop" if status == "completed" else "length"

    def _show_in_paragraph(
        self, paragraph: tuple[object, ...], kind: type[Delta], text: str
    ) -> None:
        """Shows text, after a blank line if it starts a new paragraph of the same kind."""
        if text and paragraph != self._paragraph:
            if kind in self._paragraph:
                self._show(kind, "\n\n")
            self._paragraph = paragraph
        self._show(kind, text)

    def _parts(self) -> Iterator[ReplyPart]:
        for index in sorted(self._done.keys() | self._streamed.keys()):
            if index not in self._done:
                kind, pieces = self._streamed[index]
                text = "".join(pieces)
                yield TextPart(text) if kind is Text else ReasoningPart(text)
            elif part := _part(self._done[index]):
                yield part
            elif self._settings.quirks.provider_tools:
                yield ProviderPart(self._done[index])


def _part(item: Json) -> ReplyPart | None:
    """Converts an output item to a part of the reply. Returns None for other kinds of item."""

    def texts(field: str) -> list[str]:
        return [each.get("text") or each.get("refusal") or "" for each in item.get(field) or []]

    def fields(*names: str) -> Json:
        return {name: item[name] for name in names if item.get(name)}

    match item.get("type"):
        case "reasoning":
            sealed = fields("type", "id", "summary", "content", "encrypted_content", "status")
            return ReasoningPart("\n\n".join(texts("summary") or texts("content")), sealed)
        case "message":
            commentary = item.get("phase") == "commentary"
            return TextPart("".join(texts("content")), commentary, fields("id", "status", "phase"))
        case "function_call":
            arguments = item.get("arguments") or ""
            text = arguments if isinstance(arguments, str) else to_json(arguments)
            return Call(item.get("call_id") or "", item["name"], text, fields("id", "status"))
    return None
