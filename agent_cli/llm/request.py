"""The body of a request, in one endpoint's spelling, and what had to give way in it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from agent_cli.config.settings import LlmSettings
from agent_cli.llm.history import choice_kind, spell_messages
from agent_cli.messages import AssistantMessage, Json, Message, ToolSpec
from agent_cli.schemas import UnboundedSchemaError, inline_references

Finish = Literal["stop", "length", "filtered"]
_PLACEHOLDER = "unused"


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    first_step: bool = True
    answer_schema: Json | None = None
    """Empty for any JSON object, and None for free text."""
    cache_key: str = ""
    """The same for all requests that share a prefix. It tells nothing of their text."""


@dataclass(frozen=True)
class Reply:
    message: AssistantMessage
    finish: Finish
    model: str


@dataclass
class Draft:
    body: Json = field(default_factory=dict)
    compromises: list[str] = field(default_factory=list)
    """Sentences for the user: where the body is not quite what was asked for."""


class Speller:
    """`refused` holds the optional fields and features that the endpoint has turned down."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._inlined: dict[str, tuple[ToolSpec, Json | UnboundedSchemaError]] = {}

    def spell(self, request: Request, refused: frozenset[str]) -> Draft:
        settings, draft = self._settings, Draft()
        choices = self._choices(refused)
        withheld = {*settings.quirks.never_echo, *(r[5:] for r in refused if r.startswith("echo:"))}
        system = [{"role": "system", "content": request.system}] if request.system else []
        messages = system + spell_messages(request.messages, settings, choices, withheld)
        draft.body = {"model": settings.endpoint.model, "messages": messages}
        self._add_tools(draft, request, choices, refused)
        self._add_token_limit(draft, refused)
        self._add_reasoning(draft, request)
        self._add_response_format(draft, request, refused)
        if settings.request.temperature is not None:
            if settings.quirks.takes_temperature:
                draft.body["temperature"] = settings.request.temperature
            else:
                draft.compromises.append(
                    f"{settings.endpoint.model} takes no temperature; none is sent."
                )
        if settings.request.stream and "stream" not in refused:
            draft.body |= {"stream": True, "stream_options": {"include_usage": True}}
        draft.body = {
            k: v for k, v in draft.body.items() if k not in refused
        } | settings.quirks.extra_body
        return draft

    def _choices(self, refused: frozenset[str]) -> set[str]:
        settings = self._settings
        choices = set[str](settings.quirks.tool_choices)
        if settings.may_reason and settings.quirks.tool_choices_while_reasoning is not None:
            choices &= set(settings.quirks.tool_choices_while_reasoning)
        return {kind for kind in choices if f"tool_choice:{kind}" not in refused}

    def _add_tools(
        self, draft: Draft, request: Request, choices: set[str], refused: frozenset[str]
    ) -> None:
        choice, kind = request.tool_choice, choice_kind(request.tool_choice)
        if kind == "none" and kind not in choices:
            return
        tools = [t for spec in request.tools if (t := self._tool(spec, draft, "$ref" in refused))]
        if not tools:
            return
        draft.body["tools"] = tools
        if kind in choices:
            named = {"type": "function", "function": {"name": choice}}
            draft.body["tool_choice"] = named if kind == "named" else choice
        elif kind != "auto":
            draft.compromises.append(
                f"{self._settings.endpoint.model} does not take the tool choice '{choice}', "
                "so it is asked in words, which it may ignore."
            )

    def _tool(self, spec: ToolSpec, draft: Draft, refuses_references: bool) -> Json | None:
        parameters = self._without_references(spec)
        if isinstance(parameters, UnboundedSchemaError):
            if refuses_references:
                draft.compromises.append(
                    f"The tool {spec.name} is left out: {parameters}, and the endpoint refuses "
                    "$ref. Give it flat parameters to use it here."
                )
                return None
            parameters = spec.parameters
        if self._settings.quirks.placeholder_parameter and not parameters.get("properties"):
            placeholder = {_PLACEHOLDER: {"type": "string", "description": "Leave this out."}}
            parameters = parameters | {"properties": placeholder}
        described = {"description": spec.description} if spec.description else {}
        function = {"name": spec.name, **described, "parameters": parameters}
        return {"type": "function", "function": function}

    def _without_references(self, spec: ToolSpec) -> Json | UnboundedSchemaError:
        if spec.name not in self._inlined or self._inlined[spec.name][0] is not spec:
            try:
                self._inlined[spec.name] = spec, inline_references(spec.parameters)
            except UnboundedSchemaError as error:
                self._inlined[spec.name] = spec, error
        return self._inlined[spec.name][1]

    def _add_token_limit(self, draft: Draft, refused: frozenset[str]) -> None:
        settings = self._settings
        if not (asked := settings.request.max_tokens):
            return
        limit = max(asked, settings.facts.max_tokens_floor or 1)
        limit = min(limit, settings.facts.max_tokens_cap or limit)
        if limit != asked:
            bound = "max_tokens_floor" if limit > asked else "max_tokens_cap"
            draft.compromises.append(
                f"The token limit is {limit:,}, not {asked:,}: that is the {bound} of "
                f"{settings.endpoint.model}, which a profile can change."
            )
        names = (settings.quirks.max_tokens_field, "max_tokens", "max_completion_tokens")
        if name := next((name for name in names if name not in refused), None):
            draft.body[name] = limit
        else:
            draft.compromises.append("The endpoint takes no token limit, so none is sent.")

    def _add_reasoning(self, draft: Draft, request: Request) -> None:
        settings = self._settings
        wanted = settings.request.reasoning
        if "tools" in draft.body and not settings.quirks.reasoning_with_tools:
            if settings.may_reason:
                draft.compromises.append(
                    f"{settings.endpoint.model} cannot reason while it has tools. "
                    "Add --no-tools for that."
                )
            wanted = "off"
        if wanted == "first":
            wanted = "on" if request.first_step else "off"
        if wanted is None:
            return
        switches = {"on": settings.quirks.reasoning_on, "off": settings.quirks.reasoning_off}
        if fields := switches.get(wanted, settings.quirks.reasoning_level):
            draft.body |= json.loads(json.dumps(fields).replace("{level}", wanted))
        else:
            draft.compromises.append(
                f"{settings.endpoint.model} has no switch for reasoning '{wanted}'."
            )

    def _add_response_format(self, draft: Draft, request: Request, refused: frozenset[str]) -> None:
        settings, schema = self._settings, request.answer_schema
        if schema is None or (
            "tools" in draft.body and not settings.quirks.response_format_with_tools
        ):
            return
        formats = [
            f for f in settings.quirks.response_formats if f"response_format:{f}" not in refused
        ]
        if schema and "json_schema" in formats:
            named = {"name": "answer", "schema": schema}
            draft.body["response_format"] = {"type": "json_schema", "json_schema": named}
        elif "json_object" in formats and schema.get("type", "object") == "object":
            draft.body["response_format"] = {"type": "json_object"}


def without_placeholder(arguments: Json, spec: ToolSpec) -> Json:
    """A model may fill in the parameter that only the endpoint asked for."""
    if spec.parameters.get("properties"):
        return arguments
    return {name: value for name, value in arguments.items() if name != _PLACEHOLDER}


def as_sent(spec: ToolSpec, settings: LlmSettings) -> ToolSpec:
    """The tool as this endpoint's model sees it."""
    body = Speller(settings).spell(Request("", [], [spec]), frozenset()).body
    return ToolSpec(spec.name, spec.description, body["tools"][0]["function"]["parameters"])
