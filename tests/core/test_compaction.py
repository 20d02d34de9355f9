import json
from functools import partial

import pytest

from agent_cli import tool
from tests.support.replies import calls, failure, text

OVERFLOW = failure(400, "This model's maximum context length is 9 tokens.")


def is_summary(body):
    return body["messages"][0]["content"].startswith("Summarise")


def read(size: int) -> str:
    return "x" * size


def test_an_overflow_within_a_turn_keeps_the_request(run, endpoint):
    script = [*[calls(("read", {"size": 3000}))] * 6, text("Read it all.")]

    def small_model(body):
        if len(json.dumps(body["messages"])) > 8000:
            return OVERFLOW
        return text("GIST") if is_summary(body) else script.pop(0)

    endpoint.play(small_model)
    assert run("Read the book.", [read], clear_results=False)[-1].answer == "Read it all."
    assert "GIST" in endpoint.contents("user")[0]
    assert "Read the book." in endpoint.contents("user")[0]


def test_one_result_larger_than_the_context_is_summarised_in_pieces(run, endpoint):
    script = [calls(("read", {"size": 40_000})), text("Got it.")]

    def small_model(body):
        if len(json.dumps(body["messages"])) > 8000:
            return OVERFLOW
        return text("GIST") if is_summary(body) else script.pop(0)

    endpoint.play(small_model)
    assert run(tools=[read])[-1].answer == "Got it."


def test_a_known_limit_is_never_reached(run, endpoint):
    crowded = {"prompt_tokens": 900, "completion_tokens": 5}
    endpoint.play(calls(("read", {"size": 400}), usage=crowded), text("GIST"), text("Done."))
    result = run(tools=[read], context_window=1000)[-1]
    assert [is_summary(body) for body in endpoint.bodies] == [False, True, False]
    assert (result.answer, result.steps, result.usage.input_tokens) == ("Done.", 2, 1000)


@pytest.mark.parametrize("where", ["prompt", "system"])
def test_what_the_model_cannot_read_whole_is_not_sent(run, endpoint, where):
    result = run(**{where: "word " * 1000}, context_window=1000)[-1]
    assert "the model reads 1,000. Send less" in result.error["message"]
    assert endpoint.bodies == []


def test_a_long_request_outlives_a_summary_word_for_word(run, endpoint):
    request = " ".join(f"w{number}" for number in range(400))
    crowded = {"prompt_tokens": 900, "completion_tokens": 5}
    replies = iter([calls(("read", {"size": 400}), usage=crowded), text("Done.")])
    endpoint.play(lambda body: text("GIST") if is_summary(body) else next(replies))
    assert run(request, tools=[read], context_window=1000)[-1].answer == "Done."
    sent = endpoint.bodies[-1]["messages"][1]["content"]
    assert "GIST" in sent and request in sent


def test_a_request_that_leaves_no_room_is_not_answered_from_a_part(run, endpoint):
    endpoint.play(calls(("read", {"size": 1500})), text("Guessed."))
    result = run("word " * 620, tools=[read], context_window=1000, system="Hi.")[-1]
    assert (result.status, len(endpoint.bodies)) == ("error", 1)


def test_the_saved_conversation_keeps_the_full_text(agent, endpoint):
    endpoint.play(text("Noted."), OVERFLOW, text("GIST"), text("Fine."))
    agent("ask", "the first words")
    agent("ask", "-c", "the second words")
    agent("ask", "-c", "the third words")
    assert "the first words" not in str(endpoint.messages)
    assert "GIST" in str(endpoint.messages)
    assert "the first words" in agent("conversations", "export").out


def test_a_summary_that_was_cut_off_replaces_nothing(run, endpoint):
    endpoint.play(calls(("read", {"size": 9})), OVERFLOW, text("The user wan", "length"))
    assert "no whole summary" in run(tools=[read])[-1].error["message"]


def counting(script):
    """A model that follows the script, and reports the true size of each request."""

    def model(body):
        if is_summary(body):
            return text("GIST")
        usage = {"prompt_tokens": len(json.dumps(body)) // 4, "completion_tokens": 5}
        return script.pop(0)(usage=usage)

    return model


def test_old_results_are_cleared_many_at_once_and_stay_cleared(agent, endpoint):
    agent.configure("context_window = 10000\n")
    long = [partial(calls, ("read_file", {"path": "long.txt"}), ids=f"c{n}") for n in range(12)]
    (agent.cwd / "long.txt").write_text("leaf and twig\n" * 300)
    endpoint.play(counting([*long, partial(text, "Done."), partial(text, "More.")]))
    outcome = agent("ask", "--record", "tape.jsonl", "go")
    assert not any(map(is_summary, endpoint.bodies))
    assert 1 <= outcome.err.count("Cleared") <= 2
    cleared = ["removed to make room" in content for content in endpoint.contents("tool")]
    assert cleared == sorted(cleared, reverse=True) and cleared[0] and not cleared[-1]
    before = endpoint.messages
    agent("ask", "-c", "more")
    assert endpoint.messages[: len(before)] == before
    assert agent("conversations", "export").out.count("leaf and twig") == 12 * 300
    assert agent("ask", "--replay", "tape.jsonl", "go").out == "Done.\n"


def test_an_overflow_clears_results_before_it_pays_for_a_summary(run, endpoint):
    script = [*[calls(("read", {"size": 1000}))] * 9, text("Read it all.")]
    endpoint.play(lambda body: OVERFLOW if len(json.dumps(body)) > 9000 else script.pop(0))
    assert run(tools=[read])[-1].answer == "Read it all."
    assert not any(map(is_summary, endpoint.bodies))


def test_a_summary_keeps_the_notices_that_correct_the_system_prompt(run, endpoint):
    reader = tool(mutates=False)(read)
    endpoint.play(calls(("read", {"size": 9})), OVERFLOW, text("GIST"), text("A plan."))
    run("Plan it.", [reader], plan=True)
    (summary,) = endpoint.contents("user")
    assert summary.count("Plan mode is on") == summary.count("Plan it.") == 1
