"""Editing an earlier message, and the pickers."""

import re

import pytest

from tests.frontends.chat.screens import assert_snapshot
from tests.support.replies import text

ESC = "\x1b"
UP = "\x1b[A"
DOWN = "\x1b[B"


def chat_about(agent, endpoint, *lines, flags=(), **size):
    endpoint.play(text("Hi."))
    chat = agent.chat(*flags, **size)
    for line in lines:
        chat.send(line, until="tok/s")
    return chat


@pytest.mark.parametrize("flags", [[], ["--no-save"]])
def test_an_edited_message_goes_on_in_a_copy(agent, endpoint, flags):
    chat = chat_about(agent, endpoint, "heron", "egret", "stork", flags=flags)
    chat.send("/edit 2", until="editing message 2")
    chat.send(" again", until="tok/s")
    assert endpoint.contents("user") == ["heron", "egret again"]
    saved = [file.read_text() for file in agent.saved()]
    expected = [] if flags else [(False, True), (True, False)]
    assert sorted(("stork" in each, "again" in each) for each in saved) == expected


def test_esc_esc_picks_a_message_and_ctrl_c_cancels_the_edit(agent, endpoint):
    chat = chat_about(agent, endpoint, "heron", "egret")
    chat.type(ESC + ESC)
    chat.wait("❯ 2. egret")
    chat.send(UP, until="editing message 1")
    chat.type("\x03")
    chat.wait("Message 1 stays as it was.")
    chat.send("stork", until="tok/s")
    assert endpoint.contents("user") == ["heron", "egret", "stork"]


def test_an_edit_keeps_the_attachments_as_they_were_sent(agent, endpoint):
    (agent.cwd / "a.txt").write_text("first")
    chat = chat_about(agent, endpoint, "Read @a.txt")
    (agent.cwd / "a.txt").write_text("second")
    chat.send("/edit 1", until="It keeps a.txt.")
    chat.send(" well", until="tok/s")
    assert endpoint.contents("user") == ['Read @a.txt well\n\n<file name="a.txt">\nfirst\n</file>']


def test_an_agents_own_prompt_is_not_doubled_by_an_edit(agent, endpoint):
    (agent.cwd / "birds.md").write_text("---\nprompt: Name the bird.\n---\nBe brief.")
    chat = chat_about(agent, endpoint, "grey", flags=["--agent", "birds.md"])
    chat.send("/edit 1", until="editing message 1")
    chat.send("ish", until="tok/s")
    assert endpoint.contents("user") == ["Name the bird.\n\ngreyish"]


def test_messages_are_counted_from_the_first_after_a_summary(agent, endpoint):
    chat = chat_about(agent, endpoint, "heron", "egret", "stork")
    chat.send("/compact", until="now take about")
    chat.send("/edit 9", until="from 1 to 3")
    chat.send("/edit 2", until="editing message 2")
    chat.send("s", until="tok/s")
    assert endpoint.contents("user") == ["heron", "egrets"]


def test_a_command_that_is_typed_in_a_picker_is_run(agent, endpoint):
    chat = chat_about(agent, endpoint, "heron")
    chat.send("/edit", until="❯ 1. heron")
    chat.send("/usage", until="In all")


def test_model_is_a_picker_that_typing_narrows(agent, endpoint):
    endpoint.models = [{"id": name} for name in ("big-4", "m", "small-2", "small-4")]
    chat = chat_about(agent, endpoint)
    chat.send("/model", until="❯ m")
    chat.send(f"4{DOWN}", until="The model is small-4.")
    chat.send("/model", until="❯ small-4")
    chat.send("tiny", until="No listed model matches")
    chat.send("go", until="tok/s")
    assert endpoint.bodies[-1]["model"] == "small-4"


def test_resume_is_a_picker_that_also_searches_the_messages(agent, endpoint):
    for question, answer in (("About herons", "They wade."), ("About swifts", "They fly.")):
        endpoint.play(text(answer))
        agent("ask", question)
    chat = agent.chat()
    chat.send("/resume", until="About herons")
    chat.send("wade", until="They wade.")
    chat.send("", until="> About herons")
    chat.send("more", until="tok/s")
    assert endpoint.contents("user") == ["About herons", "more"]


def test_resume_tells_a_copy_from_its_original(agent, endpoint):
    endpoint.play(text("Hi."))
    original = agent("ask", "--json", "herons").json["conversation"]
    copy = agent("ask", "--json", "--continue", "--fork", "egrets").json["conversation"]
    chat = agent.chat()
    chat.send("/resume", until="Enter picks")
    assert f"[{original}] herons" in chat.text and f"[{copy}] herons" in chat.text


@pytest.mark.parametrize("columns", [50, 120])
def test_the_look_of_the_pickers(agent, endpoint, columns):
    agent.env["HOME"] = str(agent.cwd)
    agent.configure("context_window = 1000000")
    endpoint.models = [{"id": f"model-{number:02}", "context_length": 8192} for number in range(30)]
    long = "How do grey herons find enough fish in a hard winter, when the ponds freeze?"
    chat = chat_about(agent, endpoint, long, "And egrets?", columns=columns)
    screens = []
    for line, last in (("/edit", "Esc leaves"), ("/model", "1 of 30"), ("/resume", "Esc leaves")):
        if line == "/resume":
            chat.send("/new", until="A new conversation")
        chat.send(line, until=last)
        screens.append(chat.text[chat.text.rindex(f"> {line}") :])
        chat.type(ESC)
        chat.wait(lambda: "Esc leaves" not in chat.text)
    assert_snapshot(f"pickers-{columns}", "\n\n".join(screens))


@pytest.mark.parametrize("columns", [50, 120])
def test_the_look_of_an_edit(agent, endpoint, columns):
    agent.env["HOME"] = str(agent.cwd)
    agent.configure("context_window = 1000000")
    chat = chat_about(agent, endpoint, "Herons?", "Egrets?", "Storks?", columns=columns)
    chat.send("/edit 2", until="editing message 2")
    editing = chat.text[chat.text.index("> /edit") :]
    chat.send(" And ibises?", until="tok/s")
    sent = chat.text[chat.text.rindex("> Egrets?") :]
    assert_snapshot(f"edit-{columns}", f"{editing}\n\n{sent}")


def test_a_deleted_conversation_leaves_the_history(agent, endpoint):
    chat = chat_about(
        agent, endpoint, "!echo hunter1\rmy password is hunter2", flags=["--name=slip"]
    )
    chat.send("/new", until="A new conversation")
    chat.send("about pears", until="tok/s")
    chat.send("/exit")
    assert chat.exit_code() == 0
    assert agent("conversations", "delete", "slip").code == 0
    files = [path for path in agent.home.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter" in path.read_bytes()]
    assert "about pears" in (agent.home / "history").read_text()


def test_a_tool_that_was_switched_off_stays_off_after_a_resume(agent, endpoint):
    chat = chat_about(agent, endpoint, "one")
    chat.send("/tools off read_file", until="off  read_file")
    chat.send("/exit")
    assert chat.exit_code() == 0
    flags = re.search(r"To resume: agent chat (.*)", chat.text)[1].split()
    chat_about(agent, endpoint, "two", flags=flags)
    assert "read_file" not in endpoint.tools
    assert "double" in endpoint.tools
