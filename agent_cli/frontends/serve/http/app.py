"""The routes of the HTTP API, and the checks that a request must pass to reach them."""

import asyncio
import hmac
import time
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from agent_cli.frontends.serve.http import errors
from agent_cli.frontends.serve.http.changes import ChangeLog, Fingerprint
from agent_cli.frontends.serve.http.completion import Answer, Stream
from agent_cli.frontends.serve.http.errors import HttpError
from agent_cli.frontends.serve.http.request import (
    ChatRequest,
    check_model,
    parse_decision,
    parse_request,
    read_body,
)
from agent_cli.frontends.serve.pool import DEFAULT, AgentPool, Outcome
from agent_cli.frontends.serve.process import Log, cancel_once, sendable
from agent_cli.storage import approvals
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.text import one_line, pluralize

_KEEP_ALIVE_SECONDS = 15
# A larger body may hold pictures, and scaling them would hold up the other clients.
_MAX_BYTES_PARSED_IN_PLACE = 100_000
_HUNG_UP = 499  # As nginx logs it.


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    host: str
    port: int
    key: str = field(repr=False)
    approve_key: str = field(repr=False)
    """Empty if no approval can be decided over HTTP."""
    max_turns: int


class _Exchange:
    """One request and its response, with what the log will say of them."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request = Request(scope, receive)
        self.path: str = scope["path"].rstrip("/")
        self.status = _HUNG_UP
        self.facts: Json = {}
        self._send = send

    async def send(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        await self._send(message)

    async def respond(self, body: Json | HttpError) -> None:
        status, headers = 200, {}
        if isinstance(body, HttpError):
            self.facts["error"] = body.code
            status, headers, body = body.status, body.headers, body.body
        response = Response(sendable(to_json(body)), status, headers, "application/json")
        await response(self.request.scope, self.request.receive, self.send)

    def expect(self, method: str) -> None:
        if self.request.method != method:
            raise HttpError(405, "method_not_allowed", f"Use {method} for this path.")

    def check_key(self, expected: str, name: str) -> None:
        scheme, _, key = self.request.headers.get("authorization", "").partition(" ")
        given = key.strip().encode("latin-1")
        is_right = hmac.compare_digest(given, expected.encode(errors="surrogateescape"))
        if not (expected and is_right and scheme.lower() == "bearer"):
            message = f"Send the key that the server has in {name}, as 'Authorization: Bearer KEY'."
            raise HttpError(401, "invalid_api_key", f"The key is missing or wrong. {message}")


class App:
    """The ASGI application. Starlette's router and body limit would answer in plain text."""

    def __init__(
        self, pool: AgentPool, changes: ChangeLog, log: Log, settings: HttpSettings, default: str
    ) -> None:
        """`default` names the agent that also answers to `DEFAULT`, if any does."""
        self._pool = pool
        self._changes = changes
        self._log = log
        self._settings = settings
        self._agents = ({DEFAULT: default} if default else {}) | {n: n for n in pool.agents}
        """The agent behind each model's name."""
        self._started = int(time.time())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send)
        if exchange.path == "/health":  # A load balancer has no key, and would fill the log.
            await exchange.respond({"status": "ok"})
            return
        started = time.monotonic()
        try:
            await self._route(exchange)
        except ClientDisconnect:
            pass
        except Exception as error:
            await exchange.respond(self._logged(errors.from_exception(error)))
        finally:
            path = one_line(scope["raw_path"].decode("latin-1").partition("?")[0], 80)
            self._log.request(
                f"{scope['method']} {path} {exchange.status}", started, exchange.facts
            )

    async def _route(self, exchange: _Exchange) -> None:
        # This server has no pages, so any page that a browser names comes from another origin.
        if "origin" in exchange.request.headers:
            message = "Requests from web pages are refused. Call this API from a program."
            raise HttpError(403, "origin_not_allowed", message)
        parts = exchange.path.split("/", 3)[1:]
        if parts[:2] == ["v1", "approvals"]:
            exchange.check_key(self._settings.approve_key, "AGENT_CLI_APPROVE_KEY")
        else:
            exchange.check_key(self._settings.key, "AGENT_CLI_SERVE_KEY")
        match parts:
            case ["v1", "chat", "completions"]:
                exchange.expect("POST")
                await self._complete(exchange)
            case ["v1", "models"]:
                exchange.expect("GET")
                await exchange.respond(_list([self._model(name) for name in self._agents]))
            case ["v1", "models", name]:
                exchange.expect("GET")
                await exchange.respond(self._model(name))
            case ["v1", "approvals"]:
                exchange.expect("GET")
                waiting = await in_thread(approvals.waiting)
                await exchange.respond(_list([call.as_json() for call in waiting]))
            case ["v1", "approvals", call_id]:
                exchange.expect("POST")
                await self._decide(exchange, call_id)
            case _:
                message = f"There is nothing at {one_line(exchange.path, 80) or '/'}."
                advice = "Use the Chat Completions API, at /v1/chat/completions."
                raise HttpError(404, "not_found", f"{message} {advice}")

    def _model(self, name: str) -> Json:
        check_model(name, self._agents)
        model = {"id": name, "object": "model", "created": self._started, "owned_by": "agent"}
        if agent := self._pool.agents[self._agents[name]]:
            model["description"] = agent.description
        return model

    async def _complete(self, exchange: _Exchange) -> None:
        body = await read_body(exchange.request)
        if len(body) > _MAX_BYTES_PARSED_IN_PLACE:
            chat = await in_thread(lambda: parse_request(body, self._agents))
        else:
            chat = parse_request(body, self._agents)
        exchange.facts |= {"agent": chat.turn.agent, "user": chat.turn.user}
        stream = None
        if chat.stream:
            holds_text = self._pool.has_answer_format(chat.turn)
            stream = Stream(chat, self._log, exchange.send, holds_text=holds_text)
        fingerprint = self._changes.fingerprint(exchange.request.headers, body)
        answer = await self._changes.earlier_answer(fingerprint)
        if answer:
            exchange.facts["repeat"] = True
        else:
            answer = await self._run_turn(exchange, chat, fingerprint, stream)
        if isinstance(answer, Answer):
            await (
                stream.finish(answer) if stream else exchange.respond(answer.completion(chat.model))
            )
        elif stream and stream.has_started:
            exchange.facts["error"] = answer.code
            await stream.fail(answer)
        else:
            await exchange.respond(answer)

    async def _run_turn(
        self,
        exchange: _Exchange,
        chat: ChatRequest,
        fingerprint: Fingerprint,
        stream: Stream | None,
    ) -> Answer | HttpError:
        """Raises ClientDisconnect if the client hangs up, which stops the turn."""
        self._check_room()
        with self._changes.attempt(fingerprint) as attempt:
            turn = self._pool.start(chat.turn, stream or self._log, [attempt])
            has_hung_up = await _run_while_connected(turn, exchange.request.receive, stream)
            answer = self._answer_of(turn, exchange)
            if isinstance(answer, HttpError) and attempt.has_changed:
                answer = answer.made_final()
            self._changes.keep(attempt, answer)
        if has_hung_up:
            raise ClientDisconnect
        return answer

    async def _decide(self, exchange: _Exchange, call_id: str) -> None:
        decision, by = parse_decision(await read_body(exchange.request))
        call = await in_thread(lambda: approvals.find(call_id))
        exchange.facts |= {"agent": call.agent, "approved": decision is True}
        self._check_room()
        turn = self._pool.start_deciding(call_id, decision, by)
        await asyncio.wait([turn])  # An approved call is not cut off because the client has left.
        answer = self._answer_of(turn, exchange)
        if isinstance(answer, Answer):
            await exchange.respond(answer.completion(call.agent or DEFAULT))
        else:
            await exchange.respond(answer.made_final())

    def _check_room(self) -> None:
        if len(self._pool.turns) >= self._settings.max_turns:
            limit = pluralize(self._settings.max_turns, "turn")
            message = f"The server is at its limit of {limit} at once. Try again in a moment."
            raise HttpError(429, "too_many_turns", message)

    def _answer_of(self, turn: asyncio.Task[Outcome], exchange: _Exchange) -> Answer | HttpError:
        if turn.cancelled():
            return HttpError(503, "interrupted", "The turn was stopped before it ended.")
        try:
            outcome = turn.result()
        except Exception as error:
            return self._logged(errors.from_exception(error))
        exchange.facts |= outcome.facts
        if failure := errors.from_outcome(outcome):
            return self._logged(failure)
        return Answer.of(outcome)

    def _logged(self, error: HttpError) -> HttpError:
        """Log the cause of a failure, unless it is the client's mistake, which may quote it."""
        if error.status >= 500 or error.status == 422:
            self._log.write(str(error))
        return error


async def _run_while_connected(
    turn: asyncio.Task[Outcome], receive: Receive, stream: Stream | None
) -> bool:
    """Wait for the turn's end, and say whether the client hung up first, which stops it."""
    hang_up = asyncio.ensure_future(receive())  # After the body, the only message is a disconnect.
    try:
        while not (turn.done() or hang_up.done()):
            done, _ = await asyncio.wait(
                [turn, hang_up], timeout=_KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if stream and not done:
                await stream.keep_alive()
        has_hung_up = hang_up.done()
    finally:
        cancel_once(turn)
        hang_up.cancel()
    if not turn.done():
        await asyncio.wait([turn])
    return has_hung_up


def _list(items: list[Json]) -> Json:
    return {"object": "list", "data": items}
