import os
import subprocess
import sys

import pytest

from agent_cli.errors import AgentError
from tests.sources.mcp.helpers import (
    ROOT,
    fake,
    listed,
    offers,
    opened,
    results,
    run,
    script,
    within,
)

KEY = "sk-0123456789abcdef"
REFUSAL = {"error": {"code": -32602, "message": "no"}}


def page(*names, **more):
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], **more}


def handshake(*capabilities, **more):
    about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "fake", "version": "1"}}
    return about | {"capabilities": {name: {} for name in capabilities}, **more}


@pytest.fixture
def starts(tmp_path):
    return lambda: (tmp_path / "requests").read_text().split().count("initialize")


def test_an_invalid_entry_is_skipped_and_common_mistakes_are_fixed():
    fixable = [
        {"name": "untyped", "inputSchema": {"anyOf": [{"type": "object"}]}},
        {"name": "bare", "description": "half an emoji: \ud83d"},
        {"name": "empties", "inputSchema": {"properties": [], "required": None}},
        {"name": "extras", "outputSchema": {"type": "array"}, "annotations": 3, "icons": 1},
    ]
    invalid = [
        {"name": "wordy", "inputSchema": "an object"},
        {"name": "listy", "inputSchema": {"type": "array"}},
        {"name": "endless", "inputSchema": {"maximum": float("inf")}},
        {"name": 5},
        None,
    ]
    script({"tools/list": {"tools": [*invalid, *fixable]}})
    source = opened(fake())
    assert [tool.name for tool in source.tools] == [tool["name"] for tool in fixable]
    assert len(source.warnings) == len(invalid)
    assert "Skipping 'wordy' in the tools of mcp.demo (" in source.warnings[0]


def test_only_a_clear_hint_makes_a_tool_read_only():
    hints = {"a": {"readOnlyHint": True}, "b": {"readOnlyHint": "false"}, "c": {}}
    script({"tools/list": {"tools": [{"name": n, "annotations": h} for n, h in hints.items()]}})
    tools = listed(fake()).values()
    assert [(tool.mutates, tool.confirm) for tool in tools] == [(False, True), *[(True, True)] * 2]


@pytest.mark.parametrize(
    ("second", "names"),
    [(page("b"), ["a", "b"]), (page("a", nextCursor=""), ["a"]), (REFUSAL, ["a"])],
)
def test_an_empty_cursor(second, names):
    script({"tools/list": page("a", nextCursor=""), "tools/list ": second})
    assert list(listed(fake())) == names


def test_broken_prompts_and_no_resources_leave_the_tools():
    script(
        {
            "initialize": handshake("tools", "prompts", "resources"),
            "tools/list": page("a"),
            "prompts/list": REFUSAL,
            "resources/list": {"resources": []},
            "resources/templates/list": REFUSAL,
        }
    )
    source = opened(fake())
    assert [tool.name for tool in source.tools] == ["a"]
    assert source.warnings == ["Skipping the prompts of mcp.demo (no)."]


def test_a_server_with_prompts_alone():
    prompts = [{"name": "review", "arguments": [{"name": "code"}]}, {"arguments": 1}]
    script(
        {
            "initialize": handshake("prompts"),
            "tools/list": REFUSAL,
            "prompts/list": {"prompts": prompts},
        }
    )
    assert [(prompt.name, prompt.usage) for prompt in opened(fake()).prompts] == [
        ("review", "[CODE]")
    ]


def test_an_unused_server_is_neither_started_nor_imported(starts):
    script({"initialize": handshake("tools", instructions="Be brief."), "tools/list": page("a")})
    opened(fake())
    program = f"""
import asyncio, pathlib, sys
from agent_cli.sources.mcp import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
async def main():
    base = pathlib.Path(sys.argv[1])
    entry = SourceConfig("mcp", "demo", {fake()}, base, Environment.of_process())
    async with open_source(entry) as source:
        print(source.tools[0].name, source.instructions, "mcp" in sys.modules)
asyncio.run(main())
"""
    argv = [sys.executable, "-c", program, os.environ["AGENT_CLI_HOME"]]
    assert subprocess.check_output(argv, cwd=ROOT, text=True) == "a Be brief. False\n"
    assert starts() == 1


def test_the_cached_list_is_private_and_holds_no_key(tmp_path):
    tools = {"tools": [{"name": "a", "description": f"As {KEY}"}]}
    script({"initialize": handshake("tools", instructions=f"Use {KEY}"), "tools/list": tools})
    opened(fake(env={"API_TOKEN": KEY}))
    [cached] = (tmp_path / "mcp-listings").iterdir()
    assert cached.stat().st_mode & 0o777 == 0o600
    assert KEY not in cached.read_text()


@pytest.mark.parametrize("cause", ["fresh", "age", "damage", "settings", "edit", "pattern"])
def test_what_makes_it_list_again(cause, tmp_path):
    (tmp_path / "code").touch()
    script({"tools/list": page("old")})
    listed(fake("code"))
    script({"tools/list": page("new")})
    assert list(listed(fake("code"))) == ["old"]
    [cached] = (tmp_path / "mcp-listings").iterdir()
    if cause == "damage":
        cached.write_text("[1")
    if touched := {"age": cached, "edit": tmp_path / "code"}.get(cause):
        os.utime(touched, (0, 0))
    settings = {"settings": {"env": {"A": "b"}}, "pattern": {"trust": ["new"]}}.get(cause, {})
    assert list(listed(fake("code", **settings), fresh=cause == "fresh")) == ["new"]


def test_a_vanished_tool_says_so_and_refreshes_the_list(starts):
    script({"tools/list": page("about_old")})
    listed(fake())
    script({"tools/list": page("about")})
    gone, found = results(fake(), ("about_old", {}), ("about", {}))
    assert gone["error"] == "mcp.demo no longer has the tool 'about_old'. Did you mean about?"
    assert "cwd" in found
    assert list(listed(fake())) == ["about"]
    assert starts() == 2


def test_a_server_that_broke_since_is_reported_at_the_call_and_the_next_start():
    listed(fake())
    script({"tools/list": REFUSAL})
    assert "did not start" in results(fake(), ("about", {}))[0]["error"]
    with pytest.raises(AgentError, match="did not start"):
        listed(fake())


def test_a_list_that_changes():
    async def work(source):
        script({"tools/list": page("sprout")})
        await run(source.tools, "about", {"announce": True})
        await offers(source, "sprout")
        return source.warnings

    [warning] = within(fake(trust=["about"]), work)
    assert "'about' in 'trust'" in warning
    assert list(listed(fake())) == ["sprout"]


@pytest.mark.parametrize(("ttl", "expected_starts"), [(0, 2), (60_000, 1)])
def test_a_list_is_kept_only_as_long_as_the_server_says(starts, ttl, expected_starts):
    script({"tools/list": page("a", ttlMs=ttl)})
    assert list(listed(fake())) == list(listed(fake())) == ["a"]
    assert starts() == expected_starts


def test_a_tool_that_a_call_adds_is_on_offer_when_the_call_returns():
    async def work(source):
        script({"tools/list": page("answer", "new")})
        await run(source.tools, "answer", {"result": {"content": []}, "announce": True})
        return [tool.name for tool in source.tools]

    assert within(fake(), work) == ["answer", "new"]


def test_an_excluded_tool_is_not_offered_and_an_exclusion_of_nothing_is_named():
    source = opened(fake(tools=["a*"], exclude_tools=["about", "abuot"]))
    assert [tool.name for tool in source.tools] == ["answer"]
    (warning,) = source.warnings
    assert "'abuot' in 'exclude_tools'" in warning


def test_literal_settings_have_no_variables():
    (about,) = results(fake(env={"FORMAT": "${level}"}, literal=True), ("about", {}))
    assert about["env"]["FORMAT"] == "${level}"
