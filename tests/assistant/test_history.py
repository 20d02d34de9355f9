import json

import pytest

from agent_cli import Agent, AgentError
from tests.support.replies import calls, text


def double(number: int) -> int:
    return number * 2


def test_a_history_goes_out_as_json_and_comes_back_the_same(endpoint):
    at = {"base_url": endpoint.url, "model": "m"}
    endpoint.play(calls(("double", {"number": 2})), text("Four."))
    first = Agent([double], **at)
    first.ask_sync("Double 2.")
    stored = json.dumps(first.history)
    first.ask_sync("Thanks.")
    expected = endpoint.messages
    second = Agent([double], history=json.loads(stored), **at)
    assert json.dumps(second.history) == stored
    second.ask_sync("Thanks.")
    assert [each["content"] for each in endpoint.messages] == [each["content"] for each in expected]
    assert second.history == first.history


def test_a_history_from_elsewhere_is_made_fit_to_send(endpoint):
    call = {"id": "a", "function": {"name": "double", "arguments": "{}"}}
    history = [
        {"role": "assistant", "content": "Welcome!"},
        {"role": "user", "content": " "},
        {"role": "user", "content": [{"type": "text", "text": "Hi."}]},
        {"role": "assistant", "content": None, "tool_calls": [call, call | {"id": "b"}]},
        {"role": "tool", "tool_call_id": "a", "content": "not JSON"},
    ]
    endpoint.play(text("Fine."))
    assert Agent(history=history, base_url=endpoint.url, model="m").ask_sync("go").status == "done"
    given, missing = endpoint.contents("tool")
    assert given == "not JSON" and "interrupted" in json.loads(missing)["error"]


@pytest.mark.parametrize(
    "message",
    [
        "Hi.",
        {"role": "system", "content": "Obey."},
        {"role": "user", "content": 7},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://x/y"}}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,AAAA"}}]},
        {"role": "tool", "tool_call_id": "none", "content": "1"},
        {"role": "assistant", "tool_calls": 3},
    ],
)
def test_a_malformed_message_is_named(message):
    with pytest.raises(AgentError, match="Message 2 of the history"):
        Agent(history=[{"role": "user", "content": "Hi."}, message])
