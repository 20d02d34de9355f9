import asyncio
import json
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
import uvicorn

from agent_cli.sources.mcp import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.json_values import Json
from tests.support.running import run_tool

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def fake(*faults: str, **settings: object) -> Json:
    return {"command": sys.executable, "args": [str(HERE / "fake_server.py"), *faults], **settings}


def published(path: str) -> str:
    if not (program := ROOT / ".venv/test-servers" / path).exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Run scripts/install-test-servers first.")
    return str(program)


def entry(value: object) -> SourceConfig:
    return SourceConfig(
        "mcp", "demo", value, Path(os.environ["AGENT_CLI_HOME"]), Environment.of_process()
    )


def script(answers: Json) -> None:
    """What the fake server answers from now on. A value is a result, unless it has "error"."""
    replies = {
        key: value if "error" in value else {"result": value} for key, value in answers.items()
    }
    Path(os.environ["AGENT_CLI_HOME"], "script").write_text(json.dumps(replies))


async def run(tools: list[AnyTool], name: str, arguments: Json, **options: Any) -> Any:
    return (await run_tool(tools, name, arguments, **options)).value


def within(value: object, work: Callable[[Source], Awaitable[Any]], fresh: bool = False) -> Any:
    async def session() -> Any:
        async with open_source(replace(entry(value), fresh=fresh)) as source:
            return await work(source)

    return asyncio.run(session())


def results(value: object, *calls: tuple[str, Json], **options: Any) -> list[Any]:
    async def work(source: Source) -> list[Any]:
        return [await run(source.tools, name, arguments, **options) for name, arguments in calls]

    return within(value, work)


def opened(value: object, fresh: bool = False) -> Source:
    return within(value, lambda source: asyncio.sleep(0, source), fresh)


def listed(value: object, fresh: bool = False) -> dict[str, AnyTool]:
    return {tool.name: tool for tool in opened(value, fresh).tools}


async def offers(source: Source, name: str) -> None:
    async with asyncio.timeout(30):
        while name not in [tool.name for tool in source.tools]:
            await asyncio.sleep(0.02)


@contextmanager
def serving(make_app: Callable[[str], Any]) -> Iterator[str]:
    """Runs the web app that is made for an address on loopback, and gives that address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(make_app(address), log_config=None, timeout_graceful_shutdown=1)
        web = uvicorn.Server(config)
        thread = threading.Thread(target=web.run, args=[[listener]])
        thread.start()
        try:
            yield address
        finally:
            web.should_exit = True
            thread.join()
