import asyncio
import json
from pathlib import Path

from agent_cli.sources.openapi import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json
from tests.support.running import run_tool


def saved(paths: Json, **top: object) -> str:
    Path("api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths, **top}))
    return "api.json"


def listed(value):
    return {tool.name: tool for tool in opened(value).tools}


def opened(value):
    async def session():
        async with open_source(
            SourceConfig("openapi", "pets", value, Path.cwd(), Environment.of_process())
        ) as source:
            return source

    return asyncio.run(session())


def result(value, name, arguments, asked=None, **more):
    async def session():
        async with open_source(
            SourceConfig("openapi", "pets", value, Path.cwd(), Environment.of_process())
        ) as source:
            return (await run_tool(source.tools, name, arguments, asked=asked, **more)).value

    return asyncio.run(session())


def taking(content, method="post", **top):
    """A document with one operation, `send`, whose body has these media types."""
    body = {"content": content}
    return saved({"/echo/": {method: {"operationId": "send", "requestBody": body}}}, **top)
