import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.replies import calls, text

KEY = "a-key-for-searching"
ROW = {"title": "Fish &amp; herons", "url": "https://birds.example/heron"}
FOUND = {"title": "Fish & herons", "url": ROW["url"], "extract": "It stands still."}
REPLIES = {
    "searxng": {"query": "q", "results": [ROW | {"content": FOUND["extract"]}]},
    "brave": {"query": {}, "web": {"results": [ROW | {"description": FOUND["extract"]}]}},
    "tavily": {"query": "q", "results": [ROW | {"content": FOUND["extract"]}]},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fields = json.loads(body) if body else dict(parse_qsl(url.query))
        self.server.visits.append((self.command, url.path, fields, dict(self.headers)))
        replies = self.server.replies
        status, reply, headers = replies.pop(0) if replies[1:] else replies[0]
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_POST = do_GET  # noqa: N815


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.visits = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def search(agent, endpoint, service):
    def search(kind, *replies, path="", flags=("--allow", "search_web")):
        service.replies = list(replies)
        url = f"http://127.0.0.1:{service.server_port}{path}"
        key = "" if kind == "searxng" else 'api_key_env = "SEARCH_KEY"'
        agent.configure(f'[web_search]\nkind = "{kind}"\nurl = "{url}"\n{key}')
        agent.env["SEARCH_KEY"] = KEY
        endpoint.play(calls(("search_web", {"query": "héron", "within": "month"})), text("Done."))
        return agent("ask", "--json", *flags, "go").json["tool_calls"][0]

    return search


@pytest.mark.parametrize(
    ("kind", "given", "method", "path", "fields", "header"),
    [
        ("searxng", "/a/", "GET", "/a/search", {"format": "json", "time_range": "month"}, {}),
        ("brave", "", "GET", "/res/v1/web/search", {"q": "héron", "freshness": "pm"}, {}),
        ("brave", "/res/v1", "GET", "/res/v1/web/search", {}, {"X-Subscription-Token": KEY}),
        ("tavily", "/search", "POST", "/search", {"query": "héron"}, {"Authorization": KEY}),
    ],
)
def test_each_service_gives_the_same_results(
    search, service, kind, given, method, path, fields, header
):
    assert search(kind, (200, REPLIES[kind], {}), path=given)["result"] == {"results": [FOUND]}
    (visit,) = service.visits
    assert visit[:2] == (method, path)
    assert fields.items() <= visit[2].items()
    assert all(visit[3][name].endswith(value) for name, value in header.items())


def test_without_approval_the_query_goes_nowhere(search, service):
    assert (search("searxng", flags=())["status"], service.visits) == ("denied", [])


@pytest.mark.parametrize(
    ("kind", "reply", "cause"),
    [
        ("searxng", (403, "<html>", {}), "search.formats"),
        ("searxng", (200, "<html>", {}), "no list of results"),
        ("searxng", (302, "", {"Location": "/elsewhere"}), "redirects"),
        (
            "searxng",
            (200, {"results": [], "unresponsive_engines": [["a", "CAPTCHA"]]}, {}),
            "CAPTCHA",
        ),
        ("brave", (422, {"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}, {}), "SEARCH_KEY"),
        ("brave", (429, {"error": {"code": "QUOTA_LIMITED"}}, {}), "QUOTA_LIMITED"),
        ("tavily", (401, {"detail": {"error": f"{KEY} is wrong"}}, {}), "SEARCH_KEY"),
        ("tavily", (432, {}, {}), "do not search again"),
    ],
)
def test_a_failure_names_its_cause_and_is_not_sent_again(search, service, kind, reply, cause):
    error = search(kind, reply)["result"]["error"]
    assert (cause in error, KEY in error, len(service.visits)) == (True, False, 1)


def test_a_limit_that_passes_is_waited_for(search):
    limited = (429, {"error": {"code": "RATE_LIMITED"}}, {"X-RateLimit-Reset": "0, 86400"})
    assert search("brave", limited, (200, REPLIES["brave"], {}))["status"] == "ok"


def test_init_offers_to_set_it_up(agent, endpoint):
    terminal = agent.on_terminal(
        "init", "--base-url", endpoint.url, "--model", "m", "--profile", "a"
    )
    terminal.wait("Web search")
    terminal.send("brave", until="export BRAVE_API_KEY")
    agent.env["BRAVE_API_KEY"] = KEY
    assert "search_web" in agent("tools", "list").out
