"""Typing, approvals and stopping."""

import pytest

from tests.support.replies import Raw, calls, delta, ending, text

UP = "\x1b[A"
CTRL_C = "\x03"
ESC = "\x1b"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("\x1b[200~one\r\n/two\x1b[201~", "one\n/two"),
        ("one\x1b\rtwo\nthree\\\rfour", "one\ntwo\nthree\nfour"),
        (f"dropped{CTRL_C}kept", "kept"),
        ("/etc/hosts is what?", "/etc/hosts is what?"),
        (" /help", "/help"),
        ("mail @nobody", "mail @nobody"),
    ],
)
def test_what_is_sent(agent, endpoint, keys, message):
    endpoint.play(text("Hi."))
    agent.chat().send(keys, until="tok/s")
    assert endpoint.contents("user") == [message]


def test_pasted_tabs_are_shown_as_indentation(agent, endpoint):
    endpoint.play(text("Hi."))
    chat = agent.chat()
    chat.send("\x1b[200~if x:\n\treturn 1\x1b[201~", until="tok/s")
    assert "> if x:\n      return 1\n" in chat.text


def test_history_outlives_the_chat_and_can_be_searched(agent, endpoint):
    endpoint.play(text("Hi."))
    first = agent.chat()
    for line in ("about apples", "about pears"):
        first.send(line, until="tok/s")
    second = agent.chat()
    second.type(UP)
    second.wait("> about pears")
    second.type("\x12apple")
    second.wait("> about apples")
    assert (agent.home / "history").stat().st_mode & 0o077 == 0


def test_no_save_stores_nothing(agent, endpoint):
    endpoint.play(text("Hi."))
    agent.chat("--no-save").send("a secret", until="tok/s")
    assert not any(b"a secret" in p.read_bytes() for p in agent.home.rglob("*") if p.is_file())


def test_the_editor_and_vi_keys(agent, endpoint):
    agent.configure("[chat]\nvi = true")
    agent.env["EDITOR"] = """sh -c 'test -t 0 && test -t 1 && echo " edited" >> "$0"'"""
    chat = agent.chat()
    chat.type("Xdraft\x1b0xv")
    chat.wait("> draft edited")


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("/tool_c", "/tool_choice"),
        ("/tool_choice dou", "/tool_choice double"),
        ("/profile te", "/profile test"),
        ("/model big", "/model a-big-one"),
        ("see @no", "see @notes.txt"),
        ("see @VIEW", "see @src/shop/cart_view.py"),
        ("see @crtvw", "see @src/shop/cart_view.py"),
        ("see @a", 'see @"a b.txt"'),
        ("/attach no", "/attach notes.txt"),
    ],
)
def test_completion(agent, endpoint, typed, completed):
    (agent.cwd / "notes.txt").touch()
    (agent.cwd / "a b.txt").touch()
    (agent.cwd / "src/shop").mkdir(parents=True)
    (agent.cwd / "src/shop/cart_view.py").touch()
    endpoint.models = [{"id": "a-big-one"}]
    agent("models")
    chat = agent.chat()
    chat.type(typed)
    chat.wait(completed.split()[-1].strip('@"'))
    chat.type("\t")
    chat.wait(f"> {completed}")


@pytest.mark.parametrize("key", [CTRL_C, ESC])
def test_stopping_keeps_the_text_so_far_and_returns_a_waiting_line(agent, endpoint, key):
    endpoint.play(Raw([delta(content="Half of it"), endpoint.hold]), text("Back."))
    chat = agent.chat()
    chat.send("one", until="Half of it")
    chat.send("two", until="↳ two")
    chat.type(key)
    chat.wait("Stopped.\n\n> two")
    chat.send("", until="Back.")
    assert [m["content"] for m in endpoint.messages[1:]] == ["one", "Half of it", "two"]


def test_alt_enter_and_arrow_keys_do_not_stop_a_turn(agent, endpoint):
    endpoint.play(Raw([delta(content="Half of it"), endpoint.hold, ending()]))
    chat = agent.chat()
    chat.send("one", until="Half of it")
    chat.type(f"a{ESC}\rb{UP}")
    chat.wait("> a\n  b")
    endpoint.released.set()
    chat.wait("tok/s")
    assert "Stopped." not in chat.text


def test_with_vi_keys_esc_leaves_insert_mode_before_it_stops_a_turn(agent, endpoint):
    agent.configure("[chat]\nvi = true")
    endpoint.play(Raw([delta(content="Half of it"), endpoint.hold]))
    chat = agent.chat()
    chat.send("one", until="Half of it")
    chat.type(f"Xdraft{ESC}0x")
    chat.wait("> draft")
    assert "Stopped." not in chat.text
    chat.type(ESC)
    chat.wait("Stopped.")


def test_a_line_sent_meanwhile_reaches_the_next_step_and_a_draft_stays(agent, endpoint):
    endpoint.play(calls(("wait_for", {"file": "go"})), text("Noted."))
    chat = agent.chat()
    chat.send("one", until="wait_for")
    chat.send("also this", until="↳ also this")
    chat.type("a draft")
    (agent.cwd / "go").touch()
    chat.wait("tok/s")
    assert (endpoint.contents("user"), len(endpoint.bodies)) == (["one", "also this"], 2)
    chat.wait("> a draft")


def test_approval_requests_come_one_at_a_time_with_all_arguments(agent, endpoint):
    long = "start " + "word " * 100 + "finish"
    wanted = [("touch", {"file": name, "note": long}) for name in "abcd"]
    endpoint.play(calls(*wanted), text("Done."), calls(wanted[0]), text("Done."))
    chat = agent.chat()
    chat.send("go", until="Allow?")
    assert (chat.text.count("needs your approval"), chat.text.count("word")) == (1, 100)
    chat.send("n Wrong file", until="needs your approval")
    chat.send("Y", until="needs your approval")
    chat.send("a", until="tok/s")
    assert endpoint.results == [
        {"error": "The user refused this call: Wrong file"},
        *["touched"] * 3,
    ]
    chat.send("/new", until="A new conversation")
    chat.send("again", until="Allow?")


def test_keys_typed_earlier_never_answer(agent, endpoint):
    endpoint.play(Raw([endpoint.hold, *calls(("touch", {"file": "made"})).parts]), text("Done."))
    chat = agent.chat()
    chat.send("go")
    chat.send("y", until="↳ y")
    chat.type("y")
    endpoint.released.set()
    chat.wait("Allow?")
    chat.send("", until="and press Enter")
    chat.send("no", until="tok/s")
    assert not (agent.cwd / "made").exists()


def test_the_step_limit_offers_to_continue(agent, endpoint):
    endpoint.play(calls(("double", {"number": 1})), text("Two."))
    chat = agent.chat("--max-steps", "1")
    chat.send("go", until="Continue?")
    chat.send("y", until="Two.")
    assert endpoint.contents("user") == ["go"]


def test_no_program_that_was_put_in_the_project_is_run(agent, endpoint):
    planted = agent.cwd / ".venv/bin"
    planted.mkdir(parents=True)
    (agent.cwd / ".git").mkdir()
    for name in ("my-editor", "xclip", "shell", "git"):
        (planted / name).write_text(f"#!/bin/sh\ntouch {agent.cwd}/ran\n")
        (planted / name).chmod(0o755)
    path = f"{planted}:{agent.env['PATH']}"
    agent.env |= {"PATH": path, "EDITOR": "my-editor", "SHELL": "shell", "DISPLAY": "none"}
    endpoint.play(text("Hi."))
    chat = agent.chat()
    chat.send("go", until="tok/s")
    chat.send("/copy", until="clipboard")
    chat.send("!echo $((6 * 7))", until="└ 42")
    chat.type("\x07")
    chat.wait("The editor my-editor was not found")
    (agent.cwd / "notes.txt").touch()
    chat.type("@not")
    chat.wait("notes.txt")
    assert not (agent.cwd / "ran").exists()


def test_copy_uses_the_clipboard_program_of_the_desktop(agent, endpoint):
    program = agent.home / "wl-copy"
    program.write_text(f"#!/bin/sh\ncat > {agent.home}/copied\n")
    program.chmod(0o755)
    agent.env |= {"PATH": f"{agent.home}:{agent.env['PATH']}", "WAYLAND_DISPLAY": "none"}
    endpoint.play(text("Grüße."))
    chat = agent.chat()
    chat.send("go", until="tok/s")
    chat.send("/copy", until="Copied.")
    assert (agent.home / "copied").read_text() == "Grüße."


def test_the_chat_reads_a_stdin_that_is_dev_tty(agent, endpoint):
    endpoint.play(text("Hi."))
    chat = agent.on_terminal("-c", f"exec {agent.program} chat < /dev/tty", program="sh")
    chat.wait("/help")
    chat.send("go", until="tok/s")
    assert endpoint.contents("user") == ["go"]


def test_the_chat_needs_a_terminal(agent):
    assert "agent ask" in agent("chat").err
