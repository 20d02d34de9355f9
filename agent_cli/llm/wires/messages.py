"""Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agent_cli.config.settings import LlmSettings
from agent_cli.events import Reasoning, Text
from agent_cli.llm.request import Finish, Request
from agent_cli.llm.wires.reader import SIZE_PER_PART, ReplyReader, strict_json
from agent_cli.llm.wires.wire import CACHE_MARK, Body, CallIds, Wire
from agent_cli.messages import (
    AssistantMessage,
    Call,
    ProviderPart,
    ReasoningPart,
    ReplyPart,
    TextPart,
    ToolMessage,
)
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.option_names import option
from agent_cli.util.text import tool_name

_VERSION = "2026-10-21"
_VERSION_WITH_TEMPERATURE = "2023-06-01"  # The newer version refuses a temperature.
# The API requires a token limit. Every model accepts the second of these.
_DEFAULT_MAX_TOKENS = 32_000
_SAFE_MAX_TOKENS = 4096
_MIN_THINKING_BUDGET = 1024
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "on": 8192, "medium": 8192, "high": 16_000}
_FINISH_REASONS: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "context_full",
    "refusal": "filtered",
    "pause_turn": "paused",
}
_EVENT_TYPES = re.compile("message(_.+)?|content_block_.+")

_Pieces = defaultdict[str, list[Any]]


class MessagesWire(Wire):
    path = "/messages"
    history_field = "messages"
    call_id_pattern = re.compile(r"[\w-]+", re.ASCII)
    needs_cache_marks = True

    def reader(self) -> ReplyReader:
        return _MessagesReader(self.settings)

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": _VERSION}

    def _add_wire_fields(self, body: Body, request: Request) -> list[Json]:
        if request.system.strip():
            # A mark of its own lets other conversations share the tools and the system prompt.
            mark = CACHE_MARK if "cache_control" in body.fields else {}
            body.fields["system"] = [{"type": "text", "text": request.system, **mark}]
        return []

    def _add_token_limit(self, body: Body, limit: int | None) -> None:
        if not limit:
            was_rejected = "default_max_tokens" in self.rejected
            default = _SAFE_MAX_TOKENS if was_rejected else _DEFAULT_MAX_TOKENS
            limit = min(default, self.settings.facts.max_tokens_cap or default)
            body.features.add("default_max_tokens")
        body.fields["max_tokens"] = limit

    def _add_json_format(self, body: Body, schema: Json | None) -> None:
        from agent_cli.llm.schema_subsets import OpenObjectError, for_anthropic_output

        if not schema:
            return
        try:
            output_format = {"type": "json_schema", "schema": for_anthropic_output(schema)}
        except OpenObjectError:
            return  # The prompt holds the schema too, and the answer is checked against it.
        body.fields.setdefault("output_config", {})["format"] = output_format

    def _add_temperature(self, body: Body) -> None:
        thinks = body.fields.get("thinking", {}).get("type") in ("enabled", "adaptive")
        if thinks and self.settings.request.temperature is not None:
            body.notices.append(f"{self._model} gets no temperature while it reasons.")
            return
        super()._add_temperature(body)
        if "temperature" in body.fields.keys() - self.rejected:
            body.headers["anthropic-version"] = _VERSION_WITH_TEMPERATURE

    @property
    def _uses_thinking_budget(self) -> bool:
        return self._quirks.thinking_budget or "adaptive_thinking" in self.rejected

    def _reasoning_fields(self, body: Body, level: str) -> Json:
        if level == "off":
            return {"thinking": {"type": "disabled"}}
        if not self._uses_thinking_budget:
            body.features.add("adaptive_thinking")
            effort = {"output_config": {"effort": "low" if level == "minimal" else level}}
            thinking = {"thinking": {"type": "adaptive", "display": "summarized"}}
            return thinking if level == "on" else thinking | effort
        limit: int = body.fields["max_tokens"]
        if limit <= _MIN_THINKING_BUDGET:
            body.notices.append(
                f"To reason, {self._model} needs {option('max_tokens')} over 1,024."
            )
            return {"thinking": {"type": "disabled"}}
        budget = max(_MIN_THINKING_BUDGET, min(_THINKING_BUDGETS.get(level, limit), limit * 3 // 4))
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _accepts_choice(self, kind: str) -> bool:
        excluded = kind != "none" and self._uses_thinking_budget and self.settings.may_reason
        return not excluded and super()._accepts_choice(kind)

    def _tool(self, definition: Json, parameters: Json) -> Json:
        if parameters.keys() & {"anyOf", "oneOf", "allOf"}:  # The API rejects these at the top.
            from agent_cli.llm.schema_subsets import as_one_object

            parameters = as_one_object(parameters)
        return definition | {"input_schema": parameters}

    def _tool_choice(self, kind: str, name: str) -> Any:
        if kind == "named":
            return {"type": "tool", "name": name}
        return {"type": "any" if kind == "required" else kind}

    def _user_item(self, text: str, images: list[str]) -> Json:
        return {"role": "user", "content": _blocks(text, images) or _blocks("(empty)", [])}

    def _result_items(self, results: list[ToolMessage], ids: CallIds) -> list[Json]:
        blocks = []
        for result in results:
            block: Json = {"type": "tool_result", "tool_use_id": ids[result.call_id]}
            text, images = self._text_and_images(result)
            block["content"] = _blocks(text, images) if result.images else text
            if result.status != "ok":
                block["is_error"] = True
            blocks.append(block)
        return [{"role": "user", "content": blocks}]

    def _reply_items(self, message: AssistantMessage, ids: CallIds, *, is_own: bool) -> list[Json]:
        blocks: list[Json] = []
        for part in message.parts:
            if isinstance(part, Call):
                call = {
                    "id": ids[part.id],
                    "name": tool_name(part.name),
                    "input": part.parsed or {},
                }
                blocks.append({"type": "tool_use", **call})
            elif isinstance(part, TextPart):
                citations = part.sealed if is_own else {}
                blocks += [block | citations for block in _blocks(part.text, [])]
            elif isinstance(part, ProviderPart):
                blocks += [part.sealed] if is_own else []
            elif is_own and part.sealed.get("signature"):
                blocks.append({"type": "thinking", "thinking": part.text, **part.sealed})
            elif is_own and part.sealed.get("data"):
                blocks.append({"type": "redacted_thinking", **part.sealed})
        while blocks and blocks[-1]["type"].endswith("thinking"):  # The API forbids this ending.
            blocks.pop()
        return [{"role": "assistant", "content": blocks}]


def _blocks(text: str, images: list[str]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for url in images:
        media_type, _, data = url.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": media_type, "data": data}
        blocks.append({"type": "image", "source": source})
    return blocks


def _refusal_reason(stop_details: Json) -> str:
    texts = [stop_details.get("category"), stop_details.get("explanation")]
    return ": ".join(str(text) for text in texts if text)


class _MessagesReader(ReplyReader):
    def __init__(self, settings: LlmSettings) -> None:
        super().__init__(settings)
        self._blocks: list[tuple[Json, _Pieces]] = []
        """Each block as it began, with the streamed pieces of each of its fields."""
        self._by_index: dict[object, _Pieces] = {}

    def _recognises(self, event: Json) -> bool:
        return bool(_EVENT_TYPES.fullmatch(str(event.get("type"))))

    def _add(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add_pieces(self._by_index[event.get("index")], event["delta"])
            case "content_block_start":
                self._start_block(event.get("index"), event["content_block"])
            case "content_block_stop":
                self.is_thinking = False
            case "message_start":
                self._add_message(event["message"])
            case "message_delta":
                self._add_message(event["delta"] | {"usage": event.get("usage")})
            case "message" | "message_stop":
                self._add_message(event)
                self.finish = self.finish or "stop"
                self.ended = True

    def _add_message(self, message: Json) -> None:
        for index, block in enumerate(message.get("content") or []):
            self._start_block(index, block)
        usage = message.get("usage") or {}
        self._usage |= {name: count for name, count in usage.items() if count is not None}
        if isinstance(details := message.get("stop_details"), dict):
            self._stop_detail = _refusal_reason(details)
        reason = message.get("stop_reason")
        if reason == "schema_enforcement_failed":  # It has no usable answer or calls.
            raise self._reported_error(f"the reply ended with {reason}")
        if reason:
            self.finish = _FINISH_REASONS.get(reason, "stop")
            self.is_thinking = False

    def _start_block(self, index: object, block: Json) -> None:
        pieces = _Pieces(list)
        self._by_index[index] = pieces
        self.is_thinking = block.get("type") not in ("text", "tool_use")
        self._blocks.append((strict_json(block), pieces))
        self.size += SIZE_PER_PART
        if block.get("type") == "tool_use":
            self._begin_call(block.get("name"))
        self._add_pieces(pieces, block)

    def _add_pieces(self, pieces: _Pieces, fields: Json) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := fields.get(name):
                pieces[name].append(piece)
                if name in ("text", "thinking"):
                    self._show(Text if name == "text" else Reasoning, piece)
                else:
                    self.size += len(piece)
        self.call_size += len(fields.get("partial_json") or "")
        citations = [fields["citation"]] if fields.get("citation") else fields.get("citations")
        pieces["citations"] += map(strict_json, citations or [])
        self._cite(citations)

    def _parts(self) -> Iterator[ReplyPart]:
        for block, pieces in self._blocks:
            match block.get("type"):
                case "text":
                    cited = {"citations": pieces["citations"]} if pieces["citations"] else {}
                    yield TextPart("".join(pieces["text"]), sealed=cited)
                case "thinking":
                    signature = strict_json("".join(pieces["signature"]))
                    yield ReasoningPart("".join(pieces["thinking"]), {"signature": signature})
                case "redacted_thinking":
                    yield ReasoningPart("", {"data": block["data"]})
                case "tool_use":
                    arguments = "".join(pieces["partial_json"]) or to_json(block.get("input"))
                    yield Call(block.get("id") or "", block["name"], arguments)
                case _ if self._settings.quirks.provider_tools:
                    streamed = "".join(pieces["partial_json"])
                    if streamed and self.finish != "length":
                        block["input"] = parse_json(streamed)
                    yield ProviderPart(block)
