import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

from agent_cli import Agent, AgentError, Image, tool
from tests.sources.mcp.helpers import fake
from tests.support.replies import Raw, calls, delta, text
from tests.toolbox.samples import PNG


@pytest.fixture
def make(endpoint, agent, monkeypatch):
    """Makes an Agent, for a user who has a default profile and plugins."""
    monkeypatch.chdir(agent.cwd)
    monkeypatch.setenv("HOME", str(agent.home))
    endpoint.play(text("Hi."))
    return Agent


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


def test_by_default_a_script_gets_nothing_of_the_users_and_leaves_nothing(make, agent, endpoint):
    Path("AGENTS.md").write_text("Speak of herons.")
    assert make().ask_sync("Go.").conversation is None
    assert (endpoint.tools, "herons" in str(endpoint.messages), agent.saved()) == ({}, False, [])
    make(project=True).ask_sync("Go.")
    assert (endpoint.tools, "herons" in str(endpoint.messages)) == ({}, True)
    make(configured_tools=True).ask_sync("Go.")
    assert {"double", "calculate"} <= endpoint.tools.keys()


def test_the_toolbox_and_sources_by_name_or_from_the_script(make, agent, endpoint):
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("create table orders (id)")
    agent.configure('[commands]\nhello = "echo hello"\nother = "echo other"')
    endpoint.play(calls(("shop_query", {"sql": "select 6 * 7"})), text("42."))
    script = make(toolbox=["calculate"], sources=["hello"], sqlite={"shop": Path("shop.db")})
    assert "42" in str(script.ask_sync("Go.").tool_calls[0]["result"])
    assert {name for name in endpoint.tools if "shop" not in name} == {"calculate", "hello"}


def test_rules_bind_the_toolbox(make, endpoint):
    writes = [("write_file", {"path": name, "content": "x"}) for name in ("a.txt", "b.txt", "c.md")]
    endpoint.play(calls(*writes), text("Done."))
    script = make(toolbox=["work"], allow=["write_file(*.txt)"], deny=["write_file(b.txt)"])
    statuses = [call["status"] for call in script.ask_sync("Go.").tool_calls]
    assert statuses == ["ok", "denied", "denied"]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_the_sandbox(make, agent, endpoint):
    command = f"touch inside; touch {agent.home}/outside"
    endpoint.play(calls(("run_shell", {"command": command})), text("Done."))
    make(toolbox=["run_shell"], sandbox=True).ask_sync("Go.")
    assert (Path("inside").exists(), (agent.home / "outside").exists()) == (True, False)


@pytest.mark.parametrize(("save", "is_undone"), [(None, True), (False, False)])
def test_a_sandboxed_change_can_be_undone_unless_nothing_may_be_saved(
    make, agent, endpoint, save, is_undone
):
    Path("notes").write_text("Mine.")
    endpoint.play(calls(("run_shell", {"command": "rm notes"})), text("Done."))
    result = make(toolbox=["run_shell"], sandbox=True, save=save).ask_sync("Go.")
    assert (result.status, Path("notes").exists(), agent.saved()) == ("done", False, [])
    agent("undo", "--yes")
    assert Path("notes").exists() == (agent.home / "checkpoints").exists() == is_undone


class Trip(BaseModel):
    city: str
    day: date

    @field_validator("city")
    @classmethod
    def known(cls, city):
        if city != "Oslo":
            raise ValueError("we only go to Oslo")
        return city


def test_a_model_as_the_schema_gives_an_instance_and_its_validators_correct(make, endpoint):
    trips = (text(f'{{"city": "{city}", "day": "2026-01-02"}}') for city in ("Rome", "Oslo"))
    endpoint.play(*trips, text("Plain."))
    script = make()
    assert script.ask_sync("Go.", schema=Trip).data == Trip(city="Oslo", day=date(2026, 1, 2))
    assert "we only go to Oslo" in endpoint.contents("user")[-1]
    assert script.ask_sync("Now in words.").status == "done"


@pytest.mark.parametrize("schema", ["n: integer", {"required": ["n"]}, Path("schema.json")])
def test_other_kinds_of_schema(make, endpoint, schema):
    Path("schema.json").write_text('{"required": ["n"]}')
    endpoint.play(text("{}"), text('{"n": 1}'))
    assert make().ask_sync("Go.", schema=schema).data == {"n": 1}


def test_attachments(make, endpoint):
    Path("notes.txt").write_text("A heron.")
    make().ask_sync("Go.", attach=[Path("notes.txt"), Image(PNG)])
    words, picture = endpoint.contents("user")[0]
    assert ("A heron." in words["text"], picture["type"]) == (True, "image_url")
    make().ask_sync("Go.", attach="notes.txt")
    assert "A heron." in endpoint.contents("user")[0]


@pytest.mark.parametrize(
    ("options", "asking", "message"),
    [
        ({"toolbox": ["calculat"]}, {}, "Did you mean calculate"),
        ({"sources": ["shop"]}, {}, "is not in the config"),
        ({"sqlite": "shop.db"}, {}, "'sqlite' .* must be a table"),
        ({"sqlite": {"shop": "gone.db"}}, {}, "gone.db"),
        ({"mcp": {"clock": {"command": object()}}}, {}, "with plain values"),
        ({"mcp": {"clock": "no-such-program"}}, {}, "no-such-program"),
        ({"replay": "gone.jsonl"}, {}, "Cannot read .*gone.jsonl"),
        ({"record": "a", "replay": "b"}, {}, "not both"),
        ({"resume": "gone"}, {}, "No conversation has"),
        ({}, {"attach": "gone.txt"}, "Cannot read gone.txt"),
        ({}, {"schema": {"city": "Oslo"}}, "would let any answer pass"),
        ({}, {"schema": Agent}, "The schema cannot be used"),
        ({}, {"schema": Trip(city="Oslo", day=date.min)}, "The schema cannot be used"),
    ],
)
def test_a_mistake_raises_before_any_request(make, endpoint, options, asking, message):
    with pytest.raises(AgentError, match=message):
        make(**options).ask_sync("Go.", **asking)
    assert endpoint.bodies == []


@pytest.mark.parametrize("save", [None, True])
def test_an_agent_that_is_entered_again_goes_on(make, agent, endpoint, save):
    async def ask(prompt):
        async with script:
            return await script.ask(prompt)

    script = make(save=save)
    assert asyncio.run(ask("One.")).conversation == asyncio.run(ask("Two.")).conversation
    assert (endpoint.contents("user"), len(agent.saved())) == (["One.", "Two."], bool(save))


def test_a_script_and_the_command_take_turns_in_a_saved_conversation(make, agent, endpoint):
    script = make(save="trip")
    script.ask_sync("1")
    assert agent("ask", "--resume", "trip", "2").code == 0
    script.ask_sync("3")
    make(resume="trip", save=False).ask_sync("Off the record.")
    make(resume="trip").ask_sync("4")
    make(resume=True).ask_sync("5")
    assert (endpoint.contents("user"), len(agent.saved())) == (list("12345"), 1)


def test_a_recorded_script_runs_again_with_no_endpoint(make, agent, endpoint):
    def answers(script):
        return [script.ask_sync(prompt).answer for prompt in ("One.", "Two.")]

    endpoint.play(text("First."), text("Second."))
    live = answers(make(record=Path("replies.jsonl")))
    (agent.home / "config.toml").unlink()
    assert answers(make(replay="replies.jsonl")) == live == ["First.", "Second."]
    assert len(endpoint.bodies) == 2


def test_the_blocking_call_leaves_no_server_running(make, endpoint):
    endpoint.play(calls(("about", {})), text("Done."))
    result = make(mcp={"demo": fake("parent", trust=True)}).ask_sync("Go.")
    assert result.tool_calls[0]["status"] == "ok"
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pids").read_text().split()[0]), 0)


def test_the_blocking_call_says_what_to_do_in_an_event_loop(make):
    async def script():
        make().ask_sync("Go.")

    with pytest.raises(AgentError, match=r"await agent\.ask"):
        asyncio.run(script())
