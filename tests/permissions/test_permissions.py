import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from agent_cli import tool
from agent_cli.permissions.approval import Approval, Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.report import check_rules, list_rules
from agent_cli.permissions.rules import parse_rule, rules_in
from agent_cli.system.environment import Environment
from agent_cli.tooling.toolbox import load_toolbox
from tests.support.running import run_checked


@tool(confirm=True)
def erase(name: str) -> str:
    """Has no path."""
    return "erased"


class User:
    """Has rules and the bundled tools, and gives one answer to every question."""

    def __init__(self, *, yes=False, answer=None, root=None, context=None, **rules):
        self.asked = []
        self.warned = []

        async def ask(request):
            self.asked.append(request)
            return answer

        names = ["read_file", "write_file", "edit_file", "search_files", "list_files", "run_shell"]
        self.tools = {each.name: each for each in [erase, *load_toolbox(names, pytest.fail)]}
        self.approvals = Approvals(ask=answer and ask, inform=self.warned.append)
        self.policy = Policy(
            environment=Environment.of_process(),
            root=root or Path.cwd(),
            approve_all=yes,
            sandbox=rules.pop("sandbox", None),
            mode=rules.pop("mode", "ask"),
            rules=rules_in(rules),
        )
        self._context = context or {}

    def call(self, tool, /, **arguments):
        check = PermissionCheck(self.policy, self.approvals)
        return asyncio.run(
            run_checked(check, self.tools.values(), tool, arguments, **self._context)
        )

    def problems(self):
        found = []
        check_rules(self.policy, self.tools, warn=found.append, inform=found.append)
        return found

    def writes(self, path):
        return self.call("write_file", path=path, content="new").status == "ok"


def lay(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    root = tmp_path / "pro[j]ect"
    lay(root, {"docs/a.md": "open heron", "private/the plan.txt": "PRIVATE heron", "main.py": ""})
    (root / "docs/main").symlink_to("../main.py")
    (root / "docs/plan").symlink_to("../private/the plan.txt")
    monkeypatch.chdir(root)
    monkeypatch.setenv("HOME", str(tmp_path))
    return root


@pytest.mark.parametrize(
    "rule",
    [
        *("", "(a)", "run_shell(", "run_shell()", "run_shell(a) b", "run_shell(a), run_shell(b)"),
        *("run_shell(a | b)", "run_shell(echo 'a)", "run_shell(rm:*)", "mcp_*", "a,b"),
        *("read_file(!a)", "read_file(../a)", "read_file([a)"),
        *("read_file(a\\)", "read_file([z-a])"),
        "read_file(a), read_file(b)",
        *("run_shell rm", "fetch_page(https://a.test)", "fetch_page(a.test:80)"),
        *("pay(cents<=ten)", "pay(cents==1)", "pay(cents!=1)", "pay(cents=<1)", "pay(cents<1,000)"),
    ],
)
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises(ValueError, match="is malformed: "):
        parse_rule(rule)


def test_a_malformed_rule_stops_the_program_before_any_request(agent, endpoint):
    outcome = agent("ask", "--deny", "run_shell(", "go")
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert "is malformed: " in outcome.err


def test_reading_rules_loads_no_parser():
    script = (
        "import sys; from agent_cli.permissions.rules import parse_rule; parse_rule('a(b/*)');"
        "print({'tree_sitter', 'pathspec'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("pattern", "covered", "others"),
    [
        (
            "docs/**",
            ["./docs/b.md", "docs/a/b"],
            ["docs/../main.py", "docs/main", "DOCS/b", "a/docs/b"],
        ),
        ("*.md", ["b.md", "docs/a.md"], ["b.mdx", "../other/b.md"]),
        ("/*.md", ["b.md"], ["docs/a.md"]),
        ("./b.md", ["b.md"], ["docs/b.md"]),
        ("build/", ["build/a", "docs/build/a"], ["private/build"]),
        ("~/other/**", ["../other/a", "~/other/b"], ["other/a"]),
        ("{home}/other", ["../other/a"], ["other/a"]),
    ],
)
def test_an_allowed_path_is_the_real_one(tmp_path, pattern, covered, others):
    (tmp_path / "other").mkdir()
    rule = f"write_file({pattern.format(home=tmp_path)})"
    user = User(allow=[rule], context={"directories": (tmp_path / "other",)})
    assert [path for path in [*covered, *others] if user.writes(path)] == covered


def test_a_pattern_starts_at_the_root_and_a_path_in_the_working_directory(project, monkeypatch):
    monkeypatch.chdir("docs")
    assert User(root=project, allow=["write_file(docs/*.md)"]).writes("b.md")


@pytest.mark.parametrize(
    "pattern", ["private/**", "private", "PRIVATE/", "private/*", "the plan.*"]
)
def test_what_may_not_be_read_stays_unseen(pattern):
    user = User(yes=True, deny=[f"read_file({pattern})"])
    names = ["private/the plan.txt", "docs/plan", "private/the\u202fplan.txt"]
    for path in [*names, "~/pro[j]ect/private/the plan.txt", "Private/THE PLAN.txt"]:
        assert user.call("read_file", path=path).status == "denied"
        assert user.call("edit_file", path=path, old_text="PRIV", new_text="").status == "denied"
    found = user.call("search_files", pattern="heron").text
    assert "open heron" in found and "PRIVATE" not in found


def test_a_preview_does_not_show_what_may_not_be_read():
    user = User(answer=Approval(False), deny=["read_file(private/**)"])
    assert not user.writes("docs/plan") and not user.writes("docs/a.md")
    assert user.asked[0].preview == "" and "open heron" in user.asked[1].preview


def test_deny_follows_a_link_that_it_names():
    user = User(deny=["read_file(docs/plan)"])
    assert user.call("read_file", path="private/the plan.txt").status == "denied"


def test_a_search_obeys_its_own_rules_and_its_default_path():
    user = User(deny=["search_files(private/**)", "list_files(~/pro*)"])
    assert "PRIVATE" not in user.call("search_files", pattern="heron").text
    assert user.call("list_files").status == "denied"


@pytest.mark.parametrize("name", ["write_file", "edit_file"])
def test_a_rule_for_one_editing_tool_covers_both(name):
    edit = {"path": "docs/a.md", "old_text": "new", "new_text": "newer"}
    user = User(yes=True, deny=[f"{name}(docs/**)"])
    assert not user.writes("docs/a.md") and user.call("edit_file", **edit).status == "denied"
    user = User(allow=[f"{name}(docs/**)"])
    assert user.writes("docs/a.md") and user.call("edit_file", **edit).status == "ok"
    assert not user.writes("main.py")


@pytest.mark.parametrize("path", [".git/hooks/a", "sub/.GIT/a", ".agent/config.toml", "set-up/a"])
def test_no_pattern_and_no_always_covers_what_would_run_later(project, path):
    (project / ".agent").mkdir()
    (project / "set-up").symlink_to(".agent")
    user = User(answer=Approval(True, always=True), allow=["write_file(*.toml)", "write_file(a)"])
    assert user.writes("b") and user.writes("c")
    user.writes(path)
    assert [question.rules for question in user.asked] == [("write_file",), ()]


def test_always_covers_that_kind_of_command_and_is_listed():
    user = User(answer=Approval(True, always=True), deny=["erase"])
    for command in ("echo one", "echo two", "true"):
        user.call("run_shell", command=command)
    assert [question.arguments["command"] for question in user.asked] == ["echo one", "true"]
    assert list_rules(user.policy, user.approvals.granted) == (
        "Denied:\n  erase\n"
        "Allowed in this conversation:\n  run_shell(echo *)\n  run_shell(true *)\n"
        "Sandbox: off"
    )


def test_with_nobody_to_ask_the_warning_names_a_fitting_rule():
    user = User()
    for command in ("git status -s", "git status"):
        assert user.call("run_shell", command=command).status == "denied"
    (warning,) = set(user.warned)
    assert "'run_shell(git status *)'" in warning


def test_a_pattern_with_nothing_to_match_never_widens():
    allows, denies = User(allow=["erase(*)"]), User(yes=True, deny=["erase(a)"])
    for user, effect in ((allows, "allows nothing"), (denies, "denies every call")):
        assert user.call("erase", name="b").status == "denied"
        assert effect in user.problems()[0]


def test_a_rule_for_an_unknown_tool_is_a_mistake():
    user = User(allow=["run_shel(ls *)"], deny=["fetch_page"])
    (mistake,) = user.problems()
    assert "run_shel(ls *) names no tool. Did you mean run_shell?" in mistake


def test_a_denied_name_counts_outside_the_project_but_not_above_it(tmp_path):
    lay(tmp_path, {"other/a.md": ""})
    context = {"directories": (tmp_path / "other",)}
    user = User(deny=["read_file(*.md)", f"read_file({tmp_path.name})"], context=context)
    assert user.call("read_file", path="main.py").status == "ok"
    user = User(deny=["read_file(*.md)"], context=context)
    assert user.call("read_file", path="../other/a.md").status == "denied"
