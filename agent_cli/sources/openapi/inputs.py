"""Turns an operation's parameters and body into the arguments of a tool."""

import re
from collections.abc import Collection
from typing import get_args

from agent_cli.sources.openapi.document import (
    ApiDocument,
    MediaType,
    OperationDetails,
    Parameter,
    RequestBody,
)
from agent_cli.sources.openapi.files import ApiDocumentError
from agent_cli.sources.openapi.operations import Operation
from agent_cli.sources.openapi.request import (
    BODY,
    CONTENT_TYPE,
    JSON_PATCH,
    PLACEHOLDER,
    BodyFormat,
    BodyKind,
    RequestTemplate,
)
from agent_cli.sources.openapi.schema import SchemaConverter, as_object, claim_name, plain_name
from agent_cli.sources.openapi.swagger import FORM, MULTIPART
from agent_cli.util.json_values import Json
from agent_cli.util.text import tool_name

_JSON_TYPE = re.compile(r"(application|text)/([\w.*-]+\+)?json\s*(;|$)|(application|\*)/\*")
_TEXT_TYPE = re.compile(r"text/|.*\b(xml|yaml|json|ndjson|jsonl|graphql|sql)\b")
_RESERVED_HEADERS = {
    # OpenAPI says to ignore these.
    *("accept", "authorization", "content-type"),
    # These would redirect or reshape the request.
    *("content-length", "host", "transfer-encoding", "x-http-method-override"),
}
_OPERATOR = re.compile(r"[<>]=?|[!~+]")
_OPERATOR_WORDS = {
    "<=": "lte",
    ">=": "gte",
    "<": "lt",
    ">": "gt",
    "!": "not",
    "~": "like",
    "+": "plus",
}
# How OpenAPI 3.2, GitHub and Azure mark a parameter that is several segments of a path.
_MULTI_SEGMENT_KEYS = ("allowReserved", "x-multi-segment", "x-ms-skip-url-encoding")
_JSON_PATCH_SCHEMA = {"type": "array", "items": {"type": "object", "required": ["op", "path"]}}


class OperationInputs:
    """A tool's arguments: their `schema`, and the `template` that makes a request of them."""

    def __init__(
        self,
        operation: Operation,
        details: OperationDetails,
        preset: Collection[tuple[str, str]],
        document: ApiDocument,
        converter: SchemaConverter,
    ) -> None:
        """`preset` has the location and lower-case name of each parameter that the user sets."""
        self._operation = operation
        self._document = document
        self._converter = converter
        self._properties: Json = {}
        self._required: list[str] = []
        self._referenced: list[str] = []
        self._slash_encodings: dict[str, str] = {}
        self._formats: list[BodyFormat] = []

        declared = self._read_parameters(details)
        settable = [parameter for parameter in declared if _is_settable(parameter, preset)]
        self._parameters = _name_arguments(settable, reserved={BODY} if details.body else set())
        for name, parameter in self._parameters.items():
            self._add_parameter(name, parameter)
        if details.body:
            self._add_body(document.read(RequestBody, details.body, "its requestBody"))
        self._definitions = converter.definitions(self._referenced)

    @property
    def schema(self) -> Json:
        schema = {"type": "object", "properties": self._properties, "additionalProperties": False}
        if self._required:
            schema["required"] = self._required
        if self._definitions:
            schema["$defs"] = self._definitions
        return schema

    @property
    def template(self) -> RequestTemplate:
        return RequestTemplate(
            method=self._operation.method,
            path=self._operation.path,
            parameters=self._parameters,
            slash_encodings=self._slash_encodings,
            formats=self._formats,
            definitions=self._definitions,
        )

    def _read_parameters(self, details: OperationDetails) -> list[Parameter]:
        """Lists the parameters. A later one overrides an earlier one, and any a bare `{name}`."""
        placeholders = [
            {"name": match["name"], "in": "path", "schema": {"type": "string"}}
            for match in PLACEHOLDER.finditer(self._operation.path)
        ]
        parameters = {}
        for node in [*placeholders, *details.parameters]:
            parameter = self._document.read(Parameter, node, "a parameter")
            if parameter.style in ("label", "matrix"):
                raise ApiDocumentError(f"The path style {parameter.style} is not supported.")
            if parameter.location == "path":
                parameter.name = parameter.name.strip("+")
            parameters[parameter.location, parameter.name] = parameter
        return list(parameters.values())

    def _add_parameter(self, name: str, parameter: Parameter) -> None:
        # The schema is under `content` if the value is sent as JSON.
        holder = next(iter(parameter.content.values()), parameter)
        schema = self._converter.convert(as_object(holder.json_schema), self._referenced)
        real_name = None
        if name != parameter.name:
            real_name = f"Sent as {parameter.name} in the {parameter.location}."
        self._properties[name] = _with_description(schema, parameter.description, real_name)
        if parameter.required or parameter.location == "path":
            self._required.append(name)
        if parameter.location == "path" and (encoding := self._slash_encoding(parameter)):
            self._slash_encodings[name] = encoding

    def _slash_encoding(self, parameter: Parameter) -> str | None:
        """How a slash in a path argument is sent. None unless the document allows one there."""
        keywords = dict(parameter.model_extra or {})
        for member in self._document.members(parameter.json_schema):
            keywords = member | keywords
        is_marked = any(keywords.get(key) is True for key in _MULTI_SEGMENT_KEYS)
        has_multi_segment_placeholder = any(
            match["name"] == parameter.name and (match["before"] or match["after"])
            for match in PLACEHOLDER.finditer(self._operation.path)
        )
        if is_marked or has_multi_segment_placeholder or keywords.get("format") == "path":
            return "/"
        # A class such as [^/] names the slash only to forbid it.
        pattern = re.sub(r"\[\^[^]]*]", "", str(keywords.get("pattern")))
        if re.search(r"/|^\^?\.[*+]\$?$", pattern):
            return "/"
        samples = str([keywords.get(key) for key in ("example", "examples", "default", "enum")])
        says_url_encoded = re.search("(?i)url.?encoded", parameter.description or "")
        if says_url_encoded or re.search("(?i)/|%2F", samples):
            return "%2F"
        return None

    def _add_body(self, body: RequestBody) -> None:
        self._formats = self._choose_formats(body)
        if not self._formats:
            return
        schemas: list[Json] = []
        for body_format in self._formats:
            if body_format.schema not in schemas:
                schemas.append(body_format.schema)
        schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
        self._properties[BODY] = _with_description(schema, self._body_hint(), body.description)
        if body.required:
            self._required.append(BODY)
        # The kinds of merge patch take the same object and do different things with it.
        merges = [each.media_type for each in self._formats if "merge-patch" in each.media_type]
        if len(merges) > 1:
            description = f"The kind of patch, if {BODY} is an object. By default {merges[0]}."
            self._properties.setdefault(
                CONTENT_TYPE, {"enum": merges, "type": "string", "description": description}
            )

    def _choose_formats(self, body: RequestBody) -> list[BodyFormat]:
        """The body formats to offer, the preferred one first."""
        mutates = not self._operation.has_safe_method
        usable = []
        for media_type, media in body.content.items():
            body_format = self._body_format(media_type, media)
            # No file is uploaded without approval, which GET and HEAD do not ask for.
            if body_format and (mutates or not body_format.uploads_files):
                usable.append(body_format)
        if not usable:
            if body.content and mutates:
                media_type = next(iter(body.content))
                raise ApiDocumentError(f"Its body is {media_type}, which is not supported.")
            return []
        best, *others = sorted(usable, key=_preference)
        if not mutates and not body.required and best.schema.get("properties") == {}:
            return []
        return [best, *(each for each in others if each.kind == "json" or each.file_fields)]

    def _body_hint(self) -> str | None:
        file_fields = dict.fromkeys(name for each in self._formats for name in each.file_fields)
        if file_fields:
            return f"To upload a local file, give its path in {' or '.join(file_fields)}."
        best = self._formats[0]
        if best.kind == "file":
            return "The path of a local file to upload."
        return f"Sent as {best.media_type}." if best.kind == "text" else None

    def _body_format(self, media_type: str, media: MediaType) -> BodyFormat | None:
        """How to send a body of this media type. None if it is unsupported, as an XML object is."""
        schema = as_object(media.json_schema)
        lowered = media_type.lower()
        types = {str(each["type"]) for each in self._document.members(schema) if "type" in each}
        file_fields: tuple[str, ...] = ()
        kind: BodyKind
        if lowered.startswith(FORM):
            kind = "form"
        elif lowered.startswith(MULTIPART):
            kind = "multipart"
            file_fields = self._file_fields(schema)
        elif _JSON_TYPE.match(lowered) and not ("*" in lowered and self._is_file(schema)):
            kind = "json"
            if "*" in lowered:
                media_type = "application/json"
            # Kubernetes gives every kind of patch the schema of an empty object.
            is_untyped_patch = lowered == JSON_PATCH and "array" not in types
            if is_untyped_patch and not any(self._document.properties(schema)):
                schema = _JSON_PATCH_SCHEMA
        elif lowered.startswith("multipart/") or not types <= {"string", "file"}:
            return None
        elif _TEXT_TYPE.match(lowered) and not self._is_file(schema):
            kind = "text"
            schema = schema | {"type": "string"}
            media_type = media_type.replace("*", "plain")
        else:
            kind = "file"
            schema = {"type": "string"}
        converted = self._converter.convert(schema, self._referenced)
        return BodyFormat(kind, media_type, converted, media.encoding, file_fields)

    def _file_fields(self, schema: Json) -> tuple[str, ...]:
        fields = self._document.properties(schema, "anyOf", "oneOf")
        # Stripe's and others' documents call the field `file`, but describe it as text.
        names = [name for name, field in fields if name == "file" or self._is_file(field)]
        return tuple(dict.fromkeys(names))

    def _is_file(self, schema: object) -> bool:
        members = self._document.members(schema, "anyOf", "oneOf", "items")
        return any(map(_is_binary, members))


def _is_binary(schema: Json) -> bool:
    if schema.get("format") == "binary" or schema.get("type") == "file":
        return True
    media_type = str(schema.get("contentMediaType", "text/plain"))
    return "contentEncoding" not in schema and not _TEXT_TYPE.match(media_type)


def _preference(body_format: BodyFormat) -> tuple[int, bool]:
    """A sort key: by the order of `BodyKind`, and then plain JSON before its variants."""
    return get_args(BodyKind).index(body_format.kind), body_format.media_type != "application/json"


def _is_settable(parameter: Parameter, preset: Collection[tuple[str, str]]) -> bool:
    """Whether the model may give this parameter a value."""
    name = parameter.name.lower()
    if parameter.location == "cookie" or (parameter.location, name) in preset:
        return False
    return not (parameter.location == "header" and name in _RESERVED_HEADERS)


def _name_arguments(parameters: list[Parameter], reserved: set[str]) -> dict[str, Parameter]:
    """Gives each parameter a unique argument name that every endpoint accepts."""
    declared = {parameter.name for parameter in parameters}
    taken = set(reserved)
    arguments = {}
    for parameter in parameters:
        # `Sent<` and `Sent>` must not become `Sent` and `Sent_2`.
        in_words = _OPERATOR.sub(lambda match: f" {_OPERATOR_WORDS[match[0]]} ", parameter.name)
        # A changed name never takes that of another parameter.
        unavailable = taken | (declared - {parameter.name})
        name = claim_name(plain_name(in_words) or parameter.location, unavailable)
        taken.add(name)
        arguments[tool_name(name)] = parameter
    return arguments


def _with_description(schema: Json, *sentences: str | None) -> Json:
    """The schema with these sentences before its own description, none of them twice."""
    texts = [str(text) for text in (*sentences, schema.get("description")) if text]
    if not texts:
        return schema
    return schema | {"description": " ".join(dict.fromkeys(texts))}
