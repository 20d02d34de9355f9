"""Tools that the provider runs itself, such as its web search."""

import pytest

from tests.llm import native
from tests.support.replies import Raw, json_reply, text

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
PAGE = {"url": "https://birds.example/heron", "title": "Grey heron"}
USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "a"}}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [PAGE | {"encrypted_content": "sealed"}],
}
CITATION = PAGE | {"type": "web_search_result_location", "encrypted_index": "sealed"}
ANSWER = {"type": "text", "text": "Still.", "citations": [CITATION]}


def message(*blocks, stop="end_turn"):
    return json_reply({"type": "message", "content": blocks, "stop_reason": stop})


@pytest.fixture
def agent(agent, endpoint):
    """Its profile has a provider's tool. A paused reply may end a request's messages."""
    agent.configure('provider_tools = [{ type = "web_search_20250305", name = "web_search" }]')
    endpoint.checks |= dict.fromkeys(["/v1/messages", "/v1/responses"], lambda body: [])
    return agent


def test_they_stand_beside_ours_except_under_no_tools(agent, endpoint, wire):
    endpoint.play(native.reply(wire, native.say("Hi.")))
    agent("ask", "--wire", wire, "go")
    agent("ask", "--wire", wire, "--no-tools", "go")
    with_tools, without = endpoint.bodies
    assert (with_tools["tools"][-1], len(with_tools["tools"]) > 1) == (SEARCH, True)
    assert "tools" not in without


def test_another_provider_does_not_get_them(agent, endpoint):
    agent.env["GROQ_API_KEY"] = "key"
    endpoint.play(text("Hi."))
    agent("ask", "--provider", "groq", "--base-url", endpoint.url, "--model", "m", "go")
    assert SEARCH not in endpoint.bodies[0]["tools"]


def test_a_paused_turn_goes_on_and_its_blocks_go_back_unchanged(agent, endpoint):
    streamed = [
        native.event("content_block_start", index=0, content_block=USE | {"input": {}}),
        native.event("content_block_delta", index=0, delta={"partial_json": '{"query": "a"}'}),
        native.event("message_delta", delta={"stop_reason": "pause_turn"}),
        native.event("message_stop"),
    ]
    endpoint.play(Raw(streamed), message(FOUND, ANSWER))
    outcome = agent("ask", "--wire", "messages", "go")
    assert (outcome.out, PAGE["url"] in outcome.err) == ("Still.\n", True)
    assert endpoint.messages[-1] == {"role": "assistant", "content": [USE]}
    agent("ask", "--wire", "messages", "--continue", "more")
    assert endpoint.messages[1] == {"role": "assistant", "content": [USE, FOUND, ANSWER]}


def test_an_endless_pause_meets_the_step_limit_and_can_be_left(agent, endpoint):
    endpoint.play(message(USE, stop="pause_turn"))
    assert agent("ask", "--wire", "messages", "--max-steps", "2", "go").code == 3
    endpoint.play(message(ANSWER))
    assert agent("ask", "--wire", "messages", "--continue", "other").code == 0
    assert "server_tool_use" not in str(endpoint.messages)
    assert all(each["content"] for each in endpoint.messages)


def test_a_search_item_goes_back_after_its_reasoning_and_to_no_other_model(agent, endpoint):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {}}
    cited = {"text": "Still.", "annotations": [PAGE | {"type": "url_citation"}]}
    said = {"type": "message", "id": "msg_1", "content": [cited]}
    endpoint.play(json_reply({"output": [reasoning, search, said]}))
    assert PAGE["url"] in agent("ask", "--wire", "responses", "go").err
    agent("ask", "--wire", "responses", "--continue", "more")
    assert endpoint.bodies[-1]["input"][1:3] == [reasoning, search]
    agent("ask", "--wire", "responses", "--continue", "--model", "other", "more")
    assert "ws_1" not in str(endpoint.bodies[-1]["input"])


@pytest.mark.parametrize("kind", ["url_citation", "web_search_citation"])
def test_the_sources_of_a_chat_reply_are_shown_once(agent, endpoint, kind):
    endpoint.play(text("Still.", annotations=[{"type": kind, kind: PAGE}] * 2))
    outcome = agent("ask", "go")
    assert (outcome.out, outcome.err.count(PAGE["url"])) == ("Still.\n", 1)


def test_a_long_decimal_in_arguments_that_come_as_an_object_keeps_its_digits(agent, endpoint):
    call = '{"type": "tool_use", "id": "a", "name": "pay", "input": {"n": 0.12345678901234567891}}'
    whole = f'{{"type": "message", "content": [{call}], "stop_reason": "tool_use"}}'
    endpoint.play(Raw([whole]), message(ANSWER))
    assert "0.12345678901234567891" in agent("ask", "--wire", "messages", "--json", "go").out
