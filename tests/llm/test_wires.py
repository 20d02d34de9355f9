import json

import pytest

from tests.llm.native import call, event, reply, say, think
from tests.support.replies import Raw, failure, json_reply


def note(word: str = "") -> str:
    return word


@pytest.mark.parametrize("stream", [True, False])
def test_a_round_trip_means_the_same_on_every_wire(run, endpoint, wire, stream):
    first = think("Hm.", "SEAL"), say("Looking."), call("note", word="a"), call("nope", "call_2")
    endpoint.play(reply(wire, *first), reply(wire, say("Done.")))
    *events, result = run(tools=[note], wire=wire, stream=stream)
    assert (result.answer, result.reasoning) == ("Done.", "Hm.")
    assert [(c["status"], c["arguments"]) for c in result.tool_calls] == [
        ("ok", {"word": "a"}),
        ("error", {}),
    ]
    assert (result.usage.input_tokens, result.usage.output_tokens) == (100, 10)
    assert "".join(e.text for e in events if e.type == "text") == "Looking.Done."
    assert "SEAL" in json.dumps(endpoint.bodies[1])


def test_a_reply_that_was_cut_off_runs_no_call(run, endpoint, wire):
    endpoint.play(reply(wire, call("note"), cut=True))
    result = run(tools=[note], wire=wire)[-1]
    assert (result.status, result.tool_calls) == ("truncated", [])


def test_the_fallback_gets_no_signed_reasoning(run, endpoint, wire):
    first = reply(wire, think("Hm.", "SEAL"), call("note"))
    endpoint.play(first, failure(402, "Spent."), reply(wire, say("Done.")))
    assert run(tools=[note], wire=wire, fallback="spare")[-1].model == "spare"
    assert "SEAL" not in json.dumps(endpoint.bodies[-1])


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("wire", "settings", "expected"),
    [
        ("responses", {}, {"reasoning": None, "prompt_cache_key": None, "cache_control": None}),
        ("responses", {"reasoning": "max"}, {"reasoning": {"effort": "max", "summary": "auto"}}),
        ("responses", {"reasoning": "off"}, {"reasoning": {"effort": "none"}}),
        ("responses", {"max_tokens": 3}, {"max_output_tokens": 16}),
        ("responses", {"tool_choice": "none"}, {"tool_choice": "none"}),
        (
            "responses",
            {"tool_choice": "note"},
            {"tool_choice": {"type": "function", "name": "note"}},
        ),
        ("responses", {"provider": "vllm", "reasoning": "off"}, {"reasoning": {"effort": "none"}}),
        ("messages", {}, {"max_tokens": 32000, "cache_control": {"type": "ephemeral"}}),
        ("messages", {"cache_marks": False}, {"cache_control": None}),
        ("messages", {"tool_choice": "none"}, {"tool_choice": {"type": "none"}}),
        ("messages", {"tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
        (
            "messages",
            {"reasoning": "on", "temperature": 0},
            {"thinking": ADAPTIVE, "temperature": None},
        ),
        ("messages", {"reasoning": "minimal"}, {"output_config": {"effort": "low"}}),
        (
            "messages",
            {
                "reasoning": "max",
                "thinking_budget": True,
                "max_tokens": 4000,
                "tool_choice": "note",
            },
            {"thinking": {"type": "enabled", "budget_tokens": 3000}, "tool_choice": None},
        ),
        (
            "messages",
            {"reasoning": "on", "thinking_budget": True, "max_tokens": 1024},
            {"thinking": {"type": "disabled"}},
        ),
    ],
)
def test_settings_in_each_wires_form(run, endpoint, wire, settings, expected):
    is_forced = settings.get("tool_choice") in ("note", "required")
    endpoint.play(*[reply(wire, call("note"))] * is_forced, reply(wire, say("Hi.")))
    assert run(tools=[note], wire=wire, **settings)[-1].answer == "Hi."
    assert {name: endpoint.bodies[0].get(name) for name in expected} == expected


@pytest.mark.parametrize(("temperature", "version"), [(None, "2026-10-21"), (0.5, "2023-06-01")])
def test_a_temperature_goes_under_the_version_that_takes_it(run, endpoint, temperature, version):
    endpoint.play(reply("messages", say("Hi.")))
    run(wire="messages", temperature=temperature)
    assert endpoint.headers[0]["anthropic-version"] == version


@pytest.mark.parametrize(("wire", "field"), [("responses", "text"), ("messages", "output_config")])
def test_a_schema_is_sent_as_a_format_until_that_is_refused(agent, endpoint, wire, field):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
    (agent.cwd / "s.json").write_text(json.dumps(schema))
    endpoint.play(failure(400, f"{field}.format.schema: no minimum"), reply(wire, say('{"n": 2}')))
    assert agent("ask", "--wire", wire, "--schema", "s.json", "go").json == {"n": 2}
    first, second = (body.get(field, {}).get("format", {}) for body in endpoint.bodies)
    assert first["schema"]["properties"]["n"]["type"] == "integer"
    assert "schema" not in second


def test_commentary_is_shown_but_is_not_the_answer(run, endpoint):
    endpoint.play(reply("responses", say("Wait.") | {"phase": "commentary"}, say("42")))
    *events, result = run(wire="responses")
    assert "".join(e.text for e in events if e.type == "text") == "Wait.\n\n42"
    assert result.answer == "42"


OPEN_CALL = {"type": "function_call", "call_id": "1", "name": "note", "arguments": ""}
COMPLETED = event("response.completed", response={"output": []})
OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("responses", [event("response.output_text.delta", delta="Lost"), "data: [DONE]\n\n"]),
        ("responses", [event("response.output_item.added", item=OPEN_CALL), COMPLETED]),
        ("responses", [event("error", code="server_error", message="Oops.")]),
        ("responses", [event("response.failed", response={"error": {"code": "server_error"}})]),
        ("messages", [event("message_start", message={}), event("error", error=OVERLOADED)]),
        ("messages", [event("message_delta", delta={"stop_reason": "schema_enforcement_failed"})]),
    ],
)
def test_a_reply_that_fails_in_mid_stream_is_retried(run, endpoint, wire, events):
    endpoint.play(Raw(events), reply(wire, say("Whole.")))
    result = run(tools=[note], wire=wire)[-1]
    assert (result.answer, result.tool_calls) == ("Whole.", [])


def test_encrypted_reasoning_that_comes_only_with_the_end_is_kept(run, endpoint):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    items = [thought, OPEN_CALL | {"id": "fc_1"}]
    done = [event("response.output_item.done", output_index=n, item=i) for n, i in enumerate(items)]
    final = {"output": [thought | {"encrypted_content": "SEAL"}, items[1]]}
    endpoint.play(
        Raw([*done, event("response.completed", response=final)]), reply("responses", say("Hi."))
    )
    run(tools=[note], wire="responses")
    assert endpoint.bodies[1]["input"][1]["encrypted_content"] == "SEAL"


@pytest.mark.parametrize(
    ("wire", "complaint", "gone", "kept"),
    [
        (
            "responses",
            "Verify your organization to generate reasoning summaries.",
            "summary",
            "effort",
        ),
        ("responses", "Encrypted content is not supported with this model.", "include", "effort"),
        ("responses", "Unsupported parameter: 'reasoning.effort'.", "effort", "include"),
        ("messages", "cache_control: Extra inputs are not permitted", "cache_control", "adaptive"),
        (
            "messages",
            "adaptive thinking is not supported on this model",
            "adaptive",
            "budget_tokens",
        ),
        ("messages", "This model does not support the effort parameter.", "effort", "adaptive"),
        ("messages", "max_tokens: 32000 > 8192, which is the maximum allowed", "32000", "4096"),
    ],
)
def test_only_the_rejected_field_is_dropped(run, endpoint, wire, complaint, gone, kept):
    endpoint.play(failure(400, complaint), reply(wire, call("note")), reply(wire, say("Hi.")))
    assert run(tools=[note], wire=wire, reasoning="high", system="Be brief.")[-1].answer == "Hi."
    before, *after = map(json.dumps, endpoint.bodies)
    assert gone in before
    assert [(gone in body, kept in body) for body in after] == [(False, True)] * 2


@pytest.mark.parametrize(
    "complaint",
    [
        "messages.1.content.0: Invalid `signature` in `thinking` block. It is bound.",
        "`thinking` blocks in the latest assistant message cannot be modified.",
        "The prefix has changed. See thinking.block_binding.",
    ],
)
def test_bound_reasoning_survives_a_change_of_what_came_before(agent, endpoint, complaint):
    script = [
        reply("messages", think("Hm.", "OLD"), say("One.")),
        reply("messages", think("Ha.", "NEW"), call("nope")),
        reply("messages", say("Two.")),
    ]
    endpoint.play(
        lambda body: failure(400, complaint) if "OLD" in str(body) else script.pop(0)(body)
    )
    agent.configure('wire = "messages"\nreasoning = "on"')
    agent("ask", "go")
    assert agent("ask", "--continue", "--system", "Other rules.", "more").out == "Two.\n"
    assert len(endpoint.bodies) == 4
    assert "NEW" in str(endpoint.messages)
    assert endpoint.bodies[-1]["thinking"] == ADAPTIVE


def test_a_spending_cap_is_not_retried(run, endpoint):
    error = {"message": "Capped.", "details": {"error_code": "enforced_spend_limit_reached"}}
    endpoint.play(json_reply({"type": "error", "error": error}, 429))
    assert "quota" in run(wire="messages")[-1].error["message"]
    assert len(endpoint.bodies) == 1


def test_a_path_that_is_not_served_says_which_wire_to_try(run, endpoint):
    del endpoint.checks["/v1/responses"]
    assert 'wire="chat"' in run(wire="responses")[-1].error["message"]
