"""`[web_search]`: the `search_web` tool, on SearXNG, Brave or Tavily."""

import asyncio
import html
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Literal
from urllib.parse import urlsplit

import httpx2

from agent_cli.config.validation import parse_table
from agent_cli.errors import ToolError, UsageError
from agent_cli.events import Display
from agent_cli.sources.variables import expand_variables, read_secret
from agent_cli.tooling.results import ToolResult
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import tool
from agent_cli.util.json_values import Json
from agent_cli.util.network import http_client
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, pluralize, suggest

MAX_RESULTS = 8
MAX_SECONDS = 30

_MAX_EXTRACT_CHARACTERS = 1000
_MAX_REPLY_BYTES = 5_000_000
_MAX_RETRY_WAIT = 5


@quick_dataclass(kw_only=True)
class Service:
    """What differs between the search services."""

    host: str = ""
    path: str
    key_variable: str = ""
    request: Callable[[str, str | None, str], Json]
    """From the query, the period and the key to the arguments of an HTTP request."""
    results: Callable[[Json], Any] = lambda reply: reply["results"]
    extract_field: str = "content"
    advice: dict[int, str]
    """By the status of a refusal."""


def _searxng(query: str, period: str | None, key: str) -> Json:
    parameters = {"q": query, "format": "json"} | ({"time_range": period} if period else {})
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return {"method": "GET", "params": parameters, "headers": headers}


def _brave(query: str, period: str | None, key: str) -> Json:
    parameters = {"q": query, "count": MAX_RESULTS, "text_decorations": "false"}
    parameters |= {"freshness": f"p{period[0]}"} if period else {}
    return {"method": "GET", "params": parameters, "headers": {"X-Subscription-Token": key}}


def _tavily(query: str, period: str | None, key: str) -> Json:
    body = {"query": query, "max_results": MAX_RESULTS} | ({"time_range": period} if period else {})
    return {"method": "POST", "json": body, "headers": {"Authorization": f"Bearer {key}"}}


_PLAN_IS_SPENT = "The plan's limit is reached, so do not search again."
SERVICES = {
    "searxng": Service(
        path="/search",
        request=_searxng,
        advice={403: "The user must add `json` to `search.formats` in its settings.yml."},
    ),
    "brave": Service(
        host="https://api.search.brave.com",
        path="/res/v1/web/search",
        key_variable="BRAVE_API_KEY",
        request=_brave,
        results=lambda reply: (reply.get("web") or {}).get("results") or [],
        extract_field="description",
        advice={},
    ),
    "tavily": Service(
        host="https://api.tavily.com",
        path="/search",
        key_variable="TAVILY_API_KEY",
        request=_tavily,
        advice={432: _PLAN_IS_SPENT, 433: _PLAN_IS_SPENT},
    ),
}


@quick_dataclass
class WebSearchOptions:
    kind: str
    url: str = ""
    api_key_env: str = ""


@asynccontextmanager
async def open_source(config: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(WebSearchOptions, config.value, "[web_search]")
    if options.kind not in SERVICES:
        hint = suggest(options.kind, SERVICES)
        raise UsageError(f"'{options.kind}' is no kind of [web_search]. {hint}")
    service = SERVICES[options.kind]
    url = _search_url(expand_variables(options.url, config) or service.host, service.path)
    variable = options.api_key_env or service.key_variable
    key = read_secret(variable, "api_key_env", config).strip() if variable else ""
    searcher = _Searcher(service, url, key, variable)

    @tool(mutates=False, confirm=True, display=Display(brief=True))
    async def search_web(
        query: str, within: Literal["day", "month", "year"] | None = None
    ) -> ToolResult:
        """Search the web. Gives titles, URLs and extracts.

        Args:
            within: Only pages from the last day, month or year.
        """
        return await searcher.search(query, within)

    search_web.source = config.label
    yield Source(tools=[search_web], summary="Search the web.")


def _search_url(url: str, path: str) -> str:
    """The URL with the part of the service's path that it lacks."""
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).netloc:
        raise UsageError("[web_search] needs a `url` that starts with https:// or http://.")
    url = url.rstrip("/")
    if url.endswith("/search"):
        return url
    starts = [path[:end] for end, character in enumerate(path) if character == "/"]
    return url.removesuffix(max(filter(url.endswith, starts), key=len)) + path


@quick_dataclass
class _Searcher:
    service: Service
    url: str
    key: str
    key_variable: str

    async def search(self, query: str, period: str | None) -> ToolResult:
        if not query.strip():
            raise ToolError("The query is empty.")
        reply = await self._ask(self.service.request(query, period, self.key))
        try:
            found = [self._result(row) for row in self.service.results(reply)[:MAX_RESULTS]]
            # SearXNG answers 200 even if all its engines are blocked.
            down = [": ".join(map(str, each)) for each in reply.get("unresponsive_engines") or []]
            altered = isinstance(reply.get("query"), dict) and reply["query"].get("altered")
        except (AttributeError, LookupError, TypeError):
            raise self._no_results() from None
        failures = one_line(", ".join(down), 300)
        if failures and not found:
            raise ToolError(f"The search failed, because its engines did not answer: {failures}.")
        notes = [f"Some engines did not answer: {failures}."] if failures else []
        notes += [f"It searched for '{altered}'."] if altered else []
        notes += [] if found else ["Nothing was found. Try other words."]
        return ToolResult({"results": found}, notes=notes, summary=pluralize(len(found), "result"))

    def _result(self, row: Json) -> Json:
        extract = html.unescape(row.get(self.service.extract_field) or "")
        return {
            "title": html.unescape(row.get("title") or ""),
            "url": row["url"],
            "extract": one_line(extract, _MAX_EXTRACT_CHARACTERS),
        }

    async def _ask(self, request: Json) -> Any:
        response, body = await self._send(request)
        if (wait := _retry_wait(response, body)) is not None:
            await asyncio.sleep(wait)
            response, body = await self._send(request)
        if not response.is_success:
            raise self._refusal(response, body)
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise self._no_results() from None

    async def _send(self, request: Json) -> tuple[httpx2.Response, bytes]:
        """No redirect is followed: it would take the key, or a query such as `!!g`, elsewhere."""
        request["headers"]["Accept"] = "application/json"
        body = b""
        try:
            async with (
                asyncio.timeout(MAX_SECONDS),
                http_client(self.url, timeout=None) as client,
                client.stream(url=self.url, **request) as response,
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise self._no_results()
        except TimeoutError:
            raise ToolError(f"The search took over {MAX_SECONDS} s. Try again later.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            cause = str(error) or type(error).__name__
            raise ToolError(f"Cannot reach the search service: {cause}. Check its url.") from None
        except UsageError as error:
            raise ToolError(str(error)) from None
        return response, body

    def _refusal(self, response: httpx2.Response, body: bytes) -> ToolError:
        text = body.decode(errors="replace")
        said = "" if text.lstrip().startswith("<") else one_line(text, 300)
        advice = self.service.advice.get(response.status_code, "")
        if response.status_code == 401 or "SUBSCRIPTION_TOKEN_INVALID" in said:
            advice = f"The user must check the key in {self.key_variable or 'api_key_env'}."
        elif response.is_redirect:
            advice = "It redirects, which is not followed. Leave `!!` out, or check its url."
        message = f"The search service answered {response.status_code}."
        return ToolError(" ".join(filter(None, [message, said, advice])))

    def _no_results(self) -> ToolError:
        return ToolError("The search service sent no list of results. Check its kind and url.")


def _retry_wait(response: httpx2.Response, body: bytes) -> int | None:
    """The seconds until a second attempt, if a limit that soon passes has refused the first."""
    if response.status_code != 429 or b"QUOTA_LIMITED" in body:
        return None
    # Brave gives two waits: for its limit of a second, and for that of a month.
    waits = response.headers.get("retry-after") or response.headers.get("x-ratelimit-reset", "1")
    first = waits.partition(",")[0].strip()
    return int(first) if first.isdecimal() and int(first) <= _MAX_RETRY_WAIT else None
