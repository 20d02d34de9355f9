"""A request as a body: what every wire decides alike, and what each writes in its own way."""

import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from agent_cli.config.settings import LlmSettings
from agent_cli.llm.request import Request
from agent_cli.llm.tool_schemas import parameters_for
from agent_cli.llm.wires.reader import ReplyReader
from agent_cli.messages import AssistantMessage, Json, Message, ToolMessage, ToolSpec, UserMessage
from agent_cli.schemas import UnboundedSchemaError

CallIds = dict[str, str]
"""The id that is sent for each call of one reply."""


@dataclass
class Body:
    path: str
    headers: dict[str, str]
    fields: Json
    """All of the body but its history."""
    history: bytes = b""
    content: bytes = b""
    compromises: list[str] = field(default_factory=list)
    """Sentences for the user: where the body is not quite what was asked for."""


@dataclass
class _History:
    """A conversation as it was last sent, but for a reference to its first message."""

    later: list[Message] = field(default_factory=list)
    items: list[bytes] = field(default_factory=list)


class Wire(ABC):
    """Two pure pieces: `body`, and the `reader` of a reply.

    `refused` names the optional fields and features that the endpoint has turned down.
    """

    path: ClassVar[str]
    history_field: ClassVar[str]

    def __init__(self, settings: LlmSettings, refused: frozenset[str]) -> None:
        self.settings, self.refused = settings, refused
        self._model, self._quirks = settings.endpoint.model, settings.quirks
        self._histories: dict[int, _History] = {}
        self._parameters: dict[str, tuple[ToolSpec, Json]] = {}

    @abstractmethod
    def reader(self) -> ReplyReader: ...

    def body(self, request: Request) -> Body:
        body = Body(self.path, {}, {"model": self._model})
        self._add_tools(body, request)
        self._add_token_limit(body, self._token_limit(body))
        self._add_reasoning(body, request)
        self._add_answer_format(body, request.answer_schema)
        self._add_temperature(body)
        if self.settings.request.stream and "stream" not in self.refused:
            body.fields["stream"] = True
        opening = self._add_own_fields(body, request)
        kept = {name: value for name, value in body.fields.items() if name not in self.refused}
        body.fields = kept | self._quirks.extra_body
        body.history = b",".join([*map(_encoded, opening), *self._history(request.messages)])
        name = self.history_field.encode()
        body.content = b'%b,"%b":[%b]}' % (_encoded(body.fields)[:-1], name, body.history)
        return body

    @abstractmethod
    def _add_own_fields(self, body: Body, request: Request) -> list[Json]:
        """Adds the system prompt, or else returns it as items to open the history."""

    @abstractmethod
    def _add_token_limit(self, body: Body, limit: int | None) -> None: ...

    @abstractmethod
    def _add_json_format(self, body: Body, schema: Json | None) -> None:
        """Without a schema, for any object."""

    @abstractmethod
    def _tool(self, definition: Json, parameters: Json) -> Json:
        """`definition` holds the name and the description."""

    @abstractmethod
    def _tool_choice(self, kind: str, name: str) -> Any: ...

    @abstractmethod
    def _user(self, text: str, images: list[str]) -> Json: ...

    @abstractmethod
    def _assistant(self, message: AssistantMessage, ids: CallIds, *, own: bool) -> list[Json]:
        """Only a message of this model's and this wire's `own` gets back what it sealed."""

    @abstractmethod
    def _results(self, results: list[ToolMessage], ids: CallIds) -> list[Json]: ...

    def _history(self, messages: Sequence[Message]) -> list[bytes]:
        """Encodes only what is new. What is kept for that goes when its conversation does."""
        if not messages:
            return []
        histories, key = self._histories, id(messages[0])
        if key not in histories:
            weakref.finalize(messages[0], histories.pop, key, None)
        history, later = histories.get(key), list(messages[1:])
        if history and later[: len(history.later)] == history.later:
            start = len(history.later) + 1
        else:
            history, start = _History(), 0
        history.items += [_encoded(item) for item in self._items(messages, start)]
        history.later, histories[key] = later, history
        return history.items

    def _items(self, messages: Sequence[Message], start: int) -> Iterator[Json]:
        endpoint, ids = self.settings.endpoint, CallIds()
        for kind, run in groupby(enumerate(messages[start:], start), lambda pair: type(pair[1])):
            if kind is ToolMessage:
                yield from self._results([m for _, m in run if isinstance(m, ToolMessage)], ids)
                continue
            for position, message in run:
                if isinstance(message, UserMessage):
                    yield self._prompt(message)
                elif isinstance(message, AssistantMessage):
                    own = (message.author, message.wire) == (endpoint.author, endpoint.wire)
                    # Nine letters or digits is the one form of id that every provider takes.
                    ids = {
                        call.id: call.id if own else f"c{position:05x}{number:03x}"
                        for number, call in enumerate(message.calls)
                    }
                    yield from self._assistant(message, ids, own=own)

    def _prompt(self, message: UserMessage) -> Json:
        text, kind = message.text, _kind_of(message.tool_choice)
        if kind in ("required", "named") and not self._takes_choice(kind):
            tool = f"the tool {message.tool_choice}" if kind == "named" else "one of your tools"
            text += f"\n\nBefore you answer, call {tool}."
        if message.images and self.settings.facts.vision is False:
            names = ", ".join(image.name for image in message.images)
            return self._user(f"{text}\n\n(Images that you cannot see: {names})", [])
        return self._user(text, [image.url for image in message.images])

    def _takes_choice(self, kind: str) -> bool:
        taken, narrower = self._quirks.tool_choices, self._quirks.tool_choices_while_reasoning
        if self.settings.may_reason and narrower is not None and kind not in narrower:
            return False
        return kind in taken and f"tool_choice:{kind}" not in self.refused

    def _add_tools(self, body: Body, request: Request) -> None:
        choice, kind = request.tool_choice, _kind_of(request.tool_choice)
        if kind == "none" and not self._takes_choice(kind):
            return
        if not (tools := [tool for spec in request.tools if (tool := self._offered(spec, body))]):
            return
        body.fields["tools"] = tools
        if self._takes_choice(kind):
            body.fields["tool_choice"] = self._tool_choice(kind, choice)
        elif kind != "auto":
            body.compromises.append(
                f"{self._model} does not take the tool choice '{choice}', "
                "so it is asked in words, which it may ignore."
            )

    def _offered(self, spec: ToolSpec, body: Body) -> Json | None:
        known = self._parameters
        try:
            if spec.name not in known or known[spec.name][0] != spec:
                known[spec.name] = spec, parameters_for(spec, self._quirks, self.refused)
        except UnboundedSchemaError as error:
            body.compromises.append(
                f"The tool {spec.name} is left out: {error}, and the endpoint refuses $ref. "
                "Give it flat parameters to use it here."
            )
            return None
        described = {"description": spec.description} if spec.description else {}
        return self._tool({"name": spec.name, **described}, known[spec.name][1])

    def _token_limit(self, body: Body) -> int | None:
        facts = self.settings.facts
        if not (asked := self.settings.request.max_tokens):
            return None
        limit = max(asked, facts.max_tokens_floor or 1)
        if (limit := min(limit, facts.max_tokens_cap or limit)) != asked:
            bound = "max_tokens_floor" if limit > asked else "max_tokens_cap"
            body.compromises.append(
                f"The token limit is {limit:,}, not {asked:,}: that is the {bound} of "
                f"{self._model}, which a profile can change."
            )
        return limit

    def _add_reasoning(self, body: Body, request: Request) -> None:
        quirks, wanted = self._quirks, self.settings.request.reasoning
        if "tools" in body.fields and not quirks.reasoning_with_tools:
            if self.settings.may_reason:
                body.compromises.append(
                    f"{self._model} cannot reason while it has tools. Add --no-tools for that."
                )
            wanted = "off"
        if wanted == "first":
            wanted = "on" if request.first_step else "off"
        if wanted is None:
            return
        switches = {"on": quirks.reasoning_on, "off": quirks.reasoning_off}
        if fields := switches.get(wanted, quirks.reasoning_level):
            body.fields |= json.loads(json.dumps(fields).replace("{level}", wanted))
        else:
            body.compromises.append(f"{self._model} has no switch for reasoning '{wanted}'.")

    def _add_answer_format(self, body: Body, schema: Json | None) -> None:
        quirks = self._quirks
        if schema is None or ("tools" in body.fields and not quirks.response_format_with_tools):
            return
        formats = [f for f in quirks.response_formats if f"response_format:{f}" not in self.refused]
        if schema and "json_schema" in formats:
            self._add_json_format(body, schema)
        elif "json_object" in formats and schema.get("type", "object") == "object":
            self._add_json_format(body, None)

    def _add_temperature(self, body: Body) -> None:
        if (temperature := self.settings.request.temperature) is None:
            return
        if self._quirks.takes_temperature:
            body.fields["temperature"] = temperature
        else:
            body.compromises.append(f"{self._model} takes no temperature; none is sent.")


def _kind_of(tool_choice: str) -> str:
    return tool_choice if tool_choice in ("auto", "none", "required") else "named"


def _encoded(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
