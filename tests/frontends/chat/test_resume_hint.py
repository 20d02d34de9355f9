"""The command that the chat prints on leaving."""

import os
import shlex
import sqlite3
from pathlib import Path

import pytest

from agent_cli.assistant.options import Options
from agent_cli.frontends.chat.resume_hint import resume_hint
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from tests.support.replies import text

ENVIRONMENT = Environment(Path("/shop"), os.environ)


def test_it_brings_the_same_tools_and_rules_back(agent, endpoint):
    database = sqlite3.connect(agent.cwd / "my shop.db")
    database.execute("create table orders (id)")
    database.close()
    endpoint.play(text("Hi."))
    rule = "run_shell(echo 'a b' *)"
    chat = agent.chat("--sqlite", "my shop.db", "--deny", rule, "--subagents", "--yes", columns=300)
    chat.send("/tools on work", until="write_file")
    chat.send("go", until="tok/s")
    tools = endpoint.tools
    chat.type("\x04")
    assert chat.exit_code() == 0
    _, _, *arguments = shlex.split(chat.text.partition("To resume: ")[2])
    assert rule in arguments
    assert "--yes" not in arguments
    agent.chat(*arguments).send("more", until="tok/s")
    assert endpoint.tools == tools
    assert endpoint.contents("user") == ["go", "more"]


@pytest.mark.parametrize(
    ("kind", "url", "shown"),
    [
        ("postgres", "postgresql://ann:h#un?ter@db:5432/shop", "postgresql://ann@db:5432/shop"),
        ("postgres", "postgres:///shop?password=hunter&port=1", "postgres:///shop?port=1"),
        ("openapi", "https://hunter@a.test/api?key=hunter&v=2", "https://a.test/api?v=2"),
    ],
)
def test_it_leaves_out_passwords_and_says_so(kind, url, shown):
    source = SourceConfig(kind, "shop", url, ENVIRONMENT.cwd, ENVIRONMENT)
    options = Options(environment=ENVIRONMENT, sources=[source])
    command, note = resume_hint("a1", options, {}).split("\n")
    assert shlex.split(command)[-2:] == [f"--{kind}", shown]
    assert f"--{kind}" in note


def test_it_spells_each_kind_of_flag():
    options = Options(environment=ENVIRONMENT, use_project=False)
    values = {"model": "m", "tools": ["/shop/-a.py"], "sandbox": False, "max_cost": 0.5}
    assert resume_hint("a1", options, values, ["servers.json"]) == (
        "To resume: agent chat --resume a1 --no-project --tools=-a.py --no-sandbox --max-cost 0.5 "
        "--mcp servers.json"
    )


@pytest.mark.parametrize("plans_by_default", [False, True])
def test_it_turns_plan_mode_off_only_if_the_config_turns_it_on(agent, endpoint, plans_by_default):
    agent.configure("plan = true\n" if plans_by_default else "")
    endpoint.play(text("Hi."))
    chat = agent.chat("--plan")
    chat.send("/plan off", until="Plan mode is off")
    chat.send("go", until="tok/s")
    chat.type("\x04")
    assert chat.exit_code() == 0
    assert ("--no-plan" in chat.text.partition("To resume: ")[2]) == plans_by_default
