"""Builds a request's body. The base class decides what to send, and each wire how to write it."""

import json
import re
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from typing import Any, ClassVar, TypeVar, get_args

from agent_cli.config.settings import LlmSettings, ReasoningEffort
from agent_cli.llm.errors import debug_advice, no_tools_advice
from agent_cli.llm.request import Request
from agent_cli.llm.tool_schemas import parameters_for
from agent_cli.llm.wires.reader import ReplyReader
from agent_cli.messages import (
    AssistantMessage,
    Message,
    TextPart,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from agent_cli.util import secrets
from agent_cli.util.json_schema import UnboundedSchemaError
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.text import one_line, pluralize

AnyMessage = TypeVar("AnyMessage", bound=Message)
CallIds = dict[str, str]
"""The id that is sent for each call of one reply, by the call's own id."""

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
EFFORTS: tuple[str, ...] = get_args(ReasoningEffort)
"""The reasoning efforts, from the lowest to the highest."""


@dataclass
class Body:
    """A request in a wire's form, with what is needed to make sense of its rejection."""

    path: str
    headers: dict[str, str]
    fields: Json
    """All of the body but its history."""
    history: bytes = b""
    content: bytes = b""
    """The whole body, encoded."""
    tools: list[str] = field(default_factory=list)
    effort: str | None = None
    features: set[str] = field(default_factory=set)
    """What the body relies on, besides its fields, that an endpoint may reject."""
    notices: list[str] = field(default_factory=list)
    """Sentences that tell the user where the body differs from what they asked for."""
    left_out: list[str] = field(default_factory=list)
    """Sentences about the tools that the body lacks. They are warnings."""

    def has(self, path: str) -> bool:
        """Says whether there is such a field as `stream` or `reasoning.summary`."""
        outer, _, inner = path.partition(".")
        if not inner:
            return outer in self.fields
        value = self.fields.get(outer)
        return isinstance(value, dict) and inner in value

    def drop(self, path: str) -> None:
        """Removes a field, and the object around it if that becomes empty."""
        outer, _, inner = path.partition(".")
        value = self.fields.pop(outer)
        if inner and len(value) > 1:
            self.fields[outer] = {key: each for key, each in value.items() if key != inner}


@dataclass
class _EncodedHistory:
    """A conversation as it was last sent."""

    later_messages: list[Message] = field(default_factory=list)
    """All but the first message, whose lifetime decides how long this entry is kept."""
    items: list[bytes] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)

    def leads_to(self, later: list[Message]) -> bool:
        """Whether these messages only add to it. A paused reply is joined with its rest."""
        last = self.later_messages[-1] if self.later_messages else None
        if isinstance(last, AssistantMessage) and last.paused:
            return False
        return later[: len(self.later_messages)] == self.later_messages


class Wire(ABC):
    """One API: it makes the `body` of a request and the `reader` of a reply, without any I/O.

    `rejected` holds what the endpoint has turned down, which later bodies go without:

    - a field, such as `temperature` or `reasoning.summary`, or `echo:FIELD` in the history
    - `tool_choice:KIND`, `response_format:KIND`, `tool:NAME` and `effort:NAME`
    - `full_schemas`, `$ref`, `adaptive_thinking` and `default_max_tokens`
    - `max_tools:NUMBER` and `efforts:NAME,NAME`, which say what the endpoint does accept
    """

    path: ClassVar[str]
    history_field: ClassVar[str]
    call_id_pattern: ClassVar[re.Pattern[str] | None] = None
    """If set, call ids must have this form, and be unique in the whole conversation."""
    needs_cache_marks: ClassVar = False

    def __init__(self, settings: LlmSettings, rejected: frozenset[str]) -> None:
        self.settings = settings
        self.rejected = rejected
        self._model = settings.endpoint.model
        self._quirks = settings.quirks
        self._histories: dict[int, _EncodedHistory] = {}
        self._schemas: dict[str, tuple[ToolSpec, Json]] = {}

    @abstractmethod
    def reader(self) -> ReplyReader:
        """Returns a new reader, for one reply."""

    def headers(self) -> dict[str, str]:
        return {}

    def body(self, request: Request) -> Body:
        body = Body(self.path, self.headers(), {"model": self._model})
        self._add_tools(body, request)
        self._add_token_limit(body, self._token_limit(body))
        self._add_reasoning(body, request)
        self._add_answer_format(body, request.answer_schema)
        self._add_temperature(body)
        if self.settings.request.stream and "stream" not in self.rejected:
            body.fields["stream"] = True
        self._add_cache_hints(body, request.cache_key)
        first_items = self._add_wire_fields(body, request)
        for path in filter(body.has, self.rejected):
            body.drop(path)
        body.fields |= self._quirks.extra_body
        items = [*map(encode, first_items), *self._encode_history(request.messages)]
        body.history = b",".join(items)
        self._note_unseen_images(body, request.messages)
        open_object = encode(body.fields).removesuffix(b"}")
        body.content = b'%b,"%b":[%b]}' % (open_object, self.history_field.encode(), body.history)
        return body

    @abstractmethod
    def _add_wire_fields(self, body: Body, request: Request) -> list[Json]:
        """Adds this wire's own fields. Returns the system prompt if it belongs in the history."""

    @abstractmethod
    def _add_token_limit(self, body: Body, limit: int | None) -> None:
        """Adds the limit on the reply's tokens. `limit` is None if the user set none."""

    @abstractmethod
    def _add_json_format(self, body: Body, schema: Json | None) -> None:
        """Asks for an answer that fits the schema, or without a schema for any JSON object."""

    @abstractmethod
    def _reasoning_fields(self, body: Body, level: str) -> Json:
        """Returns this wire's standard fields for `on`, `off` or a level of reasoning."""

    @abstractmethod
    def _tool(self, definition: Json, parameters: Json) -> Json:
        """Returns a tool in this wire's form. `definition` holds its name and description."""

    @abstractmethod
    def _tool_choice(self, kind: str, name: str) -> Any:
        """Returns the value of `tool_choice`. `name` is used only if `kind` is "named"."""

    @abstractmethod
    def _user_item(self, text: str, images: list[str]) -> Json:
        """Returns a user's message in this wire's form. The images are data URLs."""

    @abstractmethod
    def _reply_items(self, message: AssistantMessage, ids: CallIds, *, is_own: bool) -> list[Json]:
        """Returns an earlier reply in this wire's form.

        Signed reasoning goes back only if `is_own`: the reply came from this model on this wire.
        """

    @abstractmethod
    def _result_items(self, results: list[ToolMessage], ids: CallIds) -> list[Json]:
        """Returns the results of one reply's calls in this wire's form."""

    def _encode_history(self, messages: Sequence[Message]) -> list[bytes]:
        """Encodes the messages that are new since the conversation's last request.

        Otherwise a turn's time would grow with the square of its steps. A conversation is known
        by its first message, and its entry is dropped together with that message.
        """
        if not messages:
            return []
        key = id(messages[0])
        later = list(messages[1:])
        history = self._histories.get(key)
        if history is None:
            weakref.finalize(messages[0], self._histories.pop, key, None)
        if history and history.leads_to(later):
            start = len(history.later_messages) + 1
        else:
            history = _EncodedHistory()
            start = 0
        history.items += [encode(item) for item in self._items(messages, start, history.call_ids)]
        history.later_messages = later
        self._histories[key] = history
        return history.items

    def _items(self, messages: Sequence[Message], start: int, used: set[str]) -> Iterator[Json]:
        """Yields the items of the messages from `start` on, and adds their call ids to `used`."""
        ids: CallIds = {}
        position = start
        for _, same_kind in groupby(messages[start:], key=type):
            group = list(same_kind)
            if results := [each for each in group if isinstance(each, ToolMessage)]:
                yield from self._result_items(results, ids)
            elif replies := [each for each in group if isinstance(each, AssistantMessage)]:
                reply = _joined(replies, goes_on=position + len(group) == len(messages))
                is_own = self._is_own(reply)
                if not (is_own or reply.calls or any(isinstance(p, TextPart) for p in reply.parts)):
                    reply = AssistantMessage.from_text("(The reply was broken off.)")
                ids = self._call_ids(reply, position, used, is_own=is_own)
                used.update(ids.values())
                yield from self._reply_items(reply, ids, is_own=is_own)
            else:
                yield from (self._prompt_item(m) for m in group if isinstance(m, UserMessage))
            position += len(group)

    def _is_own(self, message: AssistantMessage) -> bool:
        endpoint = self.settings.endpoint
        return message.author == endpoint.author and message.wire == endpoint.wire

    def _note_unseen_images(self, body: Body, messages: Sequence[Message]) -> None:
        results = takewhile(lambda each: isinstance(each, ToolMessage), reversed(messages))
        has_images = any(isinstance(each, ToolMessage) and each.images for each in results)
        if has_images and self.settings.facts.vision is False:
            body.notices.append(
                f"{self._model} is not shown a tool's images, because its `vision` is false."
            )

    def _call_ids(
        self, message: AssistantMessage, position: int, used: set[str], *, is_own: bool
    ) -> CallIds:
        ids = {}
        for number, call in enumerate(message.calls):
            if is_own and self._accepts_id(call.id, used):
                ids[call.id] = call.id
            else:  # Nine letters or digits is the one form of id that every provider accepts.
                ids[call.id] = f"c{position:05x}{number:03x}"
        return ids

    def _accepts_id(self, call_id: str, used: set[str]) -> bool:
        if self.call_id_pattern is None:
            return True
        return call_id not in used and bool(self.call_id_pattern.fullmatch(call_id))

    def _text_and_images(self, message: UserMessage | ToolMessage) -> tuple[str, list[str]]:
        """Returns a message's text, and its images unless the model is known to lack vision."""
        if self.settings.facts.vision is False:
            message = without_images(message)
        text = message.text
        return text, [image.url for image in message.images]

    def _prompt_item(self, message: UserMessage) -> Json:
        text, images = self._text_and_images(message)
        kind = _choice_kind(message.tool_choice)
        if kind in ("required", "named") and not self._accepts_choice(kind):
            tool = f"the tool {message.tool_choice}" if kind == "named" else "one of your tools"
            text += f"\n\nBefore you answer, call {tool}."
        return self._user_item(text, images)

    def _accepts_choice(self, kind: str) -> bool:
        while_reasoning = self._quirks.tool_choices_while_reasoning
        if self.settings.may_reason and while_reasoning is not None and kind not in while_reasoning:
            return False
        return kind in self._quirks.tool_choices and f"tool_choice:{kind}" not in self.rejected

    def _add_tools(self, body: Body, request: Request) -> None:
        choice = request.tool_choice
        kind = _choice_kind(choice)
        if kind == "none" and not self._accepts_choice(kind):
            return
        tools = {}
        for spec in request.tools:
            if tool := self._tool_if_accepted(spec, body):
                tools[spec.name] = tool
        tools = self._limit_tools(tools, choice, body)
        providers_own = self._quirks.provider_tools if request.provider_tools else []
        if not tools and not providers_own:
            return
        body.tools = list(tools)
        body.fields["tools"] = [*tools.values(), *providers_own]
        if kind == "named" and choice not in tools:
            return
        if self._accepts_choice(kind):
            body.fields["tool_choice"] = self._tool_choice(kind, choice)
            body.features.add(f"tool_choice:{kind}")
        elif kind != "auto":
            body.notices.append(
                f"{self._model} does not take the tool choice '{choice}', "
                "so it is asked in words, which it may ignore."
            )

    def _limit_tools(self, tools: dict[str, Json], chosen: str, body: Body) -> dict[str, Json]:
        """Drops the last tools, but never the chosen one, if the endpoint takes fewer."""
        reported = map(int, self._rejections("max_tools:"))
        limit = min([self._quirks.max_tools or len(tools), *reported])
        if len(tools) <= limit:
            return tools
        surplus = sorted(tools, key=lambda name: name != chosen)[limit:]
        body.left_out.append(
            f"{self._model} takes {pluralize(limit, 'tool')}, so these are left out: "
            f"{one_line(', '.join(surplus), 400)}. Offer fewer, or set tool_search = true."
        )
        return {name: tool for name, tool in tools.items() if name not in surplus}

    def _tool_if_accepted(self, spec: ToolSpec, body: Body) -> Json | None:
        if f"tool:{spec.name}" in self.rejected:
            body.left_out.append(
                f"The tool {spec.name} is left out: the endpoint refuses its definition. "
                f"To see why, {debug_advice()}."
            )
            return None
        try:
            parameters = self._schema_of(spec)
        except UnboundedSchemaError as error:
            body.left_out.append(
                f"The tool {spec.name} is left out: {error}, and the endpoint refuses $ref. "
                "Give it flat parameters to use it here."
            )
            return None
        definition = {"name": spec.name}
        if spec.description:
            definition["description"] = spec.description
        return self._tool(definition, parameters)

    def _schema_of(self, spec: ToolSpec) -> Json:
        cached = self._schemas.get(spec.name)
        if cached is None or cached[0] != spec:
            cached = (spec, parameters_for(spec, self._quirks, self.rejected))
            self._schemas[spec.name] = cached
        return cached[1]

    def _token_limit(self, body: Body) -> int | None:
        facts = self.settings.facts
        asked = self.settings.request.max_tokens
        if not asked:
            return None
        limit = max(asked, facts.max_tokens_floor or 1)
        limit = min(limit, facts.max_tokens_cap or limit)
        if limit != asked:
            bound = "max_tokens_floor" if limit > asked else "max_tokens_cap"
            body.notices.append(
                f"The token limit is {limit:,}, not {asked:,}: that is the {bound} of "
                f"{self._model}, which a profile can change."
            )
        return limit

    def _add_reasoning(self, body: Body, request: Request) -> None:
        level = self._requested_level(body, request)
        if level is None:
            return
        switches = {"on": self._quirks.reasoning_on, "off": self._quirks.reasoning_off}
        if not switches.get(level):
            level = self._nearest_level(level, body)
        template = switches.get(level, self._quirks.reasoning_level)
        if template is None:
            body.effort = effort_for(level)
            body.fields |= self._reasoning_fields(body, level)
        elif template:
            text = json.dumps(template)
            body.effort = level if "{level}" in text else None
            body.fields |= json.loads(text.replace("{level}", level))
        else:
            body.notices.append(f"{self._model} has no switch for reasoning '{level}'.")

    def _requested_level(self, body: Body, request: Request) -> str | None:
        if "tools" in body.fields and not self._quirks.reasoning_with_tools:
            if self.settings.may_reason:
                body.notices.append(
                    f"{self._model} cannot reason while it has tools. {no_tools_advice()} for that."
                )
            return "off"
        if self.settings.request.reasoning == "first":
            return "on" if request.first_step else "off"
        return self.settings.request.reasoning

    def _nearest_level(self, level: str, body: Body) -> str:
        """Returns the level, or the nearest one that the model accepts. A tie goes to the lower."""
        accepted = set(self._quirks.reasoning_efforts or EFFORTS) - {*self._rejections("effort:")}
        for listed in self._rejections("efforts:"):
            accepted &= set(listed.split(","))
        wanted = effort_for(level)
        # Someone who asked for a little reasoning does not want it switched off.
        candidates = [effort for effort in EFFORTS[1:] if effort in accepted]
        if wanted in accepted or not candidates:
            return level
        rank = EFFORTS.index(wanted)
        nearest = min(candidates, key=lambda effort: abs(EFFORTS.index(effort) - rank))
        if level != "on":
            body.notices.append(
                f"{self._model} does not take reasoning '{level}', so it gets '{nearest}'."
            )
        return nearest

    def _add_answer_format(self, body: Body, schema: Json | None) -> None:
        if schema is None:
            return
        if "tools" in body.fields and not self._quirks.response_format_with_tools:
            return
        formats = set[str](self._quirks.response_formats) - {*self._rejections("response_format:")}
        # One schema may be at fault, so its rejection does not count for another.
        with_schema = f"response_format:json_schema:{zlib.crc32(encode(schema)):08x}"
        if schema and "json_schema" in formats and with_schema not in self.rejected:
            self._add_json_format(body, schema)
            body.features.add(with_schema)
        elif "json_object" in formats and schema.get("type", "object") == "object":
            self._add_json_format(body, None)
            body.features.add("response_format:json_object")

    def _add_cache_hints(self, body: Body, key: str) -> None:
        quirks = self._quirks
        marks = self.needs_cache_marks if quirks.cache_marks is None else quirks.cache_marks
        if marks and "cache_control" not in self.rejected:
            body.fields |= CACHE_MARK  # At the top level, it marks the end of the history.
        if key and quirks.cache_key_field:
            body.fields[quirks.cache_key_field] = key
        if key and quirks.cache_key_header:
            body.headers[quirks.cache_key_header] = key

    def _add_temperature(self, body: Body) -> None:
        temperature = self.settings.request.temperature
        if temperature is None:
            return
        if self._quirks.takes_temperature:
            body.fields["temperature"] = temperature
        else:
            body.notices.append(f"{self._model} takes no temperature; none is sent.")

    def _rejections(self, prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in self.rejected if name.startswith(prefix)]


def effort_for(level: str) -> str:
    """Returns the API's name for a level of reasoning."""
    return {"on": "medium", "off": "none"}.get(level, level)


def without_images(message: AnyMessage) -> AnyMessage:
    """Replaces a message's images with their names."""
    if isinstance(message, AssistantMessage) or not message.images:
        return message
    names = ", ".join(image.name for image in message.images)
    if isinstance(message, ToolMessage):
        return replace(message.with_note("images_you_cannot_see", names), images=())
    text = f"{message.text}\n\n(Images that you cannot see: {names})"
    return replace(message, parts=(TextPart(text),))


def _joined(replies: list[AssistantMessage], *, goes_on: bool) -> AssistantMessage:
    """One message for a reply and the paused ones before it, which is how the provider made it.

    A paused reply that was left has calls of the provider's tools without their results.
    """
    last = replies[-1]
    if len(replies) == 1 and not last.paused:
        return last
    parts = tuple(part for reply in replies for part in reply.parts)
    is_whole = (goes_on or not last.paused) and len({reply.author for reply in replies}) == 1
    return replace(last, parts=parts, author=last.author if is_whole else "")


def _choice_kind(tool_choice: str) -> str:
    return tool_choice if tool_choice in ("auto", "none", "required") else "named"


def encode(value: Json) -> bytes:
    """All that goes to a model passes here, so this is where keys are masked."""
    return secrets.redact(to_json(value, compact=True)).encode(errors="replace")
