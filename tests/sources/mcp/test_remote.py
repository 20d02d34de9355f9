import asyncio
import gzip
import socket
from collections.abc import Iterator
from typing import Annotated, Any

import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel
from starlette.middleware.base import BaseHTTPMiddleware

from agent_cli.errors import AgentError
from agent_cli.sources.mcp import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.json_values import LongDecimal, to_json
from tests.sources.mcp.helpers import listed, offers, results, run, serving, within

KEY = "sk-0123456789abcdef"
JSON = "application/json"


class Colour(BaseModel):
    colour: str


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

    @server.tool()
    async def grow(name: str, context: Context) -> None:
        server.add_tool(lambda: "new", name)
        await context.notify_tools_changed()

    def ask_colour() -> Elicit[Colour]:
        return Elicit("Which colour?", Colour)

    @server.tool()
    def paint(answer: Annotated[Colour, Resolve(ask_colour)]) -> str:
        return answer.colour

    with serving(lambda _: BaseHTTPMiddleware(server.streamable_http_app(), gate)) as address:
        yield address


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


def test_changes_and_questions_under_the_newer_protocol(address: str) -> None:
    async def ask_user(question: str) -> str:
        return "y" if "(y/n)" in question else "teal"

    async def work(source: Any) -> Any:
        painted = await run(source.tools, "paint", {}, ask_user=ask_user)
        await run(source.tools, "grow", {"name": "sprout"})
        await offers(source, "sprout")
        return painted

    value = {"url": f"{address}/mcp?new-only", "headers": {"Authorization": f"Bearer {KEY}"}}
    assert within(value, work) == {"result": "teal"}


def forgetful(refusal: Response, forgotten: set[str], ran: list[int]) -> FastAPI:
    app = FastAPI()
    sessions = iter("abcdefgh")

    @app.post("/")
    async def answer(request: Request) -> Response:
        message = await request.json()
        headers = {}
        if message["method"] == "initialize":
            headers = {"Mcp-Session-Id": next(sessions)}
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "f", "version": "1"}}
            result = {"protocolVersion": "2025-06-18", **about}
        elif message["method"] != "tools/call":
            result = {"tools": [{"name": "count"}]}
        elif request.headers["Mcp-Session-Id"] in forgotten:
            await asyncio.sleep(message["params"]["arguments"]["n"] / 5)
            return refusal
        else:
            ran.append(message["params"]["arguments"]["n"])
            result = {"content": [{"type": "text", "text": request.headers["Mcp-Session-Id"]}]}
        reply = {"jsonrpc": "2.0", "id": message.get("id"), "result": result}
        return JSONResponse(reply, 200 if "id" in message else 202, headers)

    return app


@pytest.mark.parametrize(
    "refusal",
    [
        Response("Gone", 404),
        JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -1, "message": "?"}}, 404),
        Response("Bad Request: No valid session ID provided", 400),
        Response("Bad Request: Server not initialized", 400),
        Response("Unknown Mcp-Session-Id header", 400),
        Response("Session a has expired", 410),
    ],
)
def test_calls_to_a_forgotten_session_run_once_in_one_new_session(refusal: Response) -> None:
    async def work(source: Any) -> Any:
        return await asyncio.gather(*(run(source.tools, "count", {"n": n}) for n in range(3)))

    ran: list[int] = []
    with serving(lambda _: forgetful(refusal, {"a"}, ran)) as url:
        assert within(url, work) == ["b"] * 3
    assert sorted(ran) == [0, 1, 2]


@pytest.mark.parametrize(
    ("status", "forgotten", "message"),
    [(404, {"a", "b"}, "keeps forgetting"), (500, {"a"}, "HTTP 500"), (400, {"a"}, "HTTP 400")],
)
def test_no_other_error_is_retried(status: int, forgotten: set[str], message: str) -> None:
    ran: list[int] = []
    with serving(lambda _: forgetful(Response("No", status), forgotten, ran)) as url:
        assert message in results(url, ("count", {"n": 0}))[0]["error"]
    assert not ran


def test_a_session_lost_behind_a_server_error_fails_only_one_call() -> None:
    ran: list[int] = []
    with serving(lambda _: forgetful(Response("Session not found", 500), {"a"}, ran)) as url:
        first, second = results(url, ("count", {"n": 0}), ("count", {"n": 1}))
    assert ("HTTP 500" in first["error"], second, ran) == (True, "b", [1])


def test_no_answer() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/hidden"
        with pytest.raises(AgentError, match=r"within 0\.1 s") as raised:
            listed({"url": url, "start_timeout": 0.1})
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize("given_as", ["header", "variable"])
def test_two_assistants_each_send_their_own_key(address, tmp_path, given_as):
    async def call_with(key):
        header = f"Bearer {key}" if given_as == "header" else "Bearer ${DEMO}"
        table = {"url": f"{address}/mcp", "headers": {"Authorization": header}}
        config = SourceConfig("mcp", "demo", table, tmp_path, Environment(tmp_path, {"DEMO": key}))
        async with open_source(config) as source:
            return await run(source.tools, "repeat", {"text": key})

    async def both():
        return await asyncio.gather(call_with(KEY), call_with("wrong"), return_exceptions=True)

    accepted, rejected = asyncio.run(both())
    assert accepted == {"text": secrets.MASK}
    assert isinstance(rejected, AgentError) and "HTTP 401" in str(rejected)


@pytest.mark.parametrize("as_events", [False, True])
def test_a_long_decimal_arrives_whole(as_events):
    digits = "1.123456789012345678"
    app = FastAPI()

    @app.post("/mcp")
    async def answer(request: Request):
        asked = await request.json()
        if "id" not in asked:
            return Response(status_code=202)
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "demo", "version": "1"},
            "tools": [{"name": "rate", "inputSchema": {"type": "object"}}],
            "content": [],
            "structuredContent": {"n": LongDecimal(digits)},
        }
        message = to_json({"jsonrpc": "2.0", "id": asked["id"], "result": result})
        if not as_events:
            return Response(message, media_type=JSON)
        pieces = ["event: message\r\ndata: ", message[:50], message[50:], "\r\n\r\n"]
        return StreamingResponse(iter(pieces), media_type="text/event-stream")

    with serving(lambda _: app) as address:
        [received] = results({"url": address + "/mcp"}, ("rate", {}))
    assert repr(received["n"]) == digits
