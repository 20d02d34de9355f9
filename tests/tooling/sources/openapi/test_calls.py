import socket

import pytest

from agent_cli.errors import UsageError
from agent_cli.messages import Json
from agent_cli.tooling.permissions import Question
from tests.tooling.sources.openapi.helpers import listed, result, saved
from tests.tooling.sources.openapi.service import echoed


@pytest.fixture
def spec(api: str) -> str:
    return f"{api}/openapi.json"


def test_names_and_consent(spec: str) -> None:
    tools = listed(spec)
    assert {name for name, tool in tools.items() if tool.confirm} == {
        "add_pet",
        "remove_pet",
        "add_note",
    }
    assert tools["read_pet"].description == "GET /pets/{name} - Read Pet - Look one pet up."
    assert tools["read_pet"].source == "openapi.pets"


def test_filter(spec: str) -> None:
    tools = listed({"spec": spec, "tools": ["GET /pets*", "add_n*"]})
    assert list(tools) == ["list_pets", "read_pet", "add_note"]
    with pytest.raises(UsageError, match="Did you mean read_pet"):
        listed({"spec": spec, "tools": ["list_pets", "raed_pet"]})


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        (
            "list_pets",
            {"tag": ["a&b", "ç"], "x-trace": "t", "limit": None},
            {"tag": ["a&b", "ç"], "trace": "t", "limit": None},
        ),
        (
            "add_pet",
            {"body": {"title": "Ç", "children": [{"title": "b"}]}},
            {"title": "Ç", "children": [{"title": "b", "children": []}]},
        ),
        ("add_note", {"body": {"text": "a=b&c"}}, "a=b&c"),
        ("remove_pet", {"name": "a"}, {"status": 204}),
        (
            "photo",
            {},
            {"mime_type": "image/png", "bytes": 4, "note": "Binary content is not shown."},
        ),
    ],
)
def test_calls(spec: str, name: str, arguments: Json, expected: object) -> None:
    assert result(spec, name, arguments) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("read_pet", {"name": "nobody"}, 'HTTP 404 Not Found: {"detail":"No such pet"}'),
        ("read_pet", {"name": "a", "other": 1}, "Invalid arguments"),
        ("add_pet", {"body": {"title": "a", "children": [{}]}}, "body.children.0"),
        ("list_pets", {"tag": [], "x-trace": "a\r\nHost: b"}, "one line of ASCII"),
        ("huge", {}, "larger than 10 MB"),
    ],
)
def test_failed_calls(spec: str, name: str, arguments: Json, message: str) -> None:
    assert message in result(spec, name, arguments)["error"]


def test_the_question_shows_the_request(api: str, spec: str) -> None:
    asked: list[Question] = []
    result(spec, "remove_pet", {"name": "a b"}, asked)
    assert [question.preview for question in asked] == [f"DELETE {api}/pets/a%20b"]


@pytest.mark.parametrize("name", ["", ".", "..", "%2e%2E", "a/b", "../private", "a%2fb", "..\\a"])
def test_a_path_argument_that_would_leave_its_segment(spec: str, name: str) -> None:
    assert "one segment" in result(spec, "read_pet", {"name": name})["error"]


@pytest.mark.parametrize("name", ["a?b=c", "a#b", "a%2eb", "..;", "100%", "{name}", "ç \n", "@a:1"])
def test_any_other_path_argument_arrives_as_it_is(spec: str, name: str) -> None:
    assert result(spec, "read_pet", {"name": name}) == {"name": name}


@pytest.mark.parametrize(
    ("style", "value", "query"),
    [
        ({}, True, "q=true"),
        ({}, {"a": 1, "b": 2}, "a=1&b=2"),
        ({"explode": False}, [1, 2], "q=1%2C2"),
        ({"style": "pipeDelimited"}, [1, 2], "q=1%7C2"),
        ({"style": "deepObject"}, {"a": 1}, "q%5Ba%5D=1"),
        ({"content": {"application/json": {}}}, [1], "q=%5B1%5D"),
    ],
)
def test_query_styles(api: str, style: Json, value: object, query: str) -> None:
    spec = saved({"/x": {"get": {"parameters": [{"name": "q", "in": "query", **style}]}}})
    settings = {"spec": spec, "base_url": f"{api}/echo/"}
    assert result(settings, "get_x", {"q": value})["query"] == query


def test_shared_and_clashing_parameters(api: str) -> None:
    shared: list[Json] = [{"name": name, "in": "query"} for name in ("id", "page[size]", "body")]
    shared.append({"name": "Host", "in": "header", "required": True})
    body: Json = {"content": {"application/vnd.api+json": {}}}
    server = {"url": "{root}/echo", "variables": {"root": {"default": api}}}
    paths = {"/{id}": {"parameters": shared, "post": {"requestBody": body}}}
    arguments = {"id": "a", "id_2": "b", "page_size": 1, "body_2": "c", "body": [1]}
    assert result(saved(paths, servers=[server]), "post_by_id", arguments) == {
        "query": "id=b&page%5Bsize%5D=1&body=c",
        "body": "[1]",
    }
    assert echoed[0].url.path == "/echo/a"
    assert echoed[0].headers["Content-Type"] == "application/vnd.api+json"


def test_a_service_that_is_down() -> None:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        failure = result({"spec": saved({"/x": {"get": {}}}), "base_url": address}, "get_x", {})
    assert failure["error"].startswith(f"The request to {address} failed")
