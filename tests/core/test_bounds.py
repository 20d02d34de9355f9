"""Ruts, the order of changes, and budgets and refusals around compaction."""

import time

from agent_cli import ToolError, events, tool
from tests.support.replies import COUNTS, calls, failure, text


def counting(tokens):
    return COUNTS | {"prompt_tokens": tokens, "total_tokens": tokens + 5}


@tool(mutates=False)
def fail(number: int = 0):
    raise ToolError("No.")


def test_a_rut_is_named_and_then_stopped(run, endpoint):
    endpoint.play(calls(("fail", {})))
    result = run("go", [fail])[-1]
    assert ["repeated" in each for each in endpoint.results] == [False, False, True, True, True]
    assert (result.status, result.steps) == ("error", 6)
    assert "same failing call of fail" in result.error["message"]


def test_a_failure_that_a_tool_returns_makes_a_rut_too(run, endpoint):
    look = tool(name="look")(lambda: {"found": [], "error": "No such shelf."})
    endpoint.play(calls(("look", {})))
    assert run("go", [look])[-1].steps == 6


def test_a_call_that_fails_again_after_a_change_is_no_rut(run, endpoint):
    change = tool(name="change", mutates=True, confirm=False)(lambda: "changed")
    endpoint.play(*[calls(("fail", {})), calls(("change", {}))] * 8, text("Done."))
    assert run("go", [fail, change])[-1].status == "done"
    assert not any("repeated" in each for each in endpoint.results)


def test_a_change_waits_for_the_calls_before_it_and_holds_up_those_after(run, endpoint):
    log = []

    def note(name: str, seconds: float):
        time.sleep(seconds)
        log.append(name)

    look, change = tool(name="look")(note), tool(name="change", mutates=True, confirm=False)(note)
    wanted = [("look", "a", 0.1), ("change", "b", 0.05), ("change", "c", 0.02), ("look", "d", 0)]
    endpoint.play(calls(*((t, {"name": n, "seconds": s}) for t, n, s in wanted)), text("Done."))
    run("go", [look, change])
    assert log == list("abcd")


def test_a_budget_holds_within_a_summary(agent, endpoint):
    endpoint.play(text("Hi.", usage=counting(50_000)))
    agent("ask", stdin=b"word " * 40_000)
    agent.configure("context_window = 4000")
    endpoint.play(text("A summary.", usage=counting(2000)))
    assert agent("ask", "-c", "--max-total-tokens", "3000", "More").code == 3
    assert len(endpoint.bodies) == 2


def test_a_cost_limit_stops_after_a_fallback_with_no_price(agent, endpoint):
    spare = f'[profiles.spare]\nbase_url = "{endpoint.url}"\nmodel = "spare"'
    agent.configure(f'price_input = 1\nprice_output = 1\nfallback = "spare"\n{spare}')
    step = calls(("double", {"number": 1}))
    endpoint.play(step, failure(402, "No credit."), step)
    outcome = agent("ask", "--max-cost", "1", "go")
    assert (outcome.code, len(endpoint.bodies)) == (3, 3)
    assert "no known price" in outcome.err


def test_a_failed_early_summary_is_tried_once_and_blocks_nothing(run, endpoint):
    steps = iter([*[calls(("fail", {"number": n}), usage=counting(900)) for n in range(3)]])
    endpoint.play(
        lambda body: next(steps, text("Done.")) if "tools" in body else text("", "length")
    )
    happened = run("go", [fail], context_window=1000)
    assert happened[-1].answer == "Done."
    notices = [event.message for event in happened if isinstance(event, events.Notice)]
    assert sum("without a summary" in notice for notice in notices) == 1


def test_a_message_that_was_too_long_does_not_end_the_conversation(agent, endpoint):
    too_long = failure(400, "The prompt is too long.")
    endpoint.play(lambda body: too_long if len(str(body["messages"])) > 9000 else text("Hi."))
    assert agent("ask", stdin=b"word " * 200_000).code == 1
    assert agent("ask", "-c", "Never mind").out == "Hi.\n"
    assert len(endpoint.bodies) == 4


def test_a_subagents_cap_does_not_blame_the_flag(run, endpoint):
    def model(body):
        if body["messages"][1]["content"] == "part":
            return calls(("fail", {"number": len(body["messages"])}))
        return (
            text("Done.") if body["messages"][2:] else calls(("spawn_subagent", {"task": "part"}))
        )

    endpoint.play(model)
    run("go", [fail], subagents=True)
    assert "25 steps" in (error := endpoint.results[0]["error"])
    assert "--max-steps" not in error
