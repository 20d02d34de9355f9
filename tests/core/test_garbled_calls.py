"""Calls that arrive as text, under a garbled name, or with their values as strings."""

from typing import Literal

import pytest
from pydantic import BaseModel

from agent_cli import tool
from tests.support.replies import calls, text

JSON_CALL = '{"name": "order", "arguments": {"fruit": "fig", "count": 2}}'
ARGUMENTS = '{"fruit": "fig", "count": 2}'


def order(fruit: str, count: int = 1) -> str:
    return f"{count} {fruit}"


@pytest.mark.parametrize(
    "markup",
    [
        JSON_CALL,
        f"[{JSON_CALL}]",
        f"<tools>{JSON_CALL}</tools>",
        f"functools[{JSON_CALL}]",
        f'{{"action": "order", "action_input": {ARGUMENTS}}}',
        f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "order", "params": {ARGUMENTS}}}]',
        '[order(fruit="fig", count=2)]',
        "<|tool_call_start|>[order(fruit='fig', count=2)]<|tool_call_end|>",
        f"<tool_call>\n{JSON_CALL}\n</tool_call>",
        f"<tool_call>{JSON_CALL}",
        f"<tool_call>[\n{JSON_CALL}\n]</tool_call>",
        f"[TOOL_CALLS][{JSON_CALL}]",
        f"[TOOL_CALLS]order[ARGS]{ARGUMENTS}",
        f'<|python_tag|>{{"name": "order", "parameters": {ARGUMENTS}}}',
        f'{{"type": "function", "function": {JSON_CALL}}}',
        f"<function=order>{ARGUMENTS}</function>",
        "<tool_call>\n<function=order>\n<parameter=fruit>\nfig\n</parameter>\n"
        "<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>",
        '<function_calls><invoke name="order"><parameter name="fruit">fig</parameter>'
        '<parameter name="count">2</parameter></invoke></function_calls>',
        "<tool_call>order\n<arg_key>fruit</arg_key><arg_value>fig</arg_value>"
        "<arg_key>count</arg_key><arg_value>2</arg_value></tool_call>",
        "<|start|>assistant<|channel|>commentary to=functions.order <|constrain|>json"
        f"<|message|>{ARGUMENTS}<|call|>",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.order:0"
        f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>order<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    ],
)
def test_a_reply_that_plainly_is_a_call_is_run(run, endpoint, markup):
    endpoint.play(text(markup), text("Ordered."))
    assert run("go", [order])[-1].answer == "Ordered."
    assert endpoint.results == ["2 fig"]


@pytest.mark.parametrize(
    "markup",
    [
        '<tool_call>{"name": "order", "arguments": {"fruit": </tool_call>',
        '<tool_call>{"name": "erase", "arguments": {}}</tool_call>',
        "<|tool_call>call:order{fruit:fig}<tool_call|>",
        f"Let me see.\n<tool_call>{JSON_CALL}</tool_call>",
        f"<tool_call>{JSON_CALL}</tool_call>\nIt is ordered.",
        f"```json\n{JSON_CALL}\n```",
        f"The call is:\n\n{JSON_CALL}\n\nPlease run it.",
        f"I will order it.\n\n{JSON_CALL}",
        f"Thought: I need figs.\nAction: order\nAction Input: {ARGUMENTS}",
        pytest.param("<tool_call>\n<function=order>\n" * 5000, id="a model in a loop"),
        "<order>\n<fruit>fig</fruit>\n</order>",
        '```tool_code\nprint(order(fruit="fig"))\n```',
        "<start_function_call>call:order{fruit:<escape>fig<escape>}<end_function_call>",
    ],
)
def test_a_doubtful_call_is_neither_run_nor_the_answer(run, endpoint, markup):
    endpoint.play(text(markup))
    result = run("go", [order])[-1]
    assert (result.status, result.tool_calls, len(endpoint.bodies)) == ("error", [], 3)
    assert "written as text" in endpoint.contents("user")[1]


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("go", f"Qwen writes <tool_call>{JSON_CALL}</tool_call> for a call."),
        ("go", f"Like this:\n```\n<tool_call>{JSON_CALL}</tool_call>\n```"),
        ("go", "`<tool_call>` opens a call of order."),
        ("go", "<tool_call> is the tag that Qwen puts before a call."),
        ("go", '{"name": "Ann", "arguments": {"for": 1}}'),
        ("go", '{"name": "order", "price": 3}'),
        ("go", "[sum(x=1)]"),
        ("go", '[order(fruit="fig")] is how Llama writes it.'),
        ("Show that call as JSON", JSON_CALL),
    ],
)
def test_an_answer_about_calls_stays_an_answer(run, endpoint, prompt, answer):
    endpoint.play(text(answer))
    result = run(prompt, [order])[-1]
    assert (result.answer, result.steps) == (answer, 1)


@pytest.mark.parametrize(
    ("prompt", "tools", "answer"),
    [
        ("Order what this JSON lists", [order], JSON_CALL),
        ("go", [order], f"I will order it.\n```json\n{JSON_CALL}\n```"),
        ("go", [order], 'order(fruit="fig")'),
        ("go", [order], 'Wait.\n<tool_call>{"name": "erase", "arguments": {}}</tool_call>'),
        ("Write a sample of a call", [], f"<tool_call>{JSON_CALL}</tool_call>"),
    ],
)
def test_an_answer_that_may_be_a_call_comes_with_a_warning(run, endpoint, prompt, tools, answer):
    endpoint.play(text(answer))
    *_, notice, result = run(prompt, tools)
    assert (result.answer, result.steps, "not run" in notice.message) == (answer, 1, True)


def test_a_call_that_fits_the_schema_asked_for_is_the_answer(agent, endpoint):
    endpoint.play(text('{"name": "double", "arguments": {"number": 2}}'))
    assert agent("ask", "--json-answer", "go").json["name"] == "double"


@pytest.mark.parametrize(
    "name",
    [
        "order<|channel|>commentary",
        "functions.order",
        " Order",
        "functions.order:0",
        "assistant<|channel|>commentary to=functions.order",
        "order\n</function>",
    ],
)
def test_a_garbled_name(run, endpoint, name):
    endpoint.play(calls((name, {"fruit": "fig"})), text("Ordered."))
    run("go", [order])
    assert endpoint.results == ["1 fig"]
    assert endpoint.messages[2]["tool_calls"][0]["function"]["name"] == "order"


def test_values_sent_as_strings_are_mended_where_the_schema_takes_no_string(run, endpoint):
    class Box(BaseModel):
        sizes: list[int]

    def pack(box: Box, spare: list[Box] | None, level: Literal[1, 2], note: str | int):
        return [box.sizes, spare, level, note]

    schema = {"properties": {"on": {"type": "boolean"}, "any": {}, "n": {"type": "number"}}}
    raw = tool(name="raw", parameters=schema)(lambda **values: values)
    endpoint.play(
        calls(
            ("pack", {"box": '{"sizes": "[1]"}', "spare": "null", "level": "2", "note": "7"}),
            ("raw", {"on": "True", "any": "[]", "n": "3"}),
            ("raw", {"n": "[3]"}),
        ),
        text("Packed."),
    )
    run("go", [pack, raw])
    assert endpoint.results[:2] == [[[1], None, 2, "7"], {"on": True, "any": "[]", "n": 3}]
    assert "Invalid arguments" in endpoint.results[2]["error"]


def test_values_are_mended_behind_any_reference_and_in_pythons_spelling(run, endpoint):
    properties = {
        "description": {"type": "array", "items": {"type": "integer"}},
        "first": {"$ref": "#/properties/description/items"},
        "either": {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    }
    schema = {"description": "Sizes.", "properties": properties}
    raw = tool(name="raw", parameters=schema)(lambda **values: values)
    sent = {"description": "['1']", "first": "2", "either": "{'a': None}"}
    endpoint.play(calls(("raw", sent)), text("Done."))
    run("go", [raw])
    assert endpoint.results == [{"description": [1], "first": 2, "either": {"a": None}}]
