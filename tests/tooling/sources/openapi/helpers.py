import asyncio
import json
from pathlib import Path
from typing import Any

from agent_cli.messages import Call, Json
from agent_cli.tooling.runner import Question, Runner
from agent_cli.tooling.sources import Entry
from agent_cli.tooling.sources.openapi import open_tools
from agent_cli.tooling.tool import AnyTool


def saved(paths: Json, **top: object) -> str:
    Path("api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths, **top}))
    return "api.json"


def listed(value: object) -> dict[str, AnyTool]:
    async def session() -> dict[str, AnyTool]:
        async with open_tools(Entry("openapi", "pets", value, Path.cwd())) as tools:
            return {tool.name: tool for tool in tools}

    return asyncio.run(session())


def result(value: object, name: str, arguments: Json, asked: list[Question] | None = None) -> Any:
    async def agree(question: Question) -> None:
        if asked is not None:
            asked.append(question)

    async def session() -> str:
        async with open_tools(Entry("openapi", "pets", value, Path.cwd())) as tools:
            call = Call("1", name, json.dumps(arguments))
            by_name = {tool.name: tool for tool in tools}
            return (await Runner(agree, 20, 90_000).run(call, by_name)).content

    return json.loads(asyncio.run(session()))
