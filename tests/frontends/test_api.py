import asyncio

import pytest

from agent_cli import Agent, AgentError, tool
from tests.support.replies import Raw, calls, delta, text


def test_the_conversation_goes_on_after_a_break(endpoint):
    async def script():
        async with Agent(base_url=endpoint.url, model="m") as agent:
            async for event in agent.run("One."):
                if event.type == "text":
                    break
            return await agent.ask("Two.")

    endpoint.play(Raw([delta(content="Half"), endpoint.hold]), text("Whole."))
    assert asyncio.run(script()).answer == "Whole."
    assert [m["content"] for m in endpoint.messages[1:]] == ["One.", "Half", "Two."]


def test_consent_comes_from_approve(run, endpoint):
    @tool(confirm=True)
    def pay(amount: int):
        return "paid"

    endpoint.play(calls(("pay", {"amount": 1}), ("pay", {"amount": 99})), text("Done."))
    result = run(tools=[pay], approve=lambda name, arguments: arguments["amount"] < 10)[-1]
    assert [call["status"] for call in result.tool_calls] == ["ok", "denied"]


def test_a_wrong_setting_raises(run):
    with pytest.raises(AgentError, match="Did you mean temperature"):
        run(temprature=1)


def test_one_agent_takes_one_turn_at_a_time(endpoint):
    async def script():
        async with Agent(base_url=endpoint.url, model="m") as agent:
            return await asyncio.gather(agent.ask("a"), agent.ask("b"), return_exceptions=True)

    endpoint.play(text("Hi."))
    first, second = asyncio.run(script())
    assert (first.answer, "busy" in str(second)) == ("Hi.", True)
