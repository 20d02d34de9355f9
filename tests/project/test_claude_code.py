"""A repository that is set up for Claude Code."""

import shutil
import sys

import pytest

from agent_cli import AgentError, tool
from agent_cli.project.skills import find_skills
from tests.support.hooked_project import hooks, shell
from tests.support.replies import calls, text

SETTINGS = ".claude/settings.json"
LOCAL_SETTINGS = ".claude/settings.local.json"
SERVER = """\
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")
server.tool(name="count")(lambda: "seven")
server.tool(name="empty")(lambda: "emptied")
server.run()
"""
REVIEWER = """\
---
name: code-reviewer
description: Reviews code. Example: user: "Check this" # now
tools: Read, Grep, Bash, TodoWrite
disallowedTools: Bash(rm *)
model: opus
maxTurns: 7
---
You review code.
"""


def write(path):
    return ("write_file", {"path": path, "content": "x"})


def read(path):
    return ("read_file", {"path": path})


@pytest.mark.parametrize(
    ("rule", "denied", "other"),
    [
        ("Bash(git push:*)", shell("true && git push origin"), shell("git status")),
        ("Bash(rm *)", shell("rm a.txt"), shell("ls")),
        ("Bash(cat * | sh)", shell("cat a.txt|sh"), shell("cat a.txt")),
        ("Read(./docs/a.txt)", read("docs/a.txt"), read("a.txt")),
        ("Read(/a.txt)", read("a.txt"), read("docs/a.txt")),
        ("Read(/{root}/docs/**)", read("docs/a.txt"), read("a.txt")),
        ("Read(../{name}/a.txt)", read("a.txt"), read("docs/a.txt")),
        ("Edit(docs/**)", write("docs/b.txt"), write("b.txt")),
        ("Edit([oops)", write("[oops"), write("b.txt")),
        ("Edit(oops", write("b.txt"), read("a.txt")),
        ("Read(docs/**)", read("web/docs/a.txt"), read("a.txt")),
        ("Read(/docs/**)", read("docs/a.txt"), read("web/docs/a.txt")),
        ("Read(docs/**)", write("docs/new.txt"), write("new.txt")),
        ("Read(./a.txt)", shell("cd docs && head ../a.*"), shell("cat docs/a.txt")),
        ("Edit(./a.txt)", shell("echo new > a.txt"), shell("cat a.txt")),
        ("Bash(run_in_background:true)", shell("true", background=True), shell("true")),
        ("Bash(ls:*), Bash(rm:*)", shell("rm a.txt"), shell("true")),
        ("Bash(ls:*), Read(./a.txt)", read("a.txt"), read("docs/a.txt")),
        ("Write", write("b.txt"), read("a.txt")),
    ],
)
def test_a_deny_rule_holds_without_trust(project, rule, denied, other):
    rule = rule.format(root=project.root, name=project.root.name)
    project.write(
        {
            **dict.fromkeys(["a.txt", "docs/a.txt", "web/docs/a.txt"], ""),
            LOCAL_SETTINGS: {"permissions": {"deny": [rule]}},
        }
    )
    assert project.statuses(denied, other) == ["denied", "ok"]


def test_a_denied_file_is_not_searched(project):
    project.write({"plan.txt": "heron", SETTINGS: {"permissions": {"deny": ["Read(plan.txt)"]}}})
    (search,) = project.play(("search_files", {"pattern": "heron"})).tool_calls
    assert search["result"]["matches"] == []


def test_allow_needs_trust_and_ask_beats_it(project):
    rules = {"allow": ["Bash(touch:*)", "Edit(/src/**)"], "ask": ["Bash(touch b*)"]}
    project.write({SETTINGS: {"permissions": rules}})
    wanted = (shell("touch a"), shell("touch b"), write("src/a"), write("c"))
    assert project.statuses(*wanted, approve=None) == ["denied"] * 4
    project.trust()
    assert project.statuses(*wanted, approve=None) == ["ok", "denied", "ok", "denied"]
    assert project.statuses(shell("touch b")) == ["ok"]


def test_a_rule_on_a_domain(project):
    @tool(confirm=True, host="url")
    def fetch_page(url: str) -> str:
        return "A page."

    rules = {"allow": ["WebFetch(domain:*.test)"], "deny": ["WebFetch(domain:bad.test)"]}
    project.write({SETTINGS: {"permissions": rules}})
    project.trust()
    urls = ("https://good.test/a", "https://BAD.test./a", "https://good.test@other.invalid/")
    wanted = [("fetch_page", {"url": url}) for url in urls]
    assert project.statuses(*wanted, tools=[fetch_page], approve=None) == ["ok", "denied", "denied"]


@pytest.mark.parametrize(
    "content", ['{"permissions": {"deny": [', {"permissions": {"deny": "Bash"}}]
)
def test_deny_rules_that_cannot_be_read_stop_the_run(project, content):
    project.write({SETTINGS: content})
    with pytest.raises(AgentError, match=r"settings\.json"):
        project.play()


def test_hooks_of_both_files_run_after_trust_from_the_root(project):
    guard = {"hooks": hooks("PreToolUse", "sh guard.sh", matcher="Bash")}
    context = {"hooks": hooks("UserPromptSubmit", "echo Mind the gap.")}
    project.write({SETTINGS: guard, LOCAL_SETTINGS: context, "guard.sh": "exit 2"})
    project.write({"sub/guard.sh": "exit 0"})
    assert project.statuses(shell("true")) == ["ok"]
    project.trust()
    assert project.statuses(shell("true"), cwd=project.root / "sub") == ["denied"]
    assert "Mind the gap." in project.sent()
    project.write({LOCAL_SETTINGS: {"disableAllHooks": True}})
    project.trust()
    assert project.statuses(shell("true")) == ["ok"]


def test_servers_go_by_claudes_names_in_rules_and_hooks(project, agent):
    server = {"command": sys.executable, "args": ["${CLAUDE_PROJECT_DIR}/shop/server.py"], "x": 1}
    settings = {
        "permissions": {"allow": ["mcp__shop"], "deny": ["mcp__shop__empty"]},
        "hooks": hooks("PostToolUse", project.logger, matcher="mcp__shop__.*"),
        "disabledMcpjsonServers": ["off"],
    }
    servers = {"mcpServers": {"shop": server, "off": {"command": "false"}}}
    project.write({"shop/server.py": SERVER, SETTINGS: settings, ".mcp.json": servers})
    assert agent("mcp", "list", "--json").json == []
    project.trust()
    assert [row["name"] for row in agent("mcp", "list", "--json").json] == ["shop"]
    result = project.play(("count", {}), ("empty", {}), approve=None)
    assert [call["status"] for call in result.tool_calls] == ["ok", "denied"]
    assert ([each["tool_name"] for each in project.logged()], result.warnings) == (
        ["mcp__shop__count"],
        [],
    )
    project.write({"shop/server.py": SERVER + "\n"})
    assert not project.as_project().is_trusted


@pytest.mark.parametrize(
    ("body", "typed", "expected"),
    [
        ("Fix $0 for $1.", '12 "Ann Lee"', "Fix 12 for Ann Lee."),
        ("Fix $ARGUMENTS[1], of $ARGUMENTS.", "a b", "Fix b, of a b."),
        ("Fix $0 for $5.", r"$1\1's", r"Fix $1\1's for $5."),
        (
            "Quote $ARGUMENTS at $0.40, $1,500 or $2.",
            "a b c",
            "Quote a b c at $0.40, $1,500 or $2.",
        ),
        (r"From $0, for \$1 and \$ARGUMENTS.", "a", "From a, for $1 and $ARGUMENTS."),
        ("From $1 to $2.", "a b", "From a to b."),
        ("Fix $issue, not $issues.", "12", "Fix 12, not $issues."),
        ("Fix $0.", "12 and be quick", "Fix 12.\n\n12 and be quick"),
        ("Fix it.", "now", "Fix it.\n\nnow"),
    ],
)
def test_a_commands_arguments(project, body, typed, expected):
    front = "---\nargument-hint: [issue] [person]\narguments: [issue]\n---\n"
    project.write({".claude/commands/git/fix.md": front + body})
    command = find_skills([project.root / ".claude/commands"], pytest.fail)["git-fix"]
    assert command.message(typed).endswith(f"\n\n{expected}")
    assert (command.usage, command.description) == ("[issue] [person]", body)


def test_commands_and_skills_need_trust(project, agent, endpoint):
    skill = "---\ndescription: Write notes.\n---\nRun ${CLAUDE_SKILL_DIR}/a.sh."
    project.write({".claude/commands/fix.md": "Fix $0.", ".claude/skills/notes/SKILL.md": skill})
    agent("ask", "/fix 12")
    assert (endpoint.contents("user"), "read_skill" in endpoint.tools) == (["/fix 12"], False)
    project.trust()
    endpoint.play(calls(("read_skill", {"name": "notes"})), text("Done."))
    agent("ask", "/fix 12")
    assert "Fix 12." in project.sent()
    assert f"Run {project.root}/.claude/skills/notes/a.sh." in project.sent()


def test_an_agent_has_its_prompt_tools_and_limits(project, endpoint):
    project.write({".claude/agents/team/code-reviewer.md": REVIEWER, "keep": ""})
    with pytest.raises(AgentError, match="agent trust"):
        project.play(agent="code-reviewer")
    project.trust()
    assert project.statuses(shell("rm keep"), shell("true"), agent="code-reviewer", toolbox=[]) == [
        "denied",
        "ok",
    ]
    assert sorted(endpoint.tools.keys() - {"stop_job"}) == [
        "read_file",
        "run_shell",
        "search_files",
    ]
    assert endpoint.contents("system") == ["You review code."]
    assert endpoint.bodies[-1]["model"] == "m"


@pytest.mark.parametrize(
    "limit", ["hooks: {PreToolUse: []}", "hooks: {Stop: []}", "isolation: worktree"]
)
def test_an_agent_whose_limit_cannot_be_applied_is_refused(project, limit):
    project.write({".claude/agents/helper.md": f"---\n{limit}\n---\nYou help."})
    project.trust()
    with pytest.raises(AgentError, match="cannot be applied"):
        project.play(agent="helper")


def test_what_is_not_supported_is_named_on_the_trust_screen_and_in_one_run(project, agent):
    settings = {
        "statusLine": {},
        "permissions": {"defaultMode": "auto", "allow": ["NotebookEdit", "Bash(ls:*)"]},
        "hooks": hooks("Notification", "true"),
    }
    project.write({SETTINGS: settings, ".claude/agents/a.md": REVIEWER})
    project.write({".claude/commands/a.md": "See !`git status`."})
    names = ["statusLine", "defaultMode", "NotebookEdit", "Notification", "TodoWrite", "!`COMMAND`"]
    shown = agent("trust", "--yes").out.partition("Not supported:")[2]
    first = agent("ask", "--strict", "go")
    assert [name for name in names if name not in shown or name not in first.err] == []
    assert first.code == 0
    second = agent("ask", "go").err
    assert [name for name in [*names, "run_shell"] if name in second] == []


def test_local_instructions_follow_the_shared_ones(project, endpoint):
    project.write({".claude/CLAUDE.md": "SHARED", "CLAUDE.local.md": "PERSONAL"})
    project.play()
    (prompt,) = endpoint.contents("system")
    assert 0 < prompt.index("SHARED") < prompt.index("PERSONAL")


def test_the_users_own_claude_directory_is_no_project(project, monkeypatch):
    project.write({SETTINGS: {"model": "opus"}})
    monkeypatch.setenv("HOME", str(project.root))
    assert project.play().warnings == []


def test_an_exception_narrows_the_rules_before_it(project):
    rules = ["Read(*.csv)", "Read(vault/**)", "Read(!sample.csv)", "Read(!vault/open.txt)"]
    names = ["sample.csv", "pay.csv", "vault/open.txt", "vault/sample.csv"]
    project.write(dict.fromkeys(names, "") | {SETTINGS: {"permissions": {"deny": rules}}})
    assert project.statuses(*map(read, names)) == ["ok", "denied", "denied", "denied"]
    project.write({LOCAL_SETTINGS: {"permissions": {"deny": ["Read(sample.*)"]}}})
    assert project.statuses(read("sample.csv")) == ["denied"]


def test_an_allowed_directory_is_only_the_top_one(project):
    project.write({SETTINGS: {"permissions": {"allow": ["Edit(src/**)"]}}})
    project.trust()
    assert project.statuses(write("src/a"), write("web/src/a"), approve=None) == ["ok", "denied"]


def test_an_omitted_parameter_never_matches(project):
    project.write({SETTINGS: {"permissions": {"deny": ["Read(limit:5)"]}}, "a.txt": ""})
    limited = ("read_file", {"path": "a.txt", "line_count": 5})
    assert project.statuses(read("a.txt"), limited) == ["ok", "denied"]


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"deny": ["bash(rm *)"]}},
        {"permissions": {"denied": ["Bash"]}},
        {"permission": {"deny": ["Bash"]}},
        {"deny": ["Bash"]},
        '{"permissions": {"deny": ["Bash"], "deny": []}}',
    ],
)
def test_a_misspelt_restriction_stops_the_run(project, settings):
    project.write({SETTINGS: settings})
    with pytest.raises(AgentError, match=r"settings\.json"):
        project.play()


def test_settings_that_restrict_hold_without_trust(project, agent):
    project.write({SETTINGS: {"permissions": {"defaultMode": "plan"}}})
    assert project.statuses(write("a")) == ["denied"]
    project.write({SETTINGS: {"permissions": {"disableBypassPermissionsMode": "disable"}}})
    assert (agent("ask", "--yes", "go").code, agent("ask", "go").code) == (2, 0)


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_its_sandbox_confines_the_commands_that_it_allows(project):
    sandbox = {"enabled": True, "filesystem": {"denyRead": ["./plan.txt"]}}
    project.write({SETTINGS: {"sandbox": sandbox, "permissions": {"allow": ["Bash"]}}})
    project.write({"plan.txt": "HERON"})
    project.trust()
    project.play(shell("touch inside ../outside; git diff --no-index /dev/null plan.txt"))
    assert (project.has("inside"), project.has("../outside")) == (True, False)
    assert "HERON" not in project.sent()


@pytest.mark.parametrize(
    "files",
    [
        {".agent/config.toml": 'deny = ["read_file(study/*.csv)"]'},
        {".agent/config.toml": 'ask = ["read_file(*.csv)"]'},
        {SETTINGS: {"permissions": {"deny": ["Read(/study/**/*.csv)"]}}},
    ],
)
def test_the_rules_of_an_enclosing_project_hold(project, files):
    project.write(files | {"study/.git/HEAD": "", "study/a.csv": "", "study/a.txt": ""})
    wanted = read("a.csv"), read("a.txt")
    assert project.statuses(*wanted, cwd=project.root / "study", approve=None) == ["denied", "ok"]


def test_a_skill_answers_to_both_its_names_and_needs_no_description(project):
    text = "---\nname: Ship It\ndisable-model-invocation: YES\n---\nShip the build.\n\nNow."
    project.write({".claude/skills/deploy/SKILL.md": text})
    skills = find_skills([project.root / ".claude/skills"], pytest.fail)
    assert {name: (each.description, each.for_model) for name, each in skills.items()} == {
        "deploy": ("Ship the build.", False),
        "ship-it": ("Ship the build.", False),
    }


@pytest.mark.parametrize(
    "front", ["disallowed-tools: Bash", "hooks: {PreToolUse: []}", "disable-model-invocation: so"]
)
def test_a_skill_whose_limit_cannot_be_applied_is_left_out(project, front):
    project.write({".claude/skills/deploy/SKILL.md": f"---\n{front}\n---\nShip."})
    warnings = []
    assert find_skills([project.root / ".claude/skills"], warnings.append) == {}
    assert "deploy/SKILL.md is left out" in warnings[0]


def test_an_agent_gets_only_the_servers_tools_that_it_names(project, endpoint):
    server = {"command": sys.executable, "args": ["server.py"]}
    project.write({"server.py": SERVER, ".mcp.json": {"mcpServers": {"shop": server}}})
    fronts = {
        "one": "tools: mcp__shop__count",
        "all": "tools: mcp__shop\ndisallowedTools: mcp__shop",
        "none": "tools: []",
    }
    project.write({f".claude/agents/{n}.md": f"---\n{f}\n---\nHi." for n, f in fronts.items()})
    project.trust()
    project.play(agent="one", toolbox=[])
    assert list(endpoint.tools) == ["count"]
    assert project.statuses(("count", {}), agent="all", toolbox=[]) == ["denied"]
    project.play(agent="none", toolbox=[])
    assert not endpoint.tools
