import asyncio
import json
from pathlib import Path
from typing import Any

from agent_cli.messages import Json
from agent_cli.tooling.permissions import Question
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.openapi import open_source
from agent_cli.tooling.tool import AnyTool
from tests.support.running import run_tool


def saved(paths: Json, **top: object) -> str:
    Path("api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths, **top}))
    return "api.json"


def listed(value: object) -> dict[str, AnyTool]:
    async def session() -> dict[str, AnyTool]:
        async with open_source(SourceConfig("openapi", "pets", value, Path.cwd())) as source:
            tools = source.tools
            return {tool.name: tool for tool in tools}

    return asyncio.run(session())


def result(value: object, name: str, arguments: Json, asked: list[Question] | None = None) -> Any:
    async def session() -> str:
        async with open_source(SourceConfig("openapi", "pets", value, Path.cwd())) as source:
            tools = source.tools
            return (await run_tool(tools, name, arguments, asked=asked)).content

    return json.loads(asyncio.run(session()))
