"""The three modes, and the questions of the chat."""

import json
import time

import pytest

from tests.frontends.chat.screens import assert_snapshot
from tests.support.replies import calls, text

SHIFT_TAB = "\x1b[Z"


def write(name):
    return calls(("write_file", {"path": name, "content": "x"}))


def test_shift_tab_goes_round_the_modes_and_keeps_the_draft(agent, endpoint):
    endpoint.play(write("a"), text("Done."), write("b"), text("Done."))
    chat = agent.chat()
    chat.wait("ask mode")
    chat.type(f"make it{SHIFT_TAB}")
    chat.wait("edits mode")
    chat.send("", until="tok/s")
    assert (agent.cwd / "a").exists()
    for mode in ("plan mode", "ask mode"):
        chat.type(SHIFT_TAB)
        chat.wait(mode)
    chat.send("more", until="Allow?")
    assert "/mode" not in chat.text


def test_a_misspelt_mode_changes_nothing(agent):
    chat = agent.chat("--plan")
    chat.send("/mode edit", until="Did you mean edits")
    chat.send("/mode", until="The mode is plan")


def test_yes_to_a_plan_returns_to_the_earlier_mode_and_starts_the_work(agent, endpoint):
    endpoint.play(
        write("early"), text("A plan."), text("A short one."), write("late"), text("Done.")
    )
    chat = agent.chat()
    chat.send("/mode edits", until="The mode is edits")
    chat.send("/plan a file", until="what to change")
    chat.send("Shorter.", until="what to change")
    chat.send("y", until="Done.")
    assert [name for name in ("early", "late") if (agent.cwd / name).exists()] == ["late"]
    assert endpoint.contents("user")[1].endswith("Shorter.")


@pytest.mark.parametrize("answer", ["n", ""])
def test_no_to_a_plan_starts_nothing(agent, endpoint, answer):
    endpoint.play(text("A plan."))
    chat = agent.chat("--plan")
    chat.send("go", until="what to change")
    chat.send(answer)
    chat.send("/mode", until="The mode is plan")
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize(("flags", "made"), [([], ["ab"]), (["--deny", "run_shell(touch ab)"], [])])
def test_a_command_can_be_edited_before_it_runs(agent, endpoint, flags, made):
    endpoint.play(calls(("run_shell", {"command": "touch a"})), text("Done."))
    chat = agent.chat("--toolbox", "run_shell", *flags)
    chat.send("go", until="Allow?")
    chat.send("e", until="Run: touch a")
    chat.send("b", until="tok/s")
    assert [file.name for file in agent.cwd.glob("a*")] == made
    assert "Run: touch ab" in chat.text


def test_a_question_shows_where_a_link_leads(agent, endpoint):
    (agent.cwd / ".env").write_text("A=1")
    (agent.cwd / "notes.txt").symlink_to(".env")
    endpoint.play(calls(("read_file", {"path": "notes.txt"})), text("Done."))
    chat = agent.chat(columns=200)
    chat.send("go", until="Allow?")
    assert ".env" in chat.text.partition("needs your approval")[2]


def test_a_call_that_waits_is_asked_about_when_its_conversation_opens(agent, endpoint):
    endpoint.play(write("made"), text("Done."))
    assert agent("ask", "--toolbox", "work", "--wait-for-approval", "go").code == 8
    chat = agent.chat("--continue")
    chat.wait("Allow?")
    assert "1 +x" in chat.text
    assert "interrupted" not in chat.text
    chat.send("y", until="Done.")
    assert (agent.cwd / "made").exists()
    assert agent("approvals", "--json").json == []


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_hook_that_cannot_run_is_passed_only_on_a_yes(agent, endpoint, answer):
    hook = {"hooks": [{"type": "command", "command": "no-such-program"}]}
    (agent.home / "hooks.json").write_text(json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    endpoint.play(text("Hi."))
    chat = agent.chat()
    chat.send("go", until="Go on without it")
    chat.wait(lambda: "\n?\n" in chat.text)
    chat.send(answer)
    chat.send("/usage", until="In all")
    assert len(endpoint.bodies) == (answer == "y")


def test_hiding_reasoning_leaves_the_request_as_it_is(agent, endpoint):
    endpoint.play(*(text("Hi.", reasoning_content=word) for word in ("Brooding", "Musing")))
    chat = agent.chat("--reasoning", "high")
    for word in ("hide", "show"):
        chat.send(f"/reasoning {word}\rgo", until="tok/s")
    assert ("Brooding" in chat.text, "Musing" in chat.text) == (False, True)
    assert [body["reasoning_effort"] for body in endpoint.bodies] == ["high", "high"]


def test_memory_opens_in_the_editor_and_reaches_the_next_conversation(agent, endpoint):
    agent.env["EDITOR"] = """sh -c 'test -t 0 && echo "- Likes herons." >> "$0"'"""
    endpoint.play(text("Hi."))
    chat = agent.chat(columns=200)
    chat.send("/memory", until="from the next conversation on")
    chat.send("/new\rgo", until="tok/s")
    assert "Likes herons." in endpoint.contents("system")[0]


def test_esc_at_an_idle_prompt_eats_no_key(agent, endpoint):
    endpoint.play(text("Hi."))
    chat = agent.chat()
    chat.type("\x1b")
    time.sleep(0.5)  # Sooner, a terminal means Alt with the next key.
    chat.send("find it", until="tok/s")
    assert endpoint.contents("user") == ["find it"]


@pytest.mark.parametrize("columns", [50, 120])
def test_the_look_of_a_plan_and_an_edited_command(agent, endpoint, columns):
    agent.env["HOME"] = str(agent.cwd)
    agent.configure("context_window = 1000000")
    (agent.cwd / "loan.txt").write_text("rate = 5%\n" * 30)
    plan = (
        "The payment is\n$$\nP = \\frac{r L}{1 - (1+r)^{-n}}\n$$\n"
        "where $n \\geq 1$. It costs $5 or $10, says [the bank](https://bank.example/loans)."
    )
    endpoint.play(
        calls(("read_file", {"path": "loan.txt"})),
        text(plan),
        calls(("run_shell", {"command": "echo 4"})),
        text("Done."),
    )
    chat = agent.chat("--toolbox", "work", columns=columns, rows=40)
    chat.send("/plan Work out the payment", until="what to change")
    chat.send("y", until="Allow?")
    chat.send("e", until="Run: echo 4")
    chat.send("2", until="tok/s")
    assert_snapshot(f"plan-{columns}", chat.text[chat.text.index("> /plan") :])
