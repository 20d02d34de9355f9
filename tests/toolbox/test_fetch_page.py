import gzip
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_cli import Image
from tests.support.replies import calls, text
from tests.toolbox.calls import Caller
from tests.toolbox.samples import PNG, pdf, word_document

HTML = {"Content-Type": "text/html"}
ARTICLE = (
    '<meta charset="iso-8859-1"><style>p {}</style><script>run()</script>'
    '<h1>Café</h1><p>See <a href="/more">more</a>.</p>'
)
RUSSIAN = "Паром отходит в полдень, билеты продаются на причале."
PAGES: dict[str, tuple[int, dict[str, str], bytes]] = {
    "/article": (200, HTML, ARTICLE.encode("latin-1")),
    "/unclosed": (200, HTML, b"<li>item" * 1500),
    "/list": (200, HTML, b"<ol>" + b"<li>item</li>" * 20_000),
    "/json": (200, {"Content-Type": "application/json"}, b'{"a": "<b>"}'),
    "/packed": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 20_000_000)),
    "/photo": (200, {}, PNG),
    "/bill": (200, {"Content-Type": "application/octet-stream"}, pdf("Total: 42")),
    "/archive": (200, {}, b"PK\3\4\0\0"),
    "/header": (200, {"Content-Type": "text/plain; charset=koi8-r"}, RUSSIAN.encode("koi8-r")),
    "/meta": (200, HTML, b'<meta charset="windows-1251">' + RUSSIAN.encode("cp1251")),
    "/undeclared": (200, HTML, RUSSIAN.encode("cp1251")),
    "/unknown": (200, {"Content-Type": "text/plain; charset=hex"}, RUSSIAN.encode()),
    "/marked": (200, {"Content-Type": "text/plain; charset=latin-1"}, RUSSIAN.encode("utf-16")),
    "/script": (200, {"Content-Type": "application/x-sh"}, b"echo heron"),
    "/table": (200, {"Content-Type": "application/vnd.ms-excel"}, b"bird,town\nheron,K\xf6ln"),
    "/log": (200, {"Content-Type": "application/octet-stream"}, b"\x1b[1mheron\x1b[0m"),
    "/a.docx?v=2": (200, {"Content-Type": "application/zip"}, word_document("heron")),
    "/moved": (302, {"Location": "/json"}, b""),
    "/circle": (302, {"Location": "/circle"}, b""),
}


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        port = self.connection.getsockname()[1]
        pages = PAGES | {
            "/away": (302, {"Location": f"http://localhost:{port}/json"}, b""),
            "/endless": (200, {}, b""),
            "/silent": (200, {}, b""),
            "http://site.invalid/": (200, {}, b"through the proxy"),
        }
        status, headers, body = pages.get(self.path, (404, {}, b""))
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
            while self.path == "/endless":
                self.wfile.write(b"a" * 65536)
            if self.path == "/silent":
                self.rfile.read()


@pytest.fixture
def site(monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_html_becomes_markdown(call: Caller, site: str) -> None:
    assert call("fetch_page", url=f"{site}/article")["text"] == "# Café\n\nSee [more](/more).\n"


def test_the_question_shows_a_url_that_is_fetched_in_another_spelling(call: Caller, site: str):
    for path in ("/article", "/other/../article"):
        call("fetch_page", url=site + path)
    assert [question.preview for question in call.questions] == ["", f"GET {site}/article"]


@pytest.mark.parametrize("path", ["/unclosed", "/list"])
def test_huge_or_deeply_nested_html_is_read(call: Caller, site: str, path: str) -> None:
    assert call("fetch_page", url=site + path)["text"].count("item\n") > 1000


@pytest.mark.parametrize("path", ["/header", "/meta", "/undeclared", "/unknown", "/marked"])
def test_a_page_reads_the_same_in_any_encoding(call, site, path):
    assert call("fetch_page", url=site + path)["text"].strip() == RUSSIAN


def test_pdfs_and_images_are_known_by_their_bytes(call, site):
    assert call("fetch_page", url=f"{site}/bill")["text"] == "[Page 1 of 1]\nTotal: 42\n"
    with call.directly() as tools:
        assert tools["fetch_page"](f"{site}/photo") == Image(PNG, f"{site}/photo")


def test_a_redirect_within_the_site_is_followed(call: Caller, site: str) -> None:
    assert call("fetch_page", url=f"{site}/moved") == {
        "url": f"{site}/json",
        "text": '{"a": "<b>"}',
    }


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/away", "To follow, fetch http://localhost:"),
        ("/circle", "more than 5 times"),
        ("/archive", "ZIP archive"),
        ("/gone", "404"),
    ],
)
def test_failures_are_named(call: Caller, site: str, path: str, cause: str) -> None:
    assert cause in call("fetch_page", url=site + path)["error"]


@pytest.mark.parametrize("path", ["/endless", "/packed"])
def test_a_huge_page_comes_in_parts_and_ends(call: Caller, site: str, path: str) -> None:
    with call.directly(result_bytes=80_000) as tools:
        assert "start=20000" in tools["fetch_page"](site + path).partial
        last = tools["fetch_page"](site + path, start=9_999_998)
    assert last.value["text"] == "aa" and "was cut" in last.partial


def test_a_silent_server_times_out(
    call: Caller, site: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("_web.MAX_SECONDS", 0.2)
    assert "did not arrive" in call("fetch_page", url=f"{site}/silent")["error"]


@pytest.mark.parametrize(
    "url", ["file:///notes.txt", "ftp://site.invalid", "site.invalid", "http://"]
)
def test_other_schemes_are_refused_without_a_question(call: Caller, url: str) -> None:
    assert "https://" in call("fetch_page", url=url)["error"]
    assert call.questions == []


def test_a_proxy_serves_all_but_loopback(
    call: Caller, site: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("HTTP_PROXY", site)
    assert call("fetch_page", url="http://site.invalid/")["text"] == "through the proxy"
    # As a proxy, the site would see the whole URL as the path, and answer 404.
    assert call("fetch_page", url=f"{site}/json")["text"] == '{"a": "<b>"}'


def test_the_socks_scheme_means_socks5(
    call: Caller, site: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    def serve_once(proxy: socket.socket) -> None:
        no_login, connected = b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6)
        with proxy.accept()[0] as connection:
            for reply in no_login, connected, b"HTTP/1.0 200 OK\r\n\r\nthrough SOCKS":
                connection.recv(4096)
                connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=serve_once, args=[proxy], daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{proxy.getsockname()[1]}")
        assert call("fetch_page", url=f"{site}/json")["text"] == '{"a": "<b>"}'
        assert call("fetch_page", url="http://site.invalid/")["text"] == "through SOCKS"


@pytest.mark.parametrize("path", ["/script", "/table", "/log", "/a.docx?v=2"])
def test_text_is_read_whatever_its_media_type(call, site, path):
    assert "heron" in call("fetch_page", url=site + path)["text"]


def test_a_redirect_within_the_site_keeps_to_a_rule_on_the_url(agent, endpoint, site):
    endpoint.play(calls(("fetch_page", {"url": f"{site}/moved"})), text("Done."))
    agent("ask", "--toolbox", "fetch_page", "--yes", "--deny", "fetch_page(url=*/json)", "go")
    assert "redirects to another address" in endpoint.results[0]["error"]
