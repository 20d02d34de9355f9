"""Rules that ask, rules on arguments and hosts, modes, and the tools of plugins."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from agent_cli import tool
from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import PendingCall, TurnContext, run_call
from agent_cli.errors import UsageError, WaitingError
from agent_cli.messages import Call
from agent_cli.permissions.approval import Approval
from agent_cli.permissions.check import PermissionCheck
from agent_cli.tooling.context import CallContext, current_call
from agent_cli.tooling.runner import Limits
from tests.permissions.test_permissions import User, lay, project  # noqa: F401
from tests.support.running import ignore

YES = Approval(True)
ALWAYS = Approval(True, always=True)


@tool(mutates=True)
def pay(cents: Any = None, to: Any = None, order: str = "1", rush: bool = False, body: Any = None):
    """Has only plain arguments."""
    return "paid"


@tool(reads="source", writes="target")
def copy(source: str, target: str):
    """Says which arguments are paths."""
    Path(target).write_text(Path(source).read_text())


@tool(reads="file", mutates=False)
def show(file: str):
    """Never asks by itself."""
    return Path(file).read_text()


@tool(command="line", mutates=True)
def remote(line: str):
    """Says which argument is a command."""
    return "ran"


@tool(host="url", mutates=False, confirm=True)
def fetch_page(url: str, redirect: str = ""):
    """Says whether it may follow a redirect."""
    return current_call().restrictions.may_reach(redirect or url)


def user(**settings):
    made = User(**settings)
    made.tools |= {each.name: each for each in (pay, copy, show, remote, fetch_page)}
    made.tools["ping"] = replace(fetch_page, name="ping")
    return made


def runs(who, name, /, **arguments):
    return who.call(name, **arguments).status == "ok"


@pytest.mark.parametrize(
    ("pattern", "holds", "fails", "unclear"),
    [
        (
            "cents<=1000",
            [{"cents": 1000}, {"cents": 999.5}, {"cents": -1}],
            [{"cents": 1001}, {"cents": 1000.01}, {"cents": 10**30}],
            [{}, {"cents": None}, {"cents": "5"}, {"cents": True}, {"cents": [5]}],
        ),
        ("cents > 0.1", [{"cents": 0.11}], [{"cents": 0.1}], []),
        ("cents=1000", [{"cents": 1000.0}], [{"cents": 100}], [{"cents": "1000"}]),
        ("to=*@example.com", [{"to": "ada@example.com"}], [{"to": "ada@exampleXcom"}], [{"to": 1}]),
        ("order=1", [{}, {"order": "1"}], [{"order": "01"}], []),
        ("rush=false", [{}], [{"rush": True}], []),
        ("body.sum<5", [{"body": {"sum": 4}}], [{"body": {"sum": 5}}], [{"body": "sum"}]),
        (
            "cents<5, to=ada",
            [{"cents": 4, "to": "ada"}],
            [{"cents": 4, "to": "bo"}],
            [{"cents": 4}],
        ),
    ],
)
def test_an_unclear_argument_restricts_and_does_not_allow(pattern, holds, fails, unclear):
    rule = [f"pay({pattern})"]
    every = [*holds, *fails, *unclear]
    assert [each for each in every if runs(user(allow=rule), "pay", **each)] == holds
    for restricted in (user(yes=True, deny=rule), user(yes=True, ask=rule)):
        assert [each for each in every if runs(restricted, "pay", **each)] == fails


def test_one_address_does_not_hide_another():
    to = "bo@Other.test, ada@example.com"
    assert not runs(user(allow=["pay(to=*@example.com)"]), "pay", to=to)
    assert not runs(user(yes=True, deny=["pay(to=*@other.test)"]), "pay", to=to)


def test_a_tested_path_or_command_has_no_other_spelling():
    assert not runs(user(deny=["show(file=private/*)"]), "show", file="docs/plan")
    assert not runs(
        user(allow=["copy(target=docs/*)"]), "copy", source="main.py", target="docs/../a"
    )
    allowing = user(allow=["run_shell(command=echo *, timeout<=5)"])
    assert runs(allowing, "run_shell", command="echo a", timeout=5)
    assert not runs(allowing, "run_shell", command="echo a; touch b", timeout=5)


def test_a_name_with_a_sign_in_it_is_a_path(project):  # noqa: F811
    lay(project, {"year=2020/a.txt": ""})
    denying = user(deny=["read_file(year=2020/**)"])
    assert not runs(denying, "read_file", path="year=2020/a.txt")
    assert runs(denying, "read_file", path="main.py")


def test_a_misspelt_argument_is_named():
    (problem,) = user(deny=["pay(cent>5)"]).problems()
    assert "denies every call" in problem and "Did you mean cents?" in problem


@pytest.mark.parametrize("name", ["read_files", "Read_File", "read-file", "raed_file", "erse"])
@pytest.mark.parametrize("effect", ["deny", "ask"])
def test_a_narrow_miss_in_a_rule_that_restricts_stops_the_run(name, effect):
    with pytest.raises(UsageError, match="Did you mean"):
        user(**{effect: [name]}).problems()


def test_a_rule_under_claude_codes_name_stops_the_run(agent, endpoint):
    outcome = agent("ask", "--deny", "Bash(rm *)", "go")
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert "run_shell" in outcome.err


def test_ask_beats_what_allows_and_offers_no_rule():
    asked = user(yes=True, allow=["show"], ask=["show"], answer=ALWAYS)
    assert runs(asked, "show", file="main.py") and runs(asked, "show", file="main.py")
    assert [question.rules for question in asked.asked] == [(), ()]
    assert not runs(user(ask=["show"], deny=["show"], answer=YES), "show", file="main.py")


def test_what_needs_a_question_is_read_only_after_it():
    asked = user(ask=["read_file(private/**)"], answer=YES)
    assert "PRIVATE" not in asked.call("search_files", pattern="heron").text
    assert not asked.asked
    assert "PRIVATE" in asked.call("read_file", path="docs/plan").text
    assert "docs/plan leads to" in asked.asked[0].warning


def test_only_a_change_that_nobody_could_approve_counts_as_unapproved(project):  # noqa: F811
    lay(project, {".env": "A=1"})
    assert user().call("pay").error_kind == "unapproved"
    others = [user().call("read_file", path=".env"), user(deny=["pay"]).call("pay")]
    refusing = user(answer=YES)
    refusing.policy = replace(refusing.policy, deny_others=True)
    others.append(refusing.call("pay"))
    assert [(each.status, each.error_kind == "unapproved") for each in others] == [
        ("denied", False)
    ] * 3


@pytest.mark.parametrize(
    ("pattern", "covered", "others"),
    [
        (
            "example.com",
            ["https://example.com/a", "http://EXAMPLE.com.:8080"],
            [
                "https://a.example.com",
                "https://example.com@other.test",
                "https://o.test/example.com",
            ],
        ),
        (
            "*.example.com",
            ["https://a.b.example.com"],
            ["https://example.com", "https://aexample.com"],
        ),
        ("api-*.test", ["https://api-eu.test"], ["https://api-eu.other.test"]),
        (
            "bücher.test",
            ["https://xn--bcher-kva.test", "https://BÜCHER.test"],
            ["https://bucher.test"],
        ),
        (
            "127.0.0.1",
            ["http://127.1", "http://2130706433", "http://[::ffff:7f00:1]"],
            ["http://[::1]"],
        ),
    ],
)
def test_a_pattern_names_a_host(pattern, covered, others):
    rule = [f"fetch_page({pattern})"]
    every = [*covered, *others]
    assert [url for url in every if runs(user(allow=rule), "fetch_page", url=url)] == covered
    assert [url for url in every if runs(user(yes=True, deny=rule), "ping", url=url)] == others


def test_only_the_exact_url_that_was_typed_needs_no_question():
    typed = user(deny=["fetch_page(bad.test)"])
    typed.approvals.typed_urls |= {"https://a.test/page", "https://bad.test/"}
    urls = ["https://a.test/page", "https://a.test/page?secret=1", "https://bad.test/"]
    assert [runs(typed, "fetch_page", url=url) for url in urls] == [True, False, False]


def test_a_redirect_goes_only_where_a_call_could_go_unasked():
    asked = user(answer=ALWAYS, allow=["fetch_page(b.test)"])
    targets = ["https://a.test:8/next", "https://b.test/", "https://c.test/"]
    followed = [asked.call("fetch_page", url="https://a.test/", redirect=t).value for t in targets]
    assert (followed, asked.approvals.granted) == ([True, True, False], ["fetch_page(a.test)"])
    denying = user(yes=True, deny=["fetch_page(c.test)"])
    assert denying.call("fetch_page", url="https://a.test/", redirect=targets[2]).value is False


def test_rules_bind_what_a_plugin_declares(project):  # noqa: F811
    rules = ["read_file(private/**)", "edit_file(docs/**)", "run_shell(rm *)"]
    denying = user(yes=True, deny=rules)
    assert runs(denying, "copy", source="main.py", target="b") and runs(
        denying, "remote", line="ls"
    )
    assert not runs(denying, "copy", source="docs/plan", target="c")
    assert not runs(denying, "copy", source="main.py", target="docs/c")
    assert not runs(denying, "remote", line="true && rm a")
    lay(project, {".env": "A=1"})
    assert not runs(user(), "show", file=".env")


def test_only_its_own_rules_allow_a_plugin():
    others = user(allow=["write_file", "run_shell"], mode="edits")
    assert not runs(others, "copy", source="main.py", target="b")
    assert not runs(others, "remote", line="ls")
    own = user(allow=["copy(docs/**)", "remote(ls *)"])
    assert runs(own, "copy", source="docs/a.md", target="docs/b") and runs(own, "remote", line="ls")
    assert not runs(own, "copy", source="main.py", target="docs/c")
    assert not runs(own, "remote", line="ls; rm a")


def test_a_tool_is_bound_by_the_rules_of_the_one_that_it_acts_as():
    denying = user(yes=True, deny=["shop_query"])
    denying.tools["pay"] = replace(pay, acts_as=lambda keywords: f"{keywords['to']}_query")
    assert [runs(denying, "pay", to=name) for name in ("shop", "other")] == [False, True]


@pytest.mark.parametrize(
    "line",
    [
        *("cat private/*", "head -1 docs/plan", "cd private && tail 'the plan.txt'"),
        *("wc < docs/plan", "grep -r heron private", "sh -c 'sed 1p docs/plan'"),
        *("echo a > docs/new", "echo a | tee -a docs/a.md", "sed -i s/a/b/ docs/a.md"),
        *("rm -r docs", "cp main.py docs", "mv docs/a.md ."),
    ],
)
def test_rules_on_paths_bind_a_command_that_names_the_file(line):
    denying = user(yes=True, deny=["read_file(private/**)", "write_file(docs/**)"])
    assert denying.call("run_shell", command=line).status == "denied"
    assert runs(denying, "run_shell", command="ls private; cp docs/a.md b; cat docs/a.md > c")


def test_edits_mode_covers_ordinary_files_of_the_project(tmp_path):
    (tmp_path / "other").mkdir()
    editing = user(mode="edits", context={"directories": (tmp_path / "other",)})
    paths = ["new.py", ".git/hooks/a", ".agent/config.toml", ".env", "../other/a"]
    assert [path for path in paths if editing.writes(path)] == ["new.py"]
    assert not runs(editing, "run_shell", command="true")


@pytest.mark.parametrize("name", ["read_file", "write_file"])
def test_always_for_one_secret_file_opens_no_other(project, name):  # noqa: F811
    lay(project, {".env.[test]": "new", ".env.production": "new"})
    asked = user(answer=ALWAYS)
    asked.approvals.granted.append(name)
    more = {"content": "new"} if name == "write_file" else {}
    for path in (".env.[test]", ".env.[test]", ".env.production"):
        assert runs(asked, name, path=path, **more)
    assert [each.arguments["path"] for each in asked.asked] == [".env.[test]", ".env.production"]


@pytest.mark.parametrize(
    "line",
    [
        *("cat .env", "cat .e*", "cat docs/../.env", "cat settings", "cd api && cat key.txt"),
        *("grep -rn TOKEN .", "grep -R TOKEN", "grep --file=.env main.py"),
    ],
)
def test_a_star_does_not_stand_for_a_secret_file(project, line):  # noqa: F811
    key = f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}\n"
    lay(project, {".env": "TOKEN=1", "api/key.txt": key})
    (project / "settings").symlink_to(".env")
    allowing = user(allow=[f"run_shell({name} *)" for name in ("cat", "cd", "grep", "ls")])
    assert allowing.call("run_shell", command=line).status == "denied"
    assert runs(allowing, "run_shell", command="cat main.py; ls .env; grep -r heron docs")


def test_a_rule_that_names_a_secret_file_covers_that_one(project):  # noqa: F811
    lay(project, {".env": "A=1", ".env.local": "A=2"})
    allowing = user(allow=["run_shell(cat .env *)"])
    assert runs(allowing, "run_shell", command="cat .env main.py")
    assert not runs(allowing, "run_shell", command="cat .env .env.local")


def test_an_edited_command_runs_and_is_checked_again(project):  # noqa: F811
    def editing(command):
        answer = Approval(True, arguments={"command": command})
        return user(answer=answer, deny=["run_shell(rm *)"]).call("run_shell", command="touch a")

    assert "touch b" in editing("touch b").notes["edited"]
    assert editing("rm b").status == "denied"
    assert [path.name for path in project.glob("?")] == ["b"]


def waiting_call(who, arguments, **fields):
    async def defer(request):
        who.asked.append(request)
        raise WaitingError

    who.approvals.defer = defer
    pending = PendingCall(
        call=Call("c1", "pay", json.dumps(arguments)),
        tools=who.tools,
        context=CallContext(environment=who.policy.environment),
        turn=TurnContext(conversation=Conversation(), emit=ignore),
        limits=Limits(timeout=60, result_bytes=1000),
        **fields,
    )
    return asyncio.run(run_call([PermissionCheck(who.policy, who.approvals)], pending))


def test_a_later_approval_serves_once_and_for_those_arguments_alone():
    later = user()
    assert "waiting" in waiting_call(later, {"cents": 5}).error
    for cents, approved_by in ((5, "user"), (6, None)):
        later.approvals.approved["c1"] = later.asked[0].arguments
        assert (
            waiting_call(later, {"cents": cents}, hook_decision="defer").approved_by == approved_by
        )
    assert "waiting" in waiting_call(later, {"cents": 5}).error
    denying = user(deny=["pay"])
    denying.approvals.approved["c1"] = {"cents": 5}
    assert waiting_call(denying, {"cents": 5}).status == "denied"


def test_a_scripts_call_cannot_wait():
    later = user()
    result = waiting_call(later, {}, is_nested=True)
    assert (result.error_kind, later.asked) == ("unapproved", [])
    assert "directly" in result.error
