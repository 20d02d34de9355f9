"""Reviewing a turn's work in the chat: diffs, changed files, undo, and the look of the screen."""

import re
import subprocess

import pytest

from tests.frontends.chat.screens import assert_snapshot
from tests.support.replies import calls, text

CART = '''\
"""A shopping cart."""

TAX = 0.2


def total(price, count):
    return price + count
'''
FIX = {
    "path": "cart.py",
    "old_text": "    return price + count\n",
    "new_text": "    net = price * count\n    return round(net * (1 + TAX), 2)  # With tax.\n",
}


@pytest.fixture(autouse=True)
def project(agent):
    agent.env["HOME"] = str(agent.cwd)
    agent.cwd /= "shop"
    agent.cwd.mkdir()
    (agent.cwd / "cart.py").write_text(CART)
    (agent.cwd / "notes.txt").write_text("Ship on Friday.\n")
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=agent.cwd, check=True)


def chat_after_a_fix(agent, endpoint):
    endpoint.play(calls(("edit_file", FIX)), text("Fixed."))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("fix it", until="tok/s")
    return chat


@pytest.mark.parametrize("columns", [50, 120])
def test_the_look_of_a_turn_and_its_diff(agent, endpoint, columns):
    agent.configure("context_window = 1000000")
    endpoint.play(
        calls(("edit_file", FIX), reasoning_content="The price is added, not multiplied."),
        calls(("write_file", {"path": "NEWS.md", "content": "# News\n\nTotals are right.\n"})),
        calls(("run_shell", {"command": "mv notes.txt plan.txt; seq 9; exit 3"})),
        text("The total is now **price × count**, with tax. The notes are in `plan.txt`."),
    )
    allowed = ["--allow", "edit_file(cart.py)", "--allow", "run_shell"]
    chat = agent.chat("--toolbox", "work", *allowed, columns=columns, rows=40)
    chat.send("Fix the total", until="Allow?")
    chat.send("y", until="tok/s")
    chat.send("/diff", until="Renamed")
    chat.wait("sandbox off")
    assert_snapshot(f"review-{columns}", chat.text[chat.text.index("> Fix") :])
    assert chat.cell_at("-    return price").fg == "red"
    assert chat.cell_at("+    net").fg == "green"


@pytest.mark.parametrize("columns", [50, 120])
def test_context_shows_bars_that_fit(agent, endpoint, columns):
    agent.configure("context_window = 10000")
    chat = agent.chat(columns=columns)
    chat.send("/context", until="free")
    rows = re.findall(r"^([a-z ]+?) +([█░]+) +([\d,]+) +\d+%$", chat.text, re.MULTILINE)
    tokens = {name: int(count.replace(",", "")) for name, _, count in rows}
    assert tokens["tools"] > 0
    assert sum(tokens.values()) == 10000
    assert len({len(bar) for _, bar, _ in rows}) == 1


def test_context_agrees_with_the_providers_count(agent, endpoint):
    endpoint.play(text("Hi.", usage={"prompt_tokens": 7000, "completion_tokens": 1}))
    chat = agent.chat()
    chat.send("go", until="tok/s")
    chat.send("/context", until="tool results")
    in_status_line = re.search(r"context (7,\d+)", chat.text)[1]
    assert f"About {in_status_line} tokens are used" in chat.text


def test_leaving_names_the_jobs_that_it_stops(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "sleep 60", "background": True})), text("Hi."))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("go", until="tok/s")
    chat.send("/exit", until="Leaving stops job 1: sleep 60")
    assert chat.exit_code() == 0


def test_diff_takes_a_path(agent, endpoint):
    chat = chat_after_a_fix(agent, endpoint)
    chat.send("/diff notes.txt", until="no file at notes.txt")
    chat.send("/diff cart.py", until="+    net = price")


def test_a_stopped_turn_lists_its_files_and_the_next_turn_does_not(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "rm notes.txt; echo $((6 * 7)); sleep 60"})))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("go", until="│ 42")
    chat.type("\x1b")
    chat.wait("Stopped.")
    endpoint.play(text("Hello."))
    chat.send("hello", until="Hello.")
    chat.send("/usage", until="In all")
    assert chat.text.count("deleted  notes.txt") == 1


@pytest.mark.parametrize(("keys", "shown"), [("n\r", "Nothing was undone"), ("\x03", "\n>\n")])
def test_declining_an_undo_loses_nothing(agent, endpoint, keys, shown):
    chat = chat_after_a_fix(agent, endpoint)
    chat.send("/undo", until="Change these files?")
    chat.type(keys)
    chat.wait(shown)
    assert "Took back" not in chat.text
    assert (agent.cwd / "cart.py").read_text() != CART
    chat.send("/undo", until="Change these files?")
    chat.send("y", until="Took back: fix it")
    assert (agent.cwd / "cart.py").read_text() == CART


def test_redo_brings_back_the_turn_and_its_files(agent, endpoint):
    chat = chat_after_a_fix(agent, endpoint)
    fixed, sent = (agent.cwd / "cart.py").read_text(), endpoint.messages
    chat.send("/redo", until="no turn to bring back")
    chat.send("/undo", until="Change these files?")
    chat.send("y", until="Took back: fix it")
    chat.send("/redo", until="Change these files?")
    chat.send("y", until="Restored 1 file")
    chat.send("next", until="tok/s")
    assert (agent.cwd / "cart.py").read_text() == fixed
    assert endpoint.messages[: len(sent)] == sent


@pytest.mark.parametrize("answer", ["y", "n"])
def test_editing_a_message_changes_files_only_on_a_yes(agent, endpoint, answer):
    chat = chat_after_a_fix(agent, endpoint)
    endpoint.play(calls(("write_file", {"path": "new.txt", "content": "x"})), text("Made."))
    chat.send("make one", until="tok/s")
    chat.send("/edit 1", until="editing message 1")
    chat.send(" better", until="Put these files back")
    endpoint.play(text("Again."))
    chat.send(answer, until="Again.")
    assert ((agent.cwd / "cart.py").read_text() == CART) == (answer == "y")
    assert (agent.cwd / "new.txt").exists() == (answer == "n")
    assert endpoint.contents("user")[-1].endswith("fix it better")


def test_undo_can_keep_the_files(agent, endpoint):
    chat = chat_after_a_fix(agent, endpoint)
    chat.send("/undo", until="Change these files?")
    chat.send("k", until="Took back: fix it")
    chat.send("next", until="tok/s")
    assert endpoint.contents("user") == ["next"]
    assert (agent.cwd / "cart.py").read_text() != CART


def test_the_status_line_follows_the_branch(agent):
    chat = agent.chat()
    chat.wait("~/shop · main · sandbox off")
    (agent.cwd / ".git/HEAD").write_text("ref: refs/heads/fix/\x1b[2Jtotal\n")
    chat.wait("~/shop · fix/\\x1b[2Jtotal ·")
    (agent.cwd / ".git/HEAD").write_text("abcdef0" + "1" * 33 + "\n")
    chat.wait("~/shop · detached at abcdef0 ·")


def test_the_status_line_shows_jobs_and_plan_mode_while_there_are_any(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "sleep 60", "background": True})), text("Hi."))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("go", until="tok/s")
    chat.send("/plan", until="sandbox off · plan mode · 1 job running\n")
    chat.send("/jobs stop all", until="sandbox off · plan mode\n")


def test_the_status_line_finds_the_branch_of_a_linked_worktree(agent):
    (agent.cwd / ".git").rename(agent.cwd.with_name("store"))
    (agent.cwd / ".git").write_text("gitdir: ../store\n")
    assert "~/shop · main" in agent.chat().text


def test_the_greeting_and_the_status_line_count_all_that_is_sent(agent, endpoint):
    endpoint.play(text("Hi."))
    chat = agent.chat("--toolbox", "work")
    chat.wait("context ")
    shown = int(re.search(r"context ([\d,]+)", chat.text)[1].replace(",", ""))
    chat.send("go", until="tok/s")
    assert f"with {len(endpoint.tools)} tools" in chat.text
    sent = len(str(endpoint.bodies[-1])) / 4
    assert 0.7 * sent < shown < 1.3 * sent
    chat.send("/tools", until="also gets: ask_user")


def test_undo_of_a_turn_that_only_commits_says_that_the_commit_stays(agent, endpoint):
    commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm 'Add a cart'"
    endpoint.play(calls(("run_shell", {"command": commit})), text("Done."))
    chat = agent.chat("--toolbox", "work", "--yes", columns=120)
    chat.send("commit", until="tok/s")
    chat.send("/undo", until="Took back: commit")
    assert re.search(r"Undo keeps the 1 commit .* Add a cart", chat.text)


def test_after_undo_the_user_and_the_model_hear_of_a_running_job(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "sleep 60", "background": True})), text("Hi."))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("start", until="tok/s")
    for line in ("slip", "next"):
        chat.send("/undo", until="Job 1 (sleep 60) is still running. /jobs stop 1")
        chat.send(line, until="tok/s")
    chat.send("last", until="tok/s")
    told, last = endpoint.contents("user")
    assert told.count("Background job 1 (sleep 60) kept running") == 1
    assert last == "last"
