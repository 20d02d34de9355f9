import asyncio
import json

import pytest

from agent_cli.tooling.search import CALL, FIND, needs_search, search_tools
from agent_cli.tooling.source import Source
from agent_cli.tooling.tool import Tool
from agent_cli.util.json_schema import UnboundedSchemaError, inline_references
from tests.support.running import run_tool

TEXT = {"type": "string", "description": "Some words about this field. " * 10}


def make_tool(name, description="", group="", **parameters):
    return Tool(
        name=name, description=description, parameters=parameters, function=print, group=group
    )


def things(count):
    return [make_tool(f"list_things_{n}", f"List the things of kind {n}.") for n in range(count)]


def search_with(*tools):
    return search_tools({"shop": Source(tools=[*things(100), *tools], summary="A shop.")})


def result(tools, tool=FIND, /, **arguments):
    return asyncio.run(run_tool(tools, tool, arguments)).value


def names(found):
    return [tool["name"] for tool in found["tools"]]


def doubling_schema(levels):
    """Each level refers twice to the next."""
    below = [{"$ref": f"#/$defs/level{n + 1}"} for n in range(levels)]
    definitions = {
        f"level{n}": {"type": "object", "properties": {"left": to, "a.b": to, f"own{n}": TEXT}}
        for n, to in enumerate(below)
    }
    definitions[f"level{levels}"] = {"type": "integer", "description": "In cents."}
    body = {"type": "array", "items": {"$ref": "#/$defs/level0"}}
    return {"properties": {"body": body}, "$defs": definitions}


@pytest.mark.parametrize(
    ("tools", "window", "needed"),
    [
        ([], 1000, False),
        (things(32), None, False),
        (things(33), 1_000_000, True),
        ([make_tool("long", "x" * 4000)], 16_000, False),
        ([make_tool("long", "x" * 4000)], 8000, True),
        ([make_tool("long", "x" * 40_000)], None, True),
        ([make_tool("long", "x" * 40_000)], 1_000_000, True),
    ],
)
def test_search_is_needed_for_many_or_long_tools(tools, window, needed):
    assert needs_search({"a": Source(tools=tools), "b": Source(tools=tools)}, window) is needed


def test_the_model_is_told_what_each_source_covers():
    sources = {
        "shop": Source(tools=[], summary="Orders\nand refunds."),
        "a": Source(tools=things(999)),
    }
    find, call = search_tools(sources)
    assert (find.name, call.name) == (FIND, CALL)
    assert "- shop: Orders and refunds." in find.description
    assert "- a: list_things_0, list_things_1" in find.description
    assert len(find.description) < 1000


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("refund a customer", "createRefund"),
        ("HTTP proxies", "readHTTPProxy"),
        ("shippingLabel", "print_shipping_label"),
        ("cafe", "menu"),
        ("postcode", "locate"),
        ("something urgent", "file_ticket"),
        ("remove the cart", "deleteCart"),
        ("make a cart", "createCart"),
    ],
)
def test_words_are_found_however_they_are_joined(query, name):
    tools = search_with(
        *map(make_tool, ["createRefund", "readHTTPProxy", "print_shipping_label"]),
        *map(make_tool, ["payCart", "deleteCart", "createCart"]),
        make_tool(
            "file_ticket", properties={"body": {"properties": {"level": {"enum": ["urgent"]}}}}
        ),
        make_tool("menu", "What the café serves."),
        make_tool("locate", properties={"postcode": TEXT}),
    )
    assert names(result(tools, query=query))[0] == name


@pytest.mark.parametrize(
    "query",
    ['"refund', "refund*) NEAR(", "NOT refund", "name: refund", "refund'; DROP TABLE tools; --"],
)
def test_a_query_is_never_search_syntax(query):
    assert names(result(search_with(make_tool("refund")), query=query)) == ["refund"]


@pytest.mark.parametrize("query", ['*"\0', "zebra", "show zebras", "zebra " * 100_000], ids=len)
def test_a_query_that_matches_nothing_gets_the_groups(query):
    found = result(search_with(make_tool("refund", group="Payments")), query=query)
    assert found["tools"] == []
    assert found["groups"] == {"shop": 100, "Payments": 1}
    assert "other words" in found["note"]


@pytest.mark.parametrize(
    "summary",
    ["List things", "Who am I?", "Things - list", "List things, e.g. by kind", "获取订单"],
)
def test_an_operation_is_found_first_by_its_own_summary(summary):
    description = f"GET /v1/x - {summary} - " + "It has a long explanation. " * 50
    rival = make_tool("list_things", f"GET /things - {summary} again - List things by kind.")
    tools = search_with(rival, make_tool("op7", description))
    assert names(result(tools, query=summary))[0] == "op7"
    assert names(result(tools, query=f"{summary.upper()}."))[0] == "op7"


def test_the_model_is_told_the_groups_and_can_list_one():
    tools = search_with(
        make_tool("refund", "POST /refunds - Pay back.", "Payments"),
        make_tool("charge", "POST /charges - Take money.", "Payments"),
        make_tool("ship", "POST /parcels - Send back.", "Parcels"),
    )
    assert "Groups: Payments, Parcels" in tools[0].description
    assert result(tools)["groups"] == {"shop": 100, "Payments": 2, "Parcels": 1}
    assert result(tools, group="payments")["tools"] == [
        {"name": "refund", "description": "Pay back."},
        {"name": "charge", "description": "Take money."},
    ]
    assert names(result(tools, group="Parcels", query="back")) == ["ship"]
    assert names(result(tools, group="Payments", query="zebra")) == ["refund", "charge"]
    assert "Did you mean Payments?" in result(tools, group="Paymints")["error"]


def test_groups_of_the_same_name_are_told_apart_by_their_source():
    tools = search_tools(
        {name: Source(tools=[make_tool(f"{name}_me", group="Users")]) for name in ("a", "b")}
    )
    assert result(tools)["groups"] == {"a/Users": 1, "b/Users": 1}
    assert names(result(tools, group="b/Users")) == ["b_me"]
    assert names(result(tools, group="Users")) == ["a_me", "b_me"]
    assert names(result(tools, group="a")) == ["a_me"]


def test_long_lists_come_in_pages():
    tools = search_with(
        make_tool("last"), *(make_tool(f"t{n}", group=f"group{n}") for n in range(500))
    )
    assert len(tools[0].description) < 2000
    assert "offset=100" in result(tools, group="shop")["note"]
    last_page = result(tools, group="shop", offset=100)
    assert names(last_page) == ["last"]
    assert "offset" not in last_page["note"]
    assert "501 in all" in result(tools)["note"]
    assert result(tools, offset=500)["groups"] == {"group499": 1}


def test_search_follows_a_source_that_replaces_its_tools():
    source = Source(tools=[make_tool("old_refund")])
    tools = search_tools({"shop": source})
    before = tools[0].spec
    assert names(result(tools, query="refund")) == ["old_refund"]
    source.tools = [make_tool("new_refund")]
    assert names(result(tools, query="refund")) == ["new_refund"]
    assert tools[0].spec == before


def test_an_unknown_name_gets_suggestions():
    failure = result(
        search_with(make_tool("create_refund")), CALL, name="make_refund", arguments={}
    )
    assert "Did you mean create_refund?" in failure["error"]


def test_a_small_schema_is_given_whole():
    schema = {"type": "object", "properties": {"cents": {"type": "integer", "minimum": 1}}}
    assert result(search_with(make_tool("refund", "Pay back.", **schema)), query="refunds") == {
        "tools": [{"name": "refund", "description": "Pay back.", "parameters": schema}]
    }


@pytest.mark.parametrize(
    "schema",
    [
        doubling_schema(40),
        {"properties": {f"field{n}": TEXT for n in range(2000)}},
        {"properties": {"zone": {"enum": [f"zone{n}" for n in range(5000)]}}},
        {"properties": {"self": {"$ref": "#"}, "lost": {"$ref": "#/no"}}, "title": "x" * 9000},
    ],
)
def test_large_schemas_are_outlined(schema):
    found = result(
        search_with(*(make_tool(f"big{n}", "Huge. " * 9000, **schema) for n in range(30))),
        query="huge",
    )
    assert [tool["outline"] for tool in found["tools"]] == [True] * 5
    assert "`part`" in found["note"]
    assert len(json.dumps(found)) < 13_000


def test_a_part_of_a_large_schema_can_be_asked_for():
    tools = search_with(make_tool("big", **doubling_schema(40)))
    assert "own0" in str(result(tools, query="big"))
    assert "own20" in str(result(tools, query="big", part="body" + ".left" * 20))
    (leaf,) = result(tools, query="big", part="body" + ".a.b" * 40)["tools"]
    assert leaf["parameters"] == {"type": "integer", "description": "In cents."}
    assert "Did you mean left?" in result(tools, query="big", part="body.lefd")["error"]


def test_inlining_references_never_makes_a_schema_much_larger():
    assert "$ref" not in str(inline_references(doubling_schema(2)))
    with pytest.raises(UnboundedSchemaError, match="too large"):
        inline_references(doubling_schema(6))
