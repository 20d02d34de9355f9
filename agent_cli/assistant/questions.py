"""The tool with which the model asks the user a question in the middle of a turn."""

import math
from collections.abc import Awaitable, Callable, Sequence

from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.tooling.toolset import ASK_USER

_PARAMETERS = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "minLength": 1},
        "choices": {"type": "array", "items": {"type": "string"}, "maxItems": 9},
    },
    "required": ["question"],
}


def question_tool(ask: Callable[[str, Sequence[str]], Awaitable[str]]) -> AnyTool:
    async def ask_user(question: str, choices: Sequence[str] = (), **_: object) -> dict[str, str]:
        answer = await ask(question, choices)
        return {"answer": answer.strip() or "(The user gave no answer.)"}

    return Tool(
        name=ASK_USER,
        description="Ask the user to decide something that you cannot find out. Offer choices.",
        parameters=_PARAMETERS,
        function=ask_user,
        timeout=math.inf,
        mutates=False,
        asks_user=True,
        keep_result=True,
        source="built in",
    )
