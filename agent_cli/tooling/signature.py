"""From a function's signature and docstring to a JSON Schema, and from JSON to its arguments."""

import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, get_type_hints

import docstring_parser
from docstring_parser.common import Docstring, ParseError
from docstring_parser.google import GoogleParser
from pydantic import ConfigDict, Field, ValidationError, create_model

from agent_cli.errors import InvalidCallError
from agent_cli.util.json_schema import map_subschemas
from agent_cli.util.json_values import Json

# The markers of the reST, Epydoc and NumPy styles.
_OTHER_STYLE = re.compile(r"^\s*(:|@|---|\.\.)", re.MULTILINE)
_GOOGLE_STYLE = GoogleParser()


def summary(docstring: str) -> str:
    """The docstring without its sections on arguments and results."""
    return (_parse_docstring(docstring).description or "").strip()


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        docstring = _parse_docstring(inspect.getdoc(function) or "")
        described = {p.arg_name: {"description": p.description} for p in docstring.params}
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid")
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError(f"a tool is called by keyword, and '{name}' is positional-only")
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                default = ... if parameter.default is parameter.empty else parameter.default
                # The alias frees names that pydantic keeps for itself, such as `schema`.
                options: Json = {"alias": name, **described.get(name, {})}
                fields[f"p_{name}"] = (Annotated[hints.get(name, Any), Field(**options)], default)
        self._model = create_model(function.__name__, __config__=config, **fields)
        self.schema = _without_noise(self._model.model_json_schema())
        # Some endpoints refuse this keyword, and `convert` enforces it anyway.
        self.schema.pop("additionalProperties", None)

    def convert(self, arguments: Json) -> Json:
        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise InvalidCallError(f"Invalid arguments: {'; '.join(problems)}") from None
        named = {name.removeprefix("p_"): value for name, value in vars(values).items()}
        return named | (values.model_extra or {})


@cache
def _parse_docstring(text: str) -> Docstring:
    # Trying every style takes several times as long.
    if not _OTHER_STYLE.search(text):
        with suppress(ParseError):
            return _GOOGLE_STYLE.parse(text)
    return docstring_parser.parse(text)


def _without_noise(schema: Json) -> Json:
    """Drop infinite values, and pydantic's titles, which only repeat the names."""
    kept = {k: v for k, v in schema.items() if k != "title" and not _is_infinite(v)}
    return map_subschemas(kept, _without_noise)


def _is_infinite(value: object) -> bool:
    """A default or bound such as `math.inf`, which JSON cannot hold."""
    return isinstance(value, float) and not math.isfinite(value)
