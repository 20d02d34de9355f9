import json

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
    assert run("Read the book.", [read])[-1].answer == "Read it all."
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


def test_a_single_message_that_is_too_long(run, endpoint):
    endpoint.play(OVERFLOW)
    *events, result = run("word " * 1000, context_window=100)
    assert "may miss a part" in events[1].message
    assert "Send less" in result.error["message"]
    assert len(endpoint.bodies) == 1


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
