import asyncio
import socket
from pathlib import Path

import pytest

from agent_cli.errors import UsageError
from agent_cli.files.images import Image
from agent_cli.sources.openapi import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json
from tests.sources.openapi.helpers import listed, opened, result, saved
from tests.sources.openapi.service import echoed


@pytest.fixture
def spec(api: str) -> str:
    return f"{api}/openapi.json"


def test_names_and_approval(spec: str) -> None:
    tools = listed(spec)
    assert {name for name, tool in tools.items() if tool.confirm} == {
        "add_pet",
        "remove_pet",
        "add_note",
        "add_album",
    }
    assert all(tool.mutates is tool.confirm for tool in tools.values())
    assert tools["read_pet"].description == "GET /pets/{name} - Read Pet - Look one pet up."
    assert tools["read_pet"].source == "openapi.pets"


def test_an_operations_group_is_its_first_tag_or_its_resource(api):
    paths = {"/api/v2/{team}/pets": {"get": {}, "put": {"tags": ["Admin", "Pets"]}}}
    tools = listed({"spec": saved(paths), "base_url": api})
    assert [tool.group for tool in tools.values()] == ["pets", "Admin"]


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


def test_the_approval_request_shows_the_request(api: str, spec: str) -> None:
    asked = []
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


def with_path_argument(api, marks, placeholder="{name}"):
    parameter = {"name": "name", "in": "path", **marks}
    operation = {"operationId": "read", "parameters": [parameter]}
    return {"spec": saved({f"/echo/{placeholder}": {"get": operation}}), "base_url": api}


@pytest.mark.parametrize(
    ("marks", "placeholder", "sent"),
    [
        ({"x-multi-segment": True}, "{name}", b"a/b%20c"),
        ({"allowReserved": True}, "{name}", b"a/b%20c"),
        ({"schema": {"format": "path"}}, "{name}", b"a/b%20c"),
        ({"schema": {"pattern": "^a/[^/]+$"}}, "{name}", b"a/b%20c"),
        ({}, "{+name}", b"a/b%20c"),
        ({}, "{name+}", b"a/b%20c"),
        ({}, "{name=a/*}", b"a/b%20c"),
        ({"description": "The URL-encoded path"}, "{name}", b"a%2Fb%20c"),
        ({"example": "group/project"}, "{name}", b"a%2Fb%20c"),
        ({"schema": {"pattern": "[^/]+"}}, "{name}", None),
    ],
)
def test_a_slash_where_the_document_allows_it(api, marks, placeholder, sent):
    result(with_path_argument(api, marks, placeholder), "read", {"name": "a/b c"})
    assert [r.scope["raw_path"] for r in echoed] == ([b"/echo/" + sent] if sent else [])


@pytest.mark.parametrize("marks", [{"allowReserved": True}, {"example": "a/b"}])
@pytest.mark.parametrize("name", ["..", "a/../b", "a/%2e%2e/b", "a%2f..", "a//b", "a/.", "a\\b"])
def test_several_segments_never_lead_up(api, marks, name):
    assert "only dots" in result(with_path_argument(api, marks), "read", {"name": name})["error"]
    assert not echoed


def test_parameter_names_keep_their_meaning(api):
    names = ["Sent<", "Sent>=", "Sent", "$top", "top", "год"]
    spec = saved({"/echo/": {"get": {"parameters": [{"name": n, "in": "query"} for n in names]}}})
    settings = {"spec": spec, "base_url": api}
    offered = listed(settings)["get_echo"].parameters["properties"]
    assert list(offered) == ["Sent_lt", "Sent_gte", "Sent", "top_2", "top", "query"]
    assert "год" in offered["query"]["description"]
    assert result(settings, "get_echo", {"Sent_lt": 1, "top": 2})["query"] == "Sent%3C=1&top=2"


def answering(api):
    parameter = {"name": "with", "in": "query"}
    return {"spec": saved({"/answer": {"get": {"parameters": [parameter]}}}), "base_url": api}


@pytest.mark.parametrize(
    "header", ["location", "x-ratelimit-remaining", "ratelimit", "x-next-page", "x-total-count"]
)
def test_paging_and_rate_limit_headers(api, header):
    def answer(**wanted):
        asked = {header: "7", "set-cookie": "id=1", **wanted}
        return result(answering(api), "get_answer", {"with": asked})

    assert answer(content="pets") == {"headers": {header: "7"}, "body": "pets"}
    assert answer(status=204) == {"status": 204, "headers": {header: "7"}}
    assert f"({header}: 7)" in answer(status=429)["error"]


@pytest.mark.parametrize(
    ("header", "value", "shown"),
    [
        ("link", '</a.css>; rel=preload, </p?page=2>; rel="next"', True),
        ("link", '</next>; rel="canonical"', False),
        ("x-page-speed", "1.13", False),
    ],
)
def test_a_header_that_leads_to_no_page_leaves_the_answer_as_it_is(api, header, value, shown):
    answer = result(answering(api), "get_answer", {"with": {header: value, "content": "pets"}})
    assert answer == ({"headers": {header: value}, "body": "pets"} if shown else "pets")


@pytest.mark.parametrize("content", ["a\0b", "%PDF-1.4 torn"])
def test_binary_content_is_never_text(api, content):
    assert result(answering(api), "get_answer", {"with": {"content": content}})["bytes"] == len(
        content
    )


def test_an_image_in_an_answer(api):
    async def call():
        async with open_source(
            SourceConfig("openapi", "a", answering(api), Path.cwd(), Environment.of_process())
        ) as source:
            return await source.tools[0](**{"with": {"content": "GIF89a\0"}})

    assert asyncio.run(call()) == Image(b"GIF89a\0", "answer")


def test_the_api_describes_itself_and_its_answers(api):
    fields = {f"note{n}": {"type": "string", "description": "Words. " * 30} for n in range(30)}
    fields["wind"] = {"properties": {"speed": {"$ref": "#/Speed"}, "again": {"$ref": "#/Day"}}}
    days = {"application/json": {"schema": {"type": "array", "items": {"$ref": "#/Day"}}}}
    operation = {"description": "Long. " * 500, "responses": {"200": {"content": days}}}
    source = opened(
        saved(
            {"/v1/days": {"get": operation}},
            servers=[{"url": api}],
            info={"title": "Weather", "description": "All times are [UTC](utc.html)."},
            Day={"properties": fields},
            Speed={"type": "number", "description": "In knots."},
        )
    )
    assert source.summary == "Weather - All times are UTC."
    assert source.instructions.startswith("All times are")
    assert "Answer: wind.speed: In knots; note0: Words." in source.tools[0].description
    assert len(source.tools[0].description) <= 1024


@pytest.mark.parametrize(
    ("path", "operation", "asks"),
    [
        ("/orders/delete", {"operationId": "get_orders_delete"}, True),
        ("/removeUser/{id}", {}, True),
        ("/orders", {"operationId": "ordersCancel"}, True),
        ("/mail", {"summary": "Sends the newsletter"}, True),
        ("/session/logout", {}, True),
        ("/orders/{id}/refund", {"operationId": "get_refund"}, False),
        ("/refunds", {"summary": "Refunds"}, False),
        ("/orders/deleted", {"summary": "List the orders that staff can delete"}, False),
        ("/settings", {}, False),
    ],
)
def test_a_get_whose_words_say_that_it_changes_things_asks(api, path, operation, asks):
    (tool,) = listed({"spec": saved({path: {"get": operation}}), "base_url": api}).values()
    assert (tool.confirm, tool.mutates) == (asks, asks)


def test_null_is_left_out_for_an_optional_parameter_and_refused_for_a_required_one(api):
    parameters = [
        {"name": "page", "in": "query", "schema": {"type": "string"}},
        {"name": "q", "in": "query", "required": True, "schema": {"type": "string"}},
    ]
    spec = saved({"/echo/": {"get": {"operationId": "find", "parameters": parameters}}})
    settings = {"spec": spec, "base_url": api}
    assert "page" not in str(result(settings, "find", {"page": None, "q": "heron"}))
    assert "Invalid arguments" in result(settings, "find", {"q": None})["error"]
