import json
import resource
import signal

import pytest

from agent_cli.messages import UserMessage
from agent_cli.storage import catalog
from agent_cli.storage.journal import Journal
from tests.support.command import wait_until
from tests.support.replies import Raw, calls, delta, text


@pytest.fixture
def saved(agent, endpoint):
    """The file of a conversation of two turns."""
    endpoint.play(text("Answer \ud800."))
    agent("ask", "First question")
    agent("ask", "--continue", "Second question")
    return agent.saved()[0]


def test_continue_keeps_the_model_and_the_system_prompt(agent, endpoint):
    endpoint.play(text("Hi."))
    agent("ask", "--model", "big", "--system", "Be kind.", "One")
    agent("ask", "-c", "Two")
    agent("ask", "-c", "--model", "small", "Three")
    assert [body["model"] for body in endpoint.bodies] == ["big", "big", "small"]
    assert endpoint.contents("system") == ["Be kind."]


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_loses_no_finished_step(agent, endpoint, number, code):
    endpoint.play(calls(("wait_for", {"file": "never"}), ("double", {"number": 4})), text("Back."))
    process = agent.start("ask", "--json", "go")
    wait_until(lambda: any('"type": "tool"' in path.read_text() for path in agent.saved()))
    process.send_signal(number)
    assert process.wait(20) == code
    assert code < 0 or json.load(process.stdout)["status"] == "interrupted"
    assert agent("ask", "-c", "again").out == "Back.\n"
    assert "interrupted" in endpoint.results[0]["error"]
    assert endpoint.results[1] == 8


def test_a_torn_last_line_is_dropped_and_the_file_goes_on(agent, endpoint, saved):
    saved.write_bytes(torn := saved.read_bytes()[:-20])
    for prompt in ("Third", "Fourth"):
        assert agent("ask", "--resume", saved.stem[:6], prompt).err == ""
    assert len(endpoint.contents("user")) == 4
    assert (agent.saved(), saved.read_bytes().startswith(torn)) == ([saved], True)


@pytest.mark.parametrize("junk", [b"\xff\0", b"[]", b'{"type": "user", "text": 1}'])
def test_a_damaged_file_opens_as_far_as_it_is_whole_and_stays(agent, endpoint, saved, junk):
    lines = saved.read_bytes().split(b"\n")
    saved.write_bytes(damaged := b"\n".join([*lines[:4], junk, *lines[4:]]))
    assert "damaged at line 5" in agent("ask", "-c", "Third").err
    agent("ask", "-c", "Fourth")
    assert endpoint.contents("user") == ["First question", "Third", "Fourth"]
    assert saved.read_bytes() == damaged


def test_a_file_that_an_editor_has_saved(agent, endpoint, saved):
    saved.write_bytes(saved.read_text().rstrip().replace("\n", "\r\n").encode("utf-8-sig"))
    for _ in range(2):
        assert agent("ask", "-c", "More").err == ""
    assert endpoint.contents("assistant") == ["Answer \ufffd."] * 3


def test_a_newer_format_is_refused(agent, saved):
    saved.write_text(saved.read_text().replace('"version": ', '"version": 9', 1))
    assert "newer format" in agent("ask", "-c", "More").err


def test_a_second_process_goes_on_in_a_copy(agent, endpoint, saved):
    endpoint.play(Raw([delta(content="Slow"), endpoint.hold, *text("ly.").parts]), text("Quick."))
    first = agent.start("ask", "-c", "Left")
    wait_until(lambda: endpoint.bodies)
    second = agent("ask", "-c", "--json", "Right")
    assert "is open elsewhere" in agent("conversations", "delete", saved.stem).err
    endpoint.released.set()
    assert first.wait(20) == 0
    assert second.json["conversation"] != saved.stem
    assert "Right" not in saved.read_text()
    assert "First question" in agent("conversations", "show", second.json["conversation"]).out


def test_nowhere_to_save_is_one_warning(agent, endpoint):
    (agent.home / "conversations").write_text("in the way")
    endpoint.play(text("Hi."))
    outcome = agent("ask", "go")
    assert (outcome.code, outcome.out, outcome.err.count("Cannot save")) == (0, "Hi.\n", 1)


def test_what_a_full_disk_held_back_is_written_later(tmp_path):
    warnings = []
    journal = Journal(tmp_path, save=True, warn=warnings.append)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        journal.conversation.add(UserMessage.from_text("long " * 100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    journal.close()
    assert len(warnings) == 1
    assert catalog.read(journal.id).conversation.messages == journal.conversation.messages


def test_list_search_export_and_delete(agent, saved):
    agent("ask", "--no-save", "Off the record")
    agent("ask", "Über apples")
    assert [row["title"] for row in agent("conversations", "--json").json] == [
        "Über apples",
        "First question",
    ]
    assert agent("conversations", "search", "SECOND", "first").out.startswith(saved.stem)
    assert "apples" in agent("conversations", "search", "über").out
    assert agent("conversations", "search", "tool_choice").out == ""
    exported = agent("conversations", "export", saved.stem, "--format", "json").json
    assert [m["type"] for m in exported["messages"]] == ["user", "assistant"] * 2
    assert saved.stat().st_mode & 0o777 == 0o600
    assert agent("conversations", "delete", "../config").code == 2
    assert "is empty" in agent("conversations", "delete", "").err
    assert agent("conversations", "delete", saved.stem).code == 0
    assert not saved.exists()


def test_continue_stays_with_the_profile_that_was_the_default(agent, endpoint):
    agent.configure(f'[profiles.b]\nbase_url = "{endpoint.url}"\nmodel = "b"')
    endpoint.play(text("Hi."))
    agent.env["AGENT_CLI_PROFILE"] = "b"
    agent("ask", "One")
    del agent.env["AGENT_CLI_PROFILE"]
    assert agent("ask", "-c", "--json", "Two").json["model"] == "b"
