import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import pytest

from agent_cli.messages import Json
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.mcp import open_source
from agent_cli.tooling.tool import AnyTool
from tests.support.running import run_tool

HERE = Path(__file__).parent
ROOT = HERE.parents[3]


def fake(*faults: str, **settings: object) -> Json:
    return {"command": sys.executable, "args": [str(HERE / "fake_server.py"), *faults], **settings}


def published(path: str) -> str:
    if not (program := ROOT / ".venv/test-servers" / path).exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Run scripts/install-test-servers first.")
    return str(program)


def entry(value: object) -> SourceConfig:
    return SourceConfig("mcp", "demo", value, Path(os.environ["AGENT_CLI_HOME"]))


async def run(tools: list[AnyTool], name: str, arguments: Json, timeout: float = 20) -> Any:
    return json.loads((await run_tool(tools, name, arguments, timeout=timeout)).content)


def results(value: object, *calls: tuple[str, Json]) -> list[Any]:
    async def session() -> list[Any]:
        async with open_source(entry(value)) as source:
            tools = source.tools
            return [await run(tools, name, arguments) for name, arguments in calls]

    return asyncio.run(session())


def listed(value: object) -> dict[str, AnyTool]:
    async def session() -> dict[str, AnyTool]:
        async with open_source(entry(value)) as source:
            tools = source.tools
            return {tool.name: tool for tool in tools}

    return asyncio.run(session())
