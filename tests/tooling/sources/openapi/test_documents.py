from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.messages import Json
from agent_cli.schemas import inline_references
from tests.tooling.sources.openapi.helpers import listed, saved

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
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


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
        ('{"swagger": "2.0"}', "Swagger 2"),
        ('{\n"openapi": }', "JSON on line 2"),
        ("openapi: 3.1.0\npaths: a: b", "YAML on line 2"),
        ("", "openapi: 3.x"),
        ("\udcff", "UTF-8"),
        ("a: \x00", "not YAML"),
        ("a: !!binary AAAA", "not YAML"),
        ("a: !!python/name:os.getcwd", "YAML on line 1"),
        ("openapi: 3.1.0", "no operation"),
        ("openapi: 3.1.0\npaths: []", "Fix 'paths'"),
        ("openapi: 3.1.0\npaths: {/a: {get: 1}}", "GET /a: Fix the operation"),
        ("openapi: 3.1.0\npaths: {/a: {get: {parameters: [{name: a}]}}}", "Fix 'in'"),
        ("openapi: 3.1.0\npaths: {/a: {$ref: '#/paths/~1a'}}", "circle"),
        ("openapi: 3.1.0\npaths: {/a: {get: {}}}", "Set 'base_url'"),
        ("a: &a [*a]", "aliases"),
        pytest.param(BOMB, "aliases", id="bomb"),
        pytest.param("[" * 100_000, "nest(ed|ing)", id="deep YAML"),
        pytest.param('{"a":' * 100_000, "nested", id="deep JSON"),
    ],
)
def test_a_malformed_file(content: str, message: str) -> None:
    Path("api").write_text(content, errors="surrogateescape")
    with pytest.raises(UsageError, match=message):
        listed("api")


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
    ("reference", "message"), [("other.json#/a", "never fetched"), ("#/absent", "to nothing")]
)
def test_the_filter_avoids_a_faulty_operation(reference: str, message: str) -> None:
    spec = saved({"/a": with_body({"$ref": reference}), "/b": {"get": {}}}, servers=SERVERS)
    with pytest.raises(UsageError, match=f"POST /a: .*{message}"):
        listed(spec)
    assert list(listed({"spec": spec, "tools": ["GET *"]})) == ["get_b"]


def test_an_upload_is_left_out_unless_it_is_named() -> None:
    spec = saved({"/a": with_body({}, "multipart/form-data"), "/b": {"get": {}}}, servers=SERVERS)
    assert list(listed(spec)) == ["get_b"]
    with pytest.raises(UsageError, match="multipart/form-data"):
        listed({"spec": spec, "tools": ["post_a"]})


def test_operations_with_one_id_stay_apart() -> None:
    paths = {path: {"get": {"operationId": "list"}} for path in ("/a", "/b")}
    assert list(listed(saved(paths, servers=SERVERS))) == ["list", "list_2"]


def test_slips_do_not_void_a_schema() -> None:
    spec = saved({"/a": with_body({"pattern": "^(?:{[a-f]})$", "required": True})}, servers=SERVERS)
    assert listed(spec)["post_a"].validate({"body": "b"}) == {"body": "b"}
