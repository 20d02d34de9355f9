import dataclasses
import datetime
import enum
import itertools
import math
from typing import Literal

import pytest
from pydantic import BaseModel

from agent_cli import tool
from tests.support.replies import calls, text


class Size(enum.Enum):
    SMALL = "small"


@dataclasses.dataclass
class Box:
    size: Size


class Order(BaseModel):
    due: datetime.date


def test_the_schema_comes_from_signature_and_docstring(run, endpoint):
    def find(title: str, schema: Literal["a", "b"] = "a"):
        """Find a book.

        Args:
            title: What it is called.
        """

    endpoint.play(text("Hi."))
    run(tools=[find])
    assert endpoint.tools["find"]["description"] == "Find a book."
    assert endpoint.tools["find"]["parameters"] == {
        "type": "object",
        "properties": {
            "title": {"type": "string", "description": "What it is called."},
            "schema": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
        "required": ["title"],
    }


def test_rich_parameters_arrive_as_their_types(run, endpoint):
    def ship(box: Box, order: Order, note: str | None = None):
        return [box.size is Size.SMALL, order.due.year, note, order]

    arguments = {"box": {"size": "small"}, "order": {"due": "2030-01-02"}}
    endpoint.play(calls(("ship", arguments)), text("Done."))
    run(tools=[ship])
    assert endpoint.results == [[True, 2030, None, {"due": "2030-01-02"}]]


def test_a_raw_schema_validates(run, endpoint):
    @tool(name="raw", description="Raw.", parameters={"properties": {"n": {"minimum": 1}}})
    def anything(**arguments):
        return arguments

    endpoint.play(calls(("raw", {"n": 1}), ("raw", {"n": 0})), text("Done."))
    run(tools=[anything])
    assert endpoint.results[0] == {"n": 1}
    assert "n: 0 is less than" in endpoint.results[1]["error"]
    assert anything(n=0) == {"n": 0}


@pytest.mark.parametrize("character", ["x", "é", "😀", "\0", '"'])
def test_a_long_result_keeps_its_start_and_end(run, endpoint, character):
    def flood():
        return "START" + character * 500_000 + "END"

    endpoint.play(calls(("flood", {})), text("Done."))
    run(tools=[flood])
    (result,) = endpoint.results
    assert 50_000 < len(endpoint.contents("tool")[0].encode()) <= 90_000
    assert (result["start"][:5], result["end"][-3:], "cut" in result["note"]) == (
        "START",
        "END",
        True,
    )


@pytest.mark.parametrize(
    ("value", "expected"),
    [(None, None), ("", ""), (float("nan"), None), ({1}, [1]), (Size.SMALL, "small")],
)
def test_any_result_is_json(run, endpoint, value, expected):
    endpoint.play(calls(("give", {})), text("Done."))
    run(tools=[tool(name="give")(lambda: value)])
    assert endpoint.results == [expected]


def test_an_endless_generator_and_an_infinite_default(run, endpoint):
    def numbers(limit: float = math.inf):
        yield from itertools.count()

    endpoint.play(calls(("numbers", {})), text("Done."))
    run(tools=[numbers])
    assert endpoint.results[0]["start"].startswith("[0, 1, 2")
    assert endpoint.tools["numbers"]["parameters"]["properties"] == {"limit": {"type": "number"}}


def test_a_wrong_schema_fails_where_it_is_written():
    with pytest.raises(ValueError, match="str"):
        tool(parameters={"type": "str"})(print)
