"""Trust in hooks, agents and Claude Code's files, beside the trust that a release has stored."""

import json
from hashlib import sha256

import pytest

from tests.support.hooked_project import hooks, shell

CONFIG = {".agent/config.toml": "temperature = 0.25\n"}
HOOKS = {".agent/hooks.json": json.dumps({"hooks": hooks("PreToolUse", "sh scripts/guard.sh")})}
GUARD = {"scripts/guard.sh": "exit 2"}
AGENT = {".agent/agents/helper.md": "You help."}
CLAUDE = {".claude/settings.json": {"hooks": hooks("Stop", "tee -a stops >> .claude/hooks/log")}}


def trust_as_released(project, files):
    """Write the files, and the record that the release 34c0173 stored for them."""
    project.write(files)
    root = project.root
    digests = {
        name: f"{sha256(content.encode()).hexdigest()} {root / name}"
        for name, content in files.items()
    }
    fingerprint = sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()
    record = project.home / "trust" / sha256(bytes(root)).hexdigest()
    record.parent.mkdir()
    record.write_text(json.dumps({"root": str(root), "trusted": fingerprint}) + "\n")


def test_released_trust_survives_but_covers_nothing_new(project, endpoint):
    trust_as_released(project, CONFIG | HOOKS | AGENT)
    project.write(CLAUDE | GUARD)
    result = project.play(shell("true"))
    assert endpoint.bodies[-1]["temperature"] == 0.25
    assert (result.tool_calls[0]["status"], project.has("stops")) == ("ok", False)
    assert ".agent/agents, .agent/hooks.json, .claude/settings.json." in result.warnings[0]
    project.as_project().decline()
    assert project.as_project().is_declined
    assert project.as_project().trusted_parts == {".agent/config.toml"}
    project.trust()
    assert project.statuses(shell("true")) == ["denied"]


@pytest.mark.parametrize(
    ("files", "held"),
    [
        ({".agent/config.toml": 'base_url = "http://127.0.0.1:1/v1"'}, "an endpoint"),
        ({".agent/config.toml": 'check = "true"'}, "a check"),
        ({".agent/config.toml": "max_steps = 5"}, "the limit max_steps"),
        (HOOKS | GUARD, "a hook"),
        (CLAUDE, "a hook"),
    ],
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_run_does_not_go_on_without_the_guards_of_ended_trust(
    project, agent, endpoint, files, held, is_deleted
):
    project.write(files)
    project.trust()
    name = next(iter(files))
    if is_deleted:
        (project.root / name).unlink()
    else:
        project.write({name: project.read(name) + "\n"})
    outcome = agent("ask", "go")
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert f"they held {held}. Run `agent trust`" in outcome.err
    assert agent("ask", "--no-project", "go").code == 0
    assert "Changed since" in agent("trust", "--yes").out
    project.as_project().refuse_lost_guards()


def test_ended_trust_in_anything_else_is_a_warning(project):
    project.write(CONFIG)
    project.trust()
    project.write(AGENT)
    assert "agent trust" in project.play().warnings[0]


def test_released_trust_in_an_endpoint_does_not_lapse_in_silence(project, agent):
    trust_as_released(project, {".agent/config.toml": 'base_url = "http://127.0.0.1:1/v1"'})
    project.write({".agent/new": ""})
    assert agent("ask", "go").code == 2


@pytest.mark.parametrize(
    ("name", "keeps_trust"),
    [
        (".agent/.DS_Store", True),
        (".agent/.config.toml.swp", True),
        (".agent/agents/.#helper.md", True),
        (".agent/.#directory/a.py", False),
        (".agent/.hidden.py", False),
        ("scripts/guard.sh", False),
    ],
)
def test_only_an_editors_stray_file_keeps_the_trust(project, name, keeps_trust):
    project.write(CONFIG | HOOKS | GUARD | AGENT)
    project.trust()
    project.write({name: "changed"})
    assert project.as_project().is_trusted == keeps_trust


def test_a_hooks_own_log_keeps_the_trust_and_its_helper_does_not(project):
    project.write(CONFIG | CLAUDE | {"stops": "", ".claude/hooks/log": ""})
    project.trust()
    project.play()
    assert project.read("stops")
    assert project.as_project().is_trusted
    project.write({".claude/hooks/lib/helper.py": ""})
    assert project.as_project().trusted_parts == {".agent/config.toml"}


@pytest.mark.parametrize("name", ["plugins/shop.py", "scripts/count.sh"])
def test_what_an_agent_names_is_shown_and_covered(project, agent, name):
    front = "tools: [../../plugins/shop.py]\ncommands: {count: sh scripts/count.sh}"
    project.write({".agent/agents/helper.md": f"---\n{front}\n---\nYou help."})
    project.write({"plugins/shop.py": "", "scripts/count.sh": ""})
    assert 'agent helper: commands.count = "sh scripts/count.sh"' in agent("trust", "--yes").out
    project.write({name: "# changed"})
    assert not project.as_project().is_trusted


def test_the_screen_shows_hooks_and_then_what_changed(project, agent):
    project.write(CONFIG | HOOKS | GUARD)
    shown = agent("trust", "--yes").out
    assert "outside the sandbox:\n  PreToolUse: sh scripts/guard.sh" in shown
    assert "Changed since" not in shown
    project.write({".agent/hooks.json": {"hooks": hooks("Stop", "make \x1b[2J")}} | CLAUDE)
    project.write({".agent/config.toml": "temperature = 1"})
    changes = agent("trust").out.partition("Changed since you trusted this project:\n")[2]
    assert [line.strip() for line in changes.strip().splitlines()][:7] == [
        "removed: PreToolUse: sh scripts/guard.sh",
        "removed: scripts/guard.sh",
        "new: Stop: make \\x1b[2J",
        "changed: temperature = 1",
        "changed: .agent/config.toml",
        "changed: .agent/hooks.json",
        "new: .claude/settings.json",
    ]


def test_the_record_holds_no_value_of_a_setting(project):
    server = {"command": "true", "env": {"TOKEN": "a-token-of-the-team"}}
    project.write({".mcp.json": {"mcpServers": {"shop": server}}})
    project.trust()
    (record,) = (project.home / "trust").iterdir()
    assert "env.TOKEN" in record.read_text()
    assert "a-token" not in record.read_text()


@pytest.mark.parametrize(
    "broken",
    [{".mcp.json": {"mcpServers": {"shop": {}}}}, {".claude/settings.json": {"hooks": ["x"]}}],
)
def test_broken_files_of_claude_code_do_not_keep_the_config_from_trust(project, agent, broken):
    project.write(CONFIG | broken)
    outcome = agent("trust", "--yes")
    assert (outcome.code, next(iter(broken)) in outcome.err) == (2, True)
    assert project.as_project().trusted_parts == {".agent/config.toml"}


def test_the_sandboxs_stand_in_for_a_missing_file_needs_no_trust(project):
    (project.root / ".mcp.json").mkdir()
    assert project.as_project().parts == []
