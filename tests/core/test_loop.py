import asyncio
import contextlib
import itertools
import json
import sys
import threading

import pytest

from agent_cli import ToolError, tool
from tests.support.replies import Raw, calls, delta, ending, text


def double(number: int) -> int:
    """Double a number."""
    return number * 2


TWO = ("double", {"number": 2})


def test_a_call_and_its_answer(run, endpoint):
    endpoint.play(calls(TWO, reasoning_content="Hm."), text("Four."))
    *events, result = run(tools=[double])
    kinds = "step reasoning reply_end tool_call tool_result step text reply_end"
    assert [event.type for event in events] == kinds.split()
    assert (result.status, result.answer, result.reasoning) == ("done", "Four.", "Hm.")
    assert (result.steps, result.usage.input_tokens, result.usage.cached_tokens) == (2, 100, None)
    assert [(c["name"], c["result"], c["status"]) for c in result.tool_calls] == [
        ("double", 4, "ok")
    ]


def test_a_hundred_calls_run_at_once_and_answer_in_order(run, endpoint):
    everyone = threading.Barrier(100, timeout=30)

    def meet(number: int) -> int:
        everyone.wait()
        return number

    endpoint.play(calls(*(("meet", {"number": n}) for n in range(100))), text("Met."))
    run(tools=[meet])
    assert endpoint.results == list(range(100))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("doubel", {}), "Did you mean double?"),
        (("a name with spaces", {}), "No tool named"),
        (("double", {"number": "many"}), "number: Input should be a valid integer"),
        (("double", {"number": 1, "more": 2}), "more: Extra inputs"),
        (("double", '{"number": '), "must be a JSON object"),
        (("double", "[1]"), "must be a JSON object"),
        (("double", '{"number": NaN}'), "must be a JSON object"),
        (("fail", {"how": "raise"}), "KeyError: 'gone'"),
        (("fail", {"how": "exit"}), "sys.exit(3)"),
        (("fail", {"how": "stop"}), "StopIteration"),
        (("fail", {"how": "politely"}), "Try less."),
        (("leave", {}), "sys.exit(4)"),
        (("cancel", {}), "CancelledError"),
        (("hang", {}), "time limit of 0.05 s"),
    ],
)
def test_a_failure_is_a_result(run, endpoint, call, expected):
    def fail(how: str):
        if how == "exit":
            sys.exit(3)
        raise {"raise": KeyError("gone"), "stop": StopIteration()}.get(how, ToolError("Try less."))

    async def cancel():
        raise asyncio.CancelledError

    @tool(timeout=0.05)
    async def hang():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def leave():
        sys.exit(4)

    endpoint.play(calls(call, TWO), text("Sorry."))
    assert run(tools=[double, fail, cancel, hang, leave])[-1].status == "done"
    assert expected in endpoint.results[0]["error"]
    assert endpoint.results[1] == 4


def test_the_prefix_never_changes(run, endpoint):
    endpoint.play(calls(TWO, reasoning_content="One."), calls(TWO), text("Done."))
    run(tools=[double])
    for before, after in itertools.pairwise(endpoint.bodies):
        assert json.dumps(after["messages"]).startswith(json.dumps(before["messages"])[:-1])
        assert after["tools"] == before["tools"]
    assert endpoint.bodies[-1].keys() == {"model", "messages", "tools", "stream", "stream_options"}


def test_the_step_limit(run, endpoint):
    endpoint.play(calls(TWO))
    result = run(tools=[double], max_steps=3)[-1]
    assert (result.status, len(endpoint.bodies)) == ("step_limit", 3)


@pytest.mark.parametrize(
    ("settings", "requests", "advice"),
    [
        ({"max_total_tokens": 100}, 2, "max_total_tokens"),
        ({"max_cost": 0.00012, "price_input": 1, "price_output": 0}, 3, "max_cost"),
        ({"max_cost": 5}, 1, "price_input"),
    ],
)
def test_budgets(run, endpoint, settings, requests, advice):
    endpoint.play(calls(TWO))
    result = run(tools=[double], **settings)[-1]
    assert (result.status, len(endpoint.bodies)) == ("budget_limit", requests)
    assert advice in result.error["message"]


@pytest.mark.parametrize(
    ("reply", "status", "advice"),
    [
        (calls(TWO, reason="length"), "truncated", "max_tokens"),
        (text("", "length", reasoning_content="Well"), "truncated", 'reasoning="off"'),
        (calls(TWO, reason="content_filter"), "error", "filtered"),
        (Raw([delta(refusal="No."), ending()]), "error", "refused"),
        (text(" \n"), "error", "empty"),
    ],
)
def test_a_reply_that_is_not_whole_runs_nothing(run, endpoint, reply, status, advice):
    endpoint.play(reply)
    result = run(tools=[double])[-1]
    assert (result.status, result.tool_calls) == (status, [])
    assert advice in result.error["message"]


def test_a_named_tool_is_forced_once_and_can_be_offered_alone(run, endpoint):
    def other():
        return "ran"

    endpoint.play(calls(TWO, ("other", {})), text("Done."))
    run(tools=[double, other], tool_choice="double", only_chosen_tool=True)
    first, second = endpoint.bodies
    assert first["tool_choice"]["function"]["name"] == "double"
    assert (len(first["tools"]), len(second["tools"]), "tool_choice" in second) == (1, 2, False)
    assert "error" in endpoint.results[1]


def test_a_forced_call_that_is_not_made_is_asked_for_again(run, endpoint):
    endpoint.play(text("No need."), calls(("double", {"number": 2})), text("Four."))
    assert run(tools=[double], tool_choice="required")[-1].answer == "Four."
    assert [body.get("tool_choice") for body in endpoint.bodies] == ["required", "required", None]


def test_a_forced_call_that_is_never_made_is_an_error(run, endpoint):
    endpoint.play(text("No need."))
    result = run(tools=[double], tool_choice="double")[-1]
    assert (result.status, len(endpoint.bodies)) == ("error", 3)
    assert "without calling double" in result.error["message"]


def test_none_runs_nothing_even_if_the_model_calls(run, endpoint):
    endpoint.play(calls(TWO), text("Fine."))
    run(tools=[double], tool_choice="none")
    assert [body["tool_choice"] for body in endpoint.bodies] == ["none", "none"]
    assert "error" in endpoint.results[0]


def test_subagents_start_afresh_work_together_and_count(run, endpoint):
    both = threading.Barrier(2, timeout=30)

    def reply(body):
        names = [t["function"]["name"] for t in body["tools"]]
        answered = body["messages"][-1]["role"] == "tool"
        if "spawn_subagent" in names:
            tasks = [("spawn_subagent", {"task": task}) for task in "ab"]
            return text("All done.") if answered else calls(*tasks)
        if answered:
            return text(f"{body['messages'][1]['content']} done")
        both.wait()
        return calls(("guarded", {}))

    @tool(confirm=True)
    def guarded():
        return "ran"

    endpoint.play(reply)
    events = run(tools=[guarded], subagents=True)
    nested = [e.event for e in events if e.type == "subagent" and e.event.type == "tool_result"]
    assert [result.status for result in nested] == ["denied", "denied"]
    assert endpoint.results == ["a done", "b done"]
    assert events[-1].usage.input_tokens == 6 * 50


def test_a_subagent_is_bounded(run, endpoint):
    endpoint.play(calls(("spawn_subagent", {"task": "loop"})), calls(TWO), calls(TWO), text("Oh."))
    assert run(tools=[double], subagents=True, max_steps=2)[-1].answer == "Oh."
    assert "2 steps" in endpoint.results[0]["error"]
