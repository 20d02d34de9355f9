"""Two assistants in one process share no files, rules, plugin modules or keys."""

import asyncio
import json
import os
import time

import pytest

from agent_cli import Agent, AgentError, tool, working_directory
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import calls, text

COUNTER = """
from agent_cli import tool, working_directory

seen = []

@tool
def where() -> list:
    \"""Say where this ran, each time.\"""
    seen.append(working_directory().name)
    return seen
"""


def project(parent, name):
    root = parent / name
    (root / ".git").mkdir(parents=True)
    (root / "AGENTS.md").write_text(f"Rules of {name}.")
    for file in ("a.txt", "b.txt"):
        (root / file).write_text(f"{file} of {name}")
    return root


def test_each_has_its_own_directory_rules_plugins_and_key(tmp_path, endpoint):
    plugin = tmp_path / "counter.py"
    plugin.write_text(COUNTER)
    reads = calls(("read_file", {"path": "a.txt"}), ("read_file", {"path": "b.txt"}), ("where", {}))

    def agent(name, server, denied):
        server.play(reads, text("Done."))
        return Agent(
            cwd=project(tmp_path, name),
            base_url=server.url,
            model="m",
            api_key=f"the-key-of-{name}",
            project=True,
            toolbox=["read_file"],
            deny=[f"read_file({denied})"],
            agent=write_agent(tmp_path, name, plugin),
        )

    async def both(other):
        async with agent("ash", endpoint, "a.txt") as ash, agent("elm", other, "b.txt") as elm:
            return await asyncio.gather(ash.ask("go"), elm.ask("go"))

    with FakeEndpoint() as other:
        ash, elm = asyncio.run(both(other))
    assert [call["status"] for call in ash.tool_calls] == ["denied", "ok", "ok"]
    assert [call["status"] for call in elm.tool_calls] == ["ok", "denied", "ok"]
    assert (ash.tool_calls[2]["result"], elm.tool_calls[2]["result"]) == (["ash"], ["elm"])
    for server, own, foreign in ((endpoint, "ash", "elm"), (other, "elm", "ash")):
        sent = json.dumps([server.bodies, server.headers])
        assert f"Rules of {own}." in sent and f".txt of {own}" in sent
        assert f"the-key-of-{own}" in sent and f"of {foreign}" not in sent
        assert f"the-key-of-{foreign}" not in sent


def write_agent(directory, name, plugin):
    path = directory / f"{name}.md"
    path.write_text(f"---\ntools: [{plugin}]\n---\n")
    return path


def test_an_open_agent_stays_where_it_was_opened(tmp_path, endpoint, monkeypatch):
    monkeypatch.chdir(project(tmp_path, "ash"))
    endpoint.play(calls(("where", {})), text("Done."))

    def where() -> str:
        return working_directory().name

    async def move_and_ask():
        async with Agent([where], base_url=endpoint.url, model="m") as agent:
            os.chdir(project(tmp_path, "elm"))
            return await agent.ask("go")

    assert asyncio.run(move_and_ask()).tool_calls[0]["result"] == "ash"


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(AgentError, match="nowhere is not one"):
        Agent(cwd=tmp_path / "nowhere")


def test_subagents_change_things_one_at_a_time(run, endpoint):
    running = []
    overlaps = []

    @tool(mutates=True, confirm=False)
    def change() -> None:
        """Change something slowly."""
        running.append(True)
        time.sleep(0.05)
        overlaps.append(len(running))
        running.pop()

    spawns = calls(*[("spawn_subagent", {"task": "Change it."})] * 3)
    endpoint.play(
        spawns,
        lambda body: text("Done.") if len(body["messages"]) > 2 else calls(("change", {})),
    )
    run(tools=[change], subagents=True)
    assert overlaps == [1, 1, 1]
