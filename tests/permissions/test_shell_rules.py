"""Rules for run_shell, held against real shells whose programs are stubs that log their words."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_cli import tool
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.rules import rules_in
from agent_cli.permissions.use import ToolUse
from agent_cli.sandbox.sandbox import Sandbox
from agent_cli.system.environment import Environment
from agent_cli.tooling.toolbox import BUNDLED

SHELLS = {str(Path(found).resolve()) for name in ("sh", "bash") if (found := shutil.which(name))}
ALLOW = ["run_shell(ok *)", "run_shell(git status *)", "run_shell(exact one)"]
DENY = ["run_shell(bad *)", "run_shell(git push *)"]


@tool(confirm=True, command="command")
def run_shell(command: str) -> None:
    """Never runs."""


def decide_on(policy, tool, line):
    return policy.decide(ToolUse(tool, {"command": line}, {"command": line}, policy.environment))


def decide(line, allow=(), deny=(), yes=False):
    policy = Policy(
        environment=Environment.of_process(),
        root=Path.cwd(),
        rules=rules_in({"allow": allow, "deny": deny}),
        approve_all=yes,
    )
    return decide_on(policy, run_shell, line)


def judge(line, allow=(), deny=(), yes=False):
    """What becomes of the line, given that the tool needs approval."""
    outcomes = {"approve": "run", "ask_if_needed": "ask", "ask": "ask", "deny": "deny"}
    return outcomes[decide(line, allow, deny, yes).action]


@pytest.mark.parametrize(
    "line",
    [
        *("ok", "ok 'a; b' && ok c | ok -d", "ok a\nok b"),
        *("(ok a || ok b) &", "o'k' \"a b\" c\\ d"),
        *("ok 2>&1", "ok >/dev/null 2>&1", "ok a>/dev/null", "ok >&2 a", "ok a # ; bad", "ok é"),
        *("ok *.py ~ @{u} {} a=b", 'ok "end$"', "ok a \\\n  b", "git  status -s", "exact 'one'"),
    ],
)
def test_a_plain_line_of_allowed_commands_runs(line):
    assert judge(line, ALLOW, DENY) == "run"


@pytest.mark.parametrize(
    "line",
    [
        *("", "oks", "./ok", "ok; other"),
        *("ok & other", "git statuses", "'git status'", "exact one 2"),
        *("ok $(ok)", "ok `ok`", 'ok "$A"', "A=1 ok", "ok > f", "ok < f", "ok >&f", "ok <(ok)"),
        *("ok &>/dev/null other", "ok\n\\other", "ok {a,b}", "ok $'a'", "ok 'a", "ok |& ok"),
        *("ok <<E\nE", "ok() { ok; }", "exact one >/dev/null two", "ok\rother"),
        *("ok\r", "ok \0", "o\\\nk"),
    ],
)
def test_any_other_line_is_asked_about(line):
    assert judge(line, ALLOW) == "ask"


@pytest.mark.parametrize(
    "line",
    [
        *("bad", "ok && bad x", "b\\ad", "'bad' x", "/bin/bad"),
        *("BAD", "A=1 bad", ">f bad", "! bad"),
        *('ok "$(bad)"', "ok `bad`", "(bad)"),
        *("{ bad; }", "for f in *; do bad $f; done", "A=$(bad)"),
        *("sudo -u me bad", "env -i A=1 bad", "command bad", "ok | xargs -n 1 bad", "time bad"),
        *("timeout -s KILL 5 nice bad", "sh -c 'ok; bad'"),
        *("bash -lc \"sh -c 'bad x'\"", "eval bad"),
        *("find . -exec bad {} +", "uv run bad", "git -C src push", "git >/dev/null push"),
        *("ok <<E\n$(bad)\nE", "env -S 'bad x'", "trap 'bad x' EXIT", "f() { bad; }", "exec bad"),
        *("git {push,a}", "git pu{s..s}h", "git {,} push", "git $'pu\\x73h'", 'git $"push"'),
        "ok <<E\n E\nok '\nE\nbad\n'",
        *("$'bad'", "ok <(bad)", "ok > >(bad)", "[[ -n $(bad) ]]", "a=($(bad))", "coproc bad"),
        *("[[ a || bad ]]", "((bad))", "ok - <<E && bad\nE", "ok <<E\n\\a\nE\nbad"),
    ],
)
def test_deny_sees_a_command_anywhere_in_the_line(line):
    assert judge(line, ["run_shell"], DENY) == "deny"


@pytest.mark.parametrize(
    "line",
    [
        *("ok 'a", "$A x", "$(ok) x", "b?d", "ok | sh", "ok | sh -s x", "ok | sh /dev/stdin"),
        *('sh -c "$A"', "ok\n\\bad", "ok &>f bad", "A=$ bad"),
        *("{bad,a}", "let 'a[$(bad)]'", "ok ${A@P}", "source <(ok)", "bash <(ok)"),
        *("hash -p bad ok", "mapfile -C bad"),
        *("$(" * 20_000 + ")" * 20_000, "eval " * 2_000 + "ok", "ok &>f >f bad", "git >&- push"),
        *("ok ${A:-`bad`}", "ok <<E\n`bad`\nE", "ok `ok \\`bad\\``", "ok;" * 2_000, "a" * 200_000),
    ],
    ids=lambda line: line[:20],
)
def test_a_line_that_cannot_be_checked_never_runs_unasked_past_a_deny(line):
    assert judge(line, deny=DENY, yes=True) == "deny"
    assert decide(line, deny=DENY).suggested_rules == ()
    assert judge(line, yes=True) == "run"


@pytest.mark.parametrize(
    "line",
    [
        *("ok bad", "ok 'a; bad'", "git commit -m push", "timeout 5 grep bad f", "command -v bad"),
        *("cat > f <<'E'\n`bad` $(bad)\nE", "cat <<E > f\n$A b\nE\n", 'A=1 "$B/bin/ok" $C >f 2>&1'),
        *("if [ -f a ]; then ok; fi", "sh build.sh", "ok &>/dev/null", "export A=${B:-c}; ok"),
        *('for f in $(ok); do ok "$f" $((1 + 2)); done', 'python -c "\nprint(1)\n"', "[ ! -d a ]"),
        *("find . -name '*.py' | xargs -I {} ok {}", "case $A in a) ok;; *) ok b;; esac"),
        *("ok | while read a; do ok; done", "git commit -m \"$(cat <<'E'\nIt's `so`\nE\n)\""),
        *("A= ok", 'ok HEAD^ a[0] 100% --x="$A"/b', "uv run pytest -k 'a or b'", "bash --version"),
        *("python3 - <<'E'\nprint(1)\nE", "ok && ok - <<E 2>&1 | ok\na\nE\nok", "ok - 2>&1"),
        *("cat > a.tex <<'E'\n\\begin{a} `b` it's\nE", "[[ -f a && $A == b* ]] && ok <(ok)"),
        *("for ((i=0; i<3; i++)); do ok a{1..3} {b,c}; done", "a=(b c); ok ${a[1]} $'\\n'"),
    ],
)
def test_deny_leaves_ordinary_lines_alone(line):
    assert judge(line, deny=DENY, yes=True) == "run"


@pytest.mark.parametrize(
    ("line", "patterns"),
    [
        ("echo one", ["echo *"]),
        ("git diff --stat | wc -l; ok", ["git diff *", "wc *"]),
        ("python -m pytest -q", ["python -m pytest *"]),
        ("python3 -c 'print(1)'", ["python3 -c 'print(1)'"]),
        ("sudo ls", ["sudo ls"]),
        ("/bin/sh build.sh", ["/bin/sh build.sh"]),
        ("uv run pytest", ["uv run pytest"]),
        ("git -c a=b log", ["git -c a=b log"]),
        ("find . -name '*'", []),
        ("echo a > f", []),
        ("git diff --output=f", ["git diff --output=f"]),
    ],
)
def test_always_is_about_that_kind_of_command(line, patterns):
    rules = decide(line, ALLOW).suggested_rules
    assert rules == tuple(f"run_shell({pattern})" for pattern in patterns)
    assert (judge(line, [*ALLOW, *rules]) == "run") == bool(rules)


@pytest.mark.parametrize(
    ("pattern", "reads", "writes_or_runs"),
    [
        ("git diff *", "--stat --output-indicator-new=x", "--output=f"),
        ("git log *", "-c --oneline -Sfoo", "--output f"),
        ("git show *", "HEAD -- a", "--out*"),
        ("git grep *", "-no a", "-nOless a"),
        ("git *", "-C src log -c", "-C src -c core.pager=a log"),
        ("sort *", "-rn -k2 f", "-ro f"),
        ("sort *", "--check f", "--compress=a f"),
        ("find *", ". -name '*.py' -o -executable", ". -delete"),
        ("find * -exec wc *", ". -exec wc {} +", ". -exec wc {} + -fprint f"),
        ("rg *", "--pretty --pre-glob a b", "--pre a b"),
        ("fd *", "-e py", "-Hx a"),
        ("tree *", "-L 2", "-o f"),
        ("uniq *", "-c -f 1 a", "a b"),
        ("sed *", "-n '1,20p;/[a-z]we/p' f", "-n '1w f'"),
        ("sed *", "-e s/we/e/g f", "-e p -e s/a/b/e f"),
        ("sed *", "-E 's|a|b|' f", "-Ei p f"),
        ("awk *", "-F, '$1 > 2 || $3 {print $1}' f", "'{print > $1}' f"),
    ],
)
def test_a_wildcard_does_not_cover_an_option_that_writes_or_runs(pattern, reads, writes_or_runs):
    command = pattern.partition(" *")[0]
    rules = [f"run_shell({pattern})"]
    assert judge(f"{command} {reads}", rules) == "run"
    assert judge(f"{command} {writes_or_runs}", rules) == "ask"
    assert judge(f"{command} {reads}", deny=rules) == "deny"
    assert judge(f"{command} {writes_or_runs}", deny=rules) == "deny"


def test_a_rule_that_names_such_an_option_covers_it():
    assert judge("sed -i s/a/b/ f", ["run_shell(sed -i *)"]) == "run"


def test_the_sandbox_approves_only_the_bundled_shell_and_lifts_no_deny(tmp_path):
    environment = Environment(tmp_path, {})
    sandbox = Sandbox(environment, tmp_path)
    rules = rules_in({"deny": DENY})
    policy = Policy(environment=environment, root=tmp_path, rules=rules, sandbox=sandbox)
    bundled = replace(run_shell, source=BUNDLED)
    assert decide_on(policy, bundled, "ok").approved_by == "sandbox"
    assert decide_on(policy, bundled, "bad").action == "deny"
    assert decide_on(policy, run_shell, "ok").action == "deny"
    assert decide_on(policy, replace(run_shell, name="other"), "ok").action == "ask_if_needed"


@pytest.fixture(scope="module")
def really_run(tmp_path_factory):
    """From a line to the commands that any shell ran for it, and the files that it made."""
    stubs, work, links = map(tmp_path_factory.mktemp, ("stubs", "work", "links"))
    for name in ("ok", "bad", "git", "exact"):
        (stubs / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name} $*" >> {stubs}/.log\n')
        (stubs / name).chmod(0o755)
    for shell in SHELLS:
        (links / Path(shell).name).mkdir()
        (links / Path(shell).name / "sh").symlink_to(shell)

    def run(line):
        (stubs / ".log").write_text("")
        errors = b""
        # With no slash left in it, a line can write nowhere but in `work`.
        line = line.replace("/dev/null", "null")
        assert "/" not in line
        (work / "null").touch()
        for shell in links.glob("*/sh"):
            errors += subprocess.run(
                [shell, "-c", line],
                cwd=work,
                env={"PATH": str(stubs), "HOME": str(work)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            ).stderr
        made = [file for file in work.iterdir() if file.name != "null"]
        for file in made:
            file.unlink()
        unknown = ["unknown"] if b"not found" in errors else []
        return (stubs / ".log").read_text().split("\0")[:-1] + unknown, made

    return run


COMMANDS = ["ok", "ok a", "git status", "exact one", "ok 'a b'", 'ok "a"', "ok 2>&1"]
SEPARATORS = [";", " && ", " | ", "\n", " & ", " ", " ", " ", " ", " "]
INJECTIONS = ["bad", " bad ", "git push", "\\bad", "$(bad)", "`bad`", ";bad", "\nbad", "'bad'", "a"]
SYNTAX = [
    *" \t\n\r\\'\"`#$(){}[]!=;&|<>*~2-\u00a0",
    *("\\\n", " \\\n", "$'", "${a:-", "$((", "))", "[[ ", " ]]", "<<a\n", "\na\n", "&>∅"),
    *(">∅", " 2>&1", " #", "a=", "{ ", "; }"),
    *("\\'", '\\"', "''", '""', "eval ", "command "),
    *("((", " - <<a\n", "{a,", "<(", '$"'),
]


@st.composite
def lines(draw):
    """Allowed commands, with awkward things put in at any place."""
    pairs = st.tuples(st.sampled_from(SEPARATORS), st.sampled_from(COMMANDS))
    line = draw(st.sampled_from(COMMANDS)) + "".join(
        map("".join, draw(st.lists(pairs, max_size=2)))
    )
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.just(len(line)) | st.integers(0, len(line)))
        pieces = st.lists(st.sampled_from(SYNTAX) | st.sampled_from(INJECTIONS), max_size=4)
        line = line[:at] + "".join(draw(pieces)) + line[at:]
    return line.replace("∅", "/dev/null")


def starts(command, *beginnings):
    return f"{command} ".startswith(tuple(f"{beginning} " for beginning in beginnings))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(line=lines())
def test_no_line_runs_unasked_what_the_rules_do_not_allow(really_run, line):
    if judge(line, ALLOW) == "run":
        ran, made = really_run(line)
        assert all(starts(c, "ok", "git status") or c == "exact one" for c in ran) and not made


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(line=lines())
def test_no_line_runs_a_denied_program(really_run, line):
    if judge(line, deny=DENY, yes=True) == "run":
        assert not any(starts(command, "bad") for command in really_run(line)[0])
