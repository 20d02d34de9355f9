"""An answer that must be JSON: how to ask for it, and how to check it."""

import json
import re
from typing import Any

from agent_cli import schemas
from agent_cli.messages import Json, parse_json

_FENCED = re.compile(r"^```[^\n]*\n(.*?)\n?```", re.DOTALL | re.MULTILINE)


class AnswerFormat:
    def __init__(self, schema: Json) -> None:
        """An empty schema asks for any JSON. Raises ValueError for an invalid one."""
        self.schema = schema
        self._problems = schemas.checker(schema)

    @property
    def instruction(self) -> str:
        if not self.schema:
            return "Give your final answer as a JSON object and nothing else."
        schema = json.dumps(self.schema, ensure_ascii=False)
        return (
            f"Give your final answer as JSON and nothing else. It must fit this schema:\n{schema}"
        )

    def read(self, answer: str) -> tuple[Any, list[str]]:
        """The answer's value, and how it misses the schema."""
        blocks = _FENCED.findall(answer)
        try:
            value = parse_json(blocks[0] if len(blocks) == 1 else answer)
        except ValueError as error:
            return None, [f"it is not JSON ({error})"]
        return value, self._problems(value)

    @staticmethod
    def correction(problems: list[str]) -> str:
        listed = "".join(f"- {problem}\n" for problem in problems)
        return f"That answer was refused:\n{listed}Send the corrected JSON and nothing else."
