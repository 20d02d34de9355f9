"""Approval requests and questions with choices, on a screen that reads whole lines."""

import asyncio
import io
import os

import pytest

from agent_cli import events
from agent_cli.permissions.approval import ApprovalRequest
from agent_cli.system.terminal import read_typed
from agent_cli.terminal.line_screen import LineScreen


class ScriptedScreen(LineScreen):
    def __init__(self, answer):
        super().__init__(None, io.StringIO(), None)
        self.answer = answer

    async def ask(self, label):
        return self.answer


def shown_for_approval(tool, arguments, preview="", warning=""):
    screen = ScriptedScreen("y")
    display = events.Display(path="path", in_preview=("content", "new_text"))
    screen.transcript.show(events.ToolCall(id="a", name=tool, arguments=arguments, display=display))
    request = ApprovalRequest(
        call_id="a", tool=tool, arguments=arguments, preview=preview, warning=warning
    )
    assert asyncio.run(screen.approve(request)).allowed
    return screen.transcript.take()


@pytest.mark.parametrize(
    ("typed", "answer"),
    [("2", "SQLite"), (" 1. ", "Postgres"), ("3", "3"), ("0", "0"), ("2 files", "2 files")],
)
def test_a_number_picks_a_choice_and_other_text_is_a_free_answer(typed, answer):
    screen = ScriptedScreen(typed)
    assert asyncio.run(screen.ask_question("Which?", ["Postgres", "SQLite"])) == answer
    assert screen.transcript.take() == "? Which?\n  1. Postgres\n  2. SQLite\n"


def test_a_commands_warning_comes_after_the_command():
    warning = "This command will run outside the sandbox."
    shown = shown_for_approval("run_shell", {"command": "git commit"}, warning=warning)
    assert shown.index("git commit") < shown.index(warning)


def test_an_edit_without_a_diff_shows_all_its_arguments():
    arguments = {"path": "a", "old_text": "heron", "new_text": "egret"}
    assert "egret" in shown_for_approval("edit_file", arguments, "This edit will fail.")


def test_a_diff_names_the_file_that_a_link_leads_to():
    diff = "--- real\n+++ real\n@@ -0,0 +1 @@\n+new\n"
    shown = shown_for_approval("write_file", {"path": "link", "content": "new"}, diff)
    assert shown.splitlines()[1:] == ['  path: "link"', "  real", "  1 +new"]


def test_the_keyboard_is_read_where_the_event_loop_cannot_watch_it(monkeypatch):
    """On macOS, kqueue refuses /dev/tty."""

    async def type_and_read(master, slave):
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "add_reader", None)
        loop.call_later(0.05, os.write, master, b"y\n")
        return await read_typed(slave)

    master, slave = os.openpty()
    try:
        assert asyncio.run(type_and_read(master, slave)) == b"y\n"
    finally:
        os.close(master)
        os.close(slave)
