import json
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.util.json_schema import inline_references
from agent_cli.util.json_values import Json
from tests.sources.openapi.helpers import listed, opened, result, saved
from tests.sources.openapi.service import echoed

SERVERS = [{"url": "http://127.0.0.1"}]
YAML = """\
openapi: 3.0.3
servers: [{url: "http://127.0.0.1"}]
paths:
  /switch:
    put:
      operationId: switch.set
      requestBody: {$ref: "#/components/requestBodies/Switch"}
components:
  requestBodies:
    Switch:
      content:
        application/json:
          schema: {$ref: "#/components/schemas/a~1b"}
  schemas:
    a/b:
      required: [id, on]
      properties:
        id: {type: integer, readOnly: true}
        on: &text {type: string, enum: [no, off, 2024-01-31, 12:30, 007]}
        200: {<<: *text, nullable: true, x-internal: true}
        level: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1e3, nullable: true}
"""
BOMB = "openapi: 3.1.0\na0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


def with_body(schema: Json, media_type: str = "application/json") -> Json:
    return {"post": {"requestBody": {"content": {media_type: {"schema": schema}}}}}


def test_yaml_of_version_3_0() -> None:
    Path("api.yaml").write_text(YAML, "utf-8-sig", newline="\r\n")
    text = {"type": "string", "enum": ["no", "off", "2024-01-31", "12:30", "007"]}
    assert inline_references(listed("api.yaml")["switch_set"].parameters)["properties"]["body"] == {
        "required": ["on"],
        "properties": {
            "on": text,
            "200": {"anyOf": [text, {"type": "null"}]},
            "level": {"type": ["number", "null"], "exclusiveMinimum": 0, "maximum": 1000},
        },
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"swagger": "1.2"}', "swagger: 2.0"),
        ('{"openapi": "3.1.0", "a": 1e999}', "plain JSON"),
        ("swagger: 2.0\npaths: {/a: {get: {}}}", "Set 'base_url'"),
        ('{\n"openapi": }', "JSON on line 2"),
        ("openapi: 3.1.0\npaths: a: b", "line 2 is not valid YAML"),
        ("", "openapi: 3.x"),
        ("\udcff", "UTF-8"),
        ("openapi: \x00", "control character"),
        ("openapi: !!binary AAAA", "no plain JSON value"),
        ("openapi: !!python/name:os.getcwd", "line 1 is not valid YAML"),
        ("openapi: 3.1.0", "no operation"),
        ("openapi: 3.1.0\npaths: []", "Fix 'paths'"),
        ("openapi: 3.1.0\npaths: {/a: {get: 1}}", "GET /a: Fix the operation"),
        ("openapi: 3.1.0\npaths: {/a: {get: {parameters: [{name: a}]}}}", "Fix 'in'"),
        ("openapi: 3.1.0\npaths: {/a: {$ref: '#/paths/~1a'}}", "circular"),
        ("openapi: 3.1.0\npaths: {/a: {get: {}}}", "Set 'base_url'"),
        ("openapi: &a [*a]", "aliases"),
        pytest.param(BOMB, "aliases", id="bomb"),
        pytest.param("openapi: " + "[" * 100_000, "nest(ed|ing)", id="deep YAML"),
        pytest.param('{"openapi":' * 100_000, "nested", id="deep JSON"),
    ],
)
def test_a_malformed_file(content: str, message: str) -> None:
    Path("api").write_text(content, errors="surrogateescape")
    with pytest.raises(UsageError, match=message):
        listed("api")


def test_a_wrong_file_is_refused_without_being_parsed():
    Path("app.log").write_text("time: level: message\n" * 1000)
    with pytest.raises(UsageError, match="Give an OpenAPI document"):
        listed("app.log")


def test_a_huge_file() -> None:
    with Path("api").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(UsageError, match="larger than 20 MB"):
        listed("api")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("absent.json", "No such file"),
        ("ftp://127.0.0.1/a", "Fix 'spec'"),
        ({"spec": "a", "base_url": "localhost:1"}, "Fix 'base_url'"),
        ({"spec": "a", "api_key_env": "sk-pasted"}, "not a key"),
        ({"spec": "a", "api_key_env": "A", "api_key_command": "true"}, "Keep one"),
        ({"spec": "a", "headers": {"X-Team: a": ""}}, "Fix 'headers'"),
        ("${HOME}/api.json", "Fix 'spec'"),
        ({"spec": "a", "api_key_header": "X-Key"}, "Add 'api_key_env'"),
    ],
)
def test_a_wrong_entry(value: object, message: str) -> None:
    with pytest.raises(UsageError, match=message):
        listed(value)


@pytest.mark.parametrize(("path", "message"), [("/absent", "HTTP 404"), ("/docs", "web page")])
def test_a_bad_url_costs_only_its_tools(api: str, path: str, message: str) -> None:
    with pytest.raises(AgentError, match=message) as raised:
        listed(f"{api}{path}?token=hidden")
    assert not isinstance(raised.value, UsageError)
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (with_body({"$ref": "other.json#/a"}), "No such file"),
        (with_body({"$ref": "#/absent"}), "to nothing"),
        (with_body({"type": "object"}, "application/xml"), "application/xml"),
        ({"post": {"parameters": [{"name": "a"}]}}, "Fix 'in'"),
    ],
)
def test_a_faulty_operation_is_left_out_with_a_warning(faulty, message):
    spec = saved({"/a": faulty, "/b": {"get": {}}}, servers=SERVERS)
    source = opened(spec)
    assert [tool.name for tool in source.tools] == ["get_b"]
    (warning,) = source.warnings
    assert "leaves out 1 of its 2 operations. POST /a: " in warning
    assert message in warning
    assert not opened({"spec": spec, "tools": ["GET *"]}).warnings
    with pytest.raises(UsageError, match=f"POST /a: .*{message}"):
        listed({"spec": spec, "tools": ["post_a", "get_b"]})


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(json.dumps(content))


@pytest.mark.parametrize("fetched", [False, True])
def test_references_to_files_beside_the_document(api, fetched):
    write_files(
        {
            "spec/api.json": {"openapi": "3.1.0", "paths": {"/a": {"$ref": "my%20paths/a.json"}}},
            "spec/my paths/a.json": {"post": {"$ref": "#/x-add"}}
            | {"x-add": with_body({"$ref": "../pet.json#/Pet"})["post"] | {"operationId": "add"}},
            "spec/pet.json": {"Pet": {"items": {"$ref": "#/Name"}}, "Name": {"type": "string"}},
        }
    )
    spec = f"{api}/files/spec/api.json" if fetched else "spec/api.json"
    schema = inline_references(listed({"spec": spec, "base_url": api})["add"].parameters)
    assert schema["properties"]["body"] == {"items": {"type": "string"}}


@pytest.mark.parametrize(
    "reference",
    [
        "../out.json",
        "a/../../out.json",
        "%2e%2e/out.json",
        "link.json",
        "{cwd}/out.json",
        "{api}/echo/",
        "file://{cwd}/out.json",
        "onward.json",
    ],
)
def test_a_reference_stays_in_its_directory(api, reference):
    body = with_body({"$ref": reference.format(api=api, cwd=Path.cwd())})
    write_files({"out.json": {}, "spec/onward.json": {"$ref": "../out.json"}})
    write_files({"spec/api.json": {"openapi": "3.1.0", "paths": {"/a": body}}})
    Path("spec/link.json").symlink_to("../out.json")
    with pytest.raises(UsageError, match="outside the document's directory"):
        listed({"spec": "spec/api.json", "base_url": api})
    assert not echoed


def test_a_reference_to_a_secret_file():
    write_files({"credentials.json": {"token": "t"}})
    with pytest.raises(UsageError, match="secrets"):
        listed(saved({"/a": with_body({"$ref": "credentials.json"})}, servers=SERVERS))


ID = {"id": {"type": "integer", "readOnly": True}}


@pytest.mark.parametrize(
    "pet",
    [
        {"required": ["id"], "properties": {"id": {"$ref": "#/Id"}}},
        {"required": ["id"], "properties": {"id": {"allOf": [{"$ref": "#/Id"}]}}},
        {"required": ["id"], "allOf": [{"$ref": "#/Stored"}]},
        {"allOf": [{"$ref": "#/Stored"}, {"required": ["id"]}]},
        {"allOf": [{"$ref": "#/Known"}, {"properties": ID}]},
        {"properties": ID, "oneOf": [{"$ref": "#/Known"}]},
    ],
)
def test_read_only_through_references_and_all_of(pet):
    known = {"required": ["id"], "properties": {"id": {}}}
    paths = {"/a": with_body(pet), "/b": with_body({"$ref": "#/Known"})}
    spec = saved(paths, servers=SERVERS, Id=ID["id"], Stored={"properties": ID}, Known=known)
    tools = listed(spec)
    assert '"id"' not in json.dumps(tools["post_a"].parameters)
    assert inline_references(tools["post_b"].parameters)["properties"]["body"] == known


def test_swagger_2(api):
    ids = {"name": "ids", "in": "query", "type": "array", "items": {"type": "integer"}}
    tags = ids | {"name": "tags", "collectionFormat": "multi"}
    pet = {"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}
    note = {"name": "note", "in": "formData", "type": "string", "required": True}
    photo = {"name": "photo", "in": "formData", "type": "file"}
    document = {
        "swagger": "2.0",
        "host": api.removeprefix("http://"),
        "schemes": ["http"],
        "basePath": "/echo",
        "securityDefinitions": {"main": {"type": "basic"}},
        "parameters": {"ids": ids},
        "definitions": {"Pet": {"properties": {"name": {"type": "string", "x-nullable": True}}}},
        "paths": {
            "/a": {
                "parameters": [{"$ref": "#/parameters/ids"}],
                "post": {"parameters": [tags, pet]},
            },
            "/b": {"post": {"parameters": [note, ids | {"in": "formData"}]}},
            "/c": {"post": {"parameters": [note, photo]}},
        },
    }
    write_files({"api.json": document, "a.txt": "purr"})
    settings = {"spec": "api.json", "api_key_env": "PETS_KEY"}
    assert result(settings, "post_a", {"ids": [1, 2], "tags": [3, 4], "body": {"name": None}}) == {
        "query": "ids=1%2C2&tags=3&tags=4",
        "body": '{"name": null}',
    }
    assert echoed[0].headers["Authorization"].startswith("Basic ")
    assert "Invalid" in result(settings, "post_a", {"ids": ["one"]})["error"]
    form = result(settings, "post_b", {"body": {"note": "a b", "ids": [1, 2]}})
    assert form["body"] == "note=a+b&ids=1%2C2"
    assert "purr" in result(settings, "post_c", {"body": {"note": "", "photo": "a.txt"}})["body"]


def test_a_lone_surrogate_is_replaced():
    spec = saved({"/a": {"get": {"summary": "\ud83d"}}}, servers=SERVERS)
    assert listed(spec)["get_a"].description == "GET /a - \ufffd"


def test_operations_with_one_id_get_different_names() -> None:
    paths = {path: {"get": {"operationId": "list"}} for path in ("/a", "/b")}
    assert list(listed(saved(paths, servers=SERVERS))) == ["list", "list_2"]


def test_common_mistakes_do_not_invalidate_a_schema() -> None:
    spec = saved({"/a": with_body({"pattern": "^(?:{[a-f]})$", "required": True})}, servers=SERVERS)
    assert listed(spec)["post_a"].validate({"body": "b"}) == {"body": "b"}
