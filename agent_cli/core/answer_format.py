"""Forms that an answer must have: how to ask for each, and how to check it."""

import json
from typing import Any, Protocol

from agent_cli import schemas
from agent_cli.messages import Json, parse_json


class AnswerFormat(Protocol):
    schema: Json | None
    instruction: str

    def read(self, answer: str) -> tuple[Any, list[str]]:
        """The answer's value, and how it misses the form."""


class JsonAnswer:
    def __init__(self, schema: Json) -> None:
        """An empty schema asks for any JSON. Raises ValueError for an invalid one."""
        self.schema: Json | None = schema
        self._problems = schemas.checker(schema)
        self.instruction = "Give your final answer as JSON and nothing else."
        if schema:
            self.instruction += " It must fit this JSON Schema:\n"
            self.instruction += json.dumps(schema, ensure_ascii=False)

    def read(self, answer: str) -> tuple[Any, list[str]]:
        blocks = [] if answer.lstrip().startswith(("{", "[")) else code_blocks(answer)
        try:
            value = parse_json(blocks[0] if len(blocks) == 1 else answer)
        except ValueError as error:
            return None, [f"it is not JSON ({error})"]
        return value, self._problems(value)


class CodeAnswer:
    schema: Json | None = None
    instruction = "Put the code in one fenced code block."

    def read(self, answer: str) -> tuple[Any, list[str]]:
        blocks = code_blocks(answer)
        return (blocks[0], []) if blocks else (None, ["it has no fenced code block"])


def correction(problems: list[str]) -> str:
    listed = "".join(f"- {problem}\n" for problem in problems)
    return f"That answer was refused:\n{listed}Send the corrected answer and nothing else."


def code_blocks(markdown: str) -> list[str]:
    from markdown_it import MarkdownIt

    tokens = MarkdownIt(options_update={"html": False}).parse(markdown)
    return [token.content.removesuffix("\n") for token in tokens if token.type == "fence"]
