import gzip
import socket
import threading
from collections.abc import Iterator
from typing import Any

import pytest
import uvicorn
from fastapi import Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from mcp.server.mcpserver import MCPServer
from starlette.middleware.base import BaseHTTPMiddleware

from agent_cli import secrets
from agent_cli.errors import AgentError
from tests.tooling.sources.mcp.helpers import listed, results

KEY = "sk-0123456789abcdef"
JSON = "application/json"


async def gate(request: Request, forward: Any) -> Any:
    match request.url.path:
        case "/endless":
            return StreamingResponse(iter([b" " * 1_000_000] * 40), media_type=JSON)
        case "/packed":
            return Response(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"})
        case "/page":
            return Response("<p>Hello", media_type="text/html")
        case "/away":
            return RedirectResponse(f"http://localhost:{request.url.port}/mcp")
    if request.headers.get("Authorization") != f"Bearer {KEY}":
        return Response(status_code=401)
    if "new-only" in request.query_params and "MCP-Protocol-Version" not in request.headers:
        return Response(status_code=400)
    return await forward(request)


@pytest.fixture(scope="module")
def address() -> Iterator[str]:
    server = MCPServer("demo", log_level="CRITICAL")

    @server.tool()
    def repeat(text: str) -> dict[str, str]:
        return {"text": text}

    app = BaseHTTPMiddleware(server.streamable_http_app(), gate)
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        web.should_exit = True
        thread.join()


@pytest.mark.parametrize("path", ["/mcp", "/mcp?new-only"])
def test_either_handshake_with_a_key(
    address: str, path: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("DEMO", KEY)
    value = {"url": address + path, "headers": {"Authorization": "Bearer ${DEMO}"}}
    assert results(value, ("repeat", {"text": KEY})) == [{"text": secrets.MASK}]


@pytest.mark.parametrize(
    ("path", "key", "message"),
    [
        ("/mcp", "wrong", "HTTP 401.*'headers'"),
        ("/other", KEY, "HTTP 404.*'url'"),
        ("/endless", KEY, "more than 16 MB"),
        ("/packed", KEY, "compressed"),
        ("/page", KEY, "text/html"),
        ("/away", KEY, "not followed"),
        ("/mcp", "two\nlines", "plain ASCII"),
    ],
)
def test_failed_start(address: str, path: str, key: str, message: str) -> None:
    with pytest.raises(AgentError, match=message):
        listed({"url": address + path, "headers": {"Authorization": f"Bearer {key}"}})


def test_no_answer() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/hidden"
        with pytest.raises(AgentError, match=r"within 0\.1 s") as raised:
            listed({"url": url, "start_timeout": 0.1})
    assert "hidden" not in str(raised.value)
