import asyncio
import subprocess
from collections.abc import Iterator

import pytest

from agent_cli.tooling.sources.mcp import open_source
from tests.tooling.sources.mcp.helpers import HERE, entry, published, results, run

EVERYTHING = "node/node_modules/.bin/mcp-server-everything"


@pytest.fixture
def over_http() -> Iterator[tuple[str, subprocess.Popen[str]]]:
    command = ["node", "-r", str(HERE / "on_loopback.cjs"), published(EVERYTHING), "streamableHttp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            port = next(line.split()[1] for line in server.stdout if line.startswith("port "))
            yield f"http://127.0.0.1:{port}/mcp", server
        finally:
            server.kill()


def test_time_server() -> None:
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    converted, refused, invalid = results(
        published("python/bin/mcp-server-time"),
        ("convert_time", noon),
        ("get_current_time", {"timezone": "Moon/Base"}),
        ("get_current_time", {}),
    )
    assert "T21:00:00" in converted["target"]["datetime"]
    assert "Moon/Base" in refused["error"]
    assert invalid["error"].startswith("Invalid arguments")


def test_everything_server_over_stdio() -> None:
    total, image, weather, links = results(
        {"command": published(EVERYTHING)},
        ("get-sum", {"a": 2, "b": 40}),
        ("get-tiny-image", {}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-resource-links", {"count": 1}),
    )
    assert "42" in total
    assert image[1].keys() == {"type", "mime_type", "note"}
    assert "temperature" in weather
    assert "uri" in links[1]


def test_everything_server_over_http_until_it_dies(
    over_http: tuple[str, subprocess.Popen[str]],
) -> None:
    url, server = over_http

    async def session() -> None:
        async with open_source(entry(url)) as source:
            tools = source.tools
            assert await run(tools, "echo", {"message": "hi"}) == "Echo: hi"
            server.kill()
            server.wait()
            failure = await run(tools, "echo", {"message": "hi"})
            assert "mcp.demo cannot be reached" in failure["error"]

    asyncio.run(session())
