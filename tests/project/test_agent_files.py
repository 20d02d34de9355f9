"""Our own agent files, as people write them."""

import os

import pytest

from agent_cli.errors import UsageError
from agent_cli.project.agents import find_agent
from agent_cli.system.environment import Environment


@pytest.fixture
def read(tmp_path):
    def read_agent(text, encoding="utf-8"):
        (tmp_path / "a.md").write_bytes(text.encode(encoding))
        return find_agent("a.md", Environment(tmp_path, os.environ), None)

    return read_agent


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("---\ndeny: [run_shell, erase]\n---\nHjelp på norsk.", "utf-8"),
        ("---\r\ndeny: run_shell, erase\r\n---\r\nHjelp på norsk.\r\n", "utf-8-sig"),
        ("<!-- Ours -->\n\n---\ndeny:\n- run_shell\n- erase\n---\nHjelp på norsk.", "utf-16"),
    ],
)
def test_each_way_to_save_it_gives_the_same_agent(read, text, encoding):
    values = read(text, encoding).values
    assert values == {"deny": ["run_shell", "erase"], "system": "Hjelp på norsk."}


def test_a_word_is_a_boolean_only_where_one_is_wanted(read):
    agent = read("---\nsandbox: yes\nplan: Off\nreasoning: off\nschema: {enum: [DE, NO]}\n---\n")
    assert agent.values == {"sandbox": True, "plan": False, "reasoning": "off"}
    assert agent.schema == {"enum": ["DE", "NO"]}


def test_prose_is_taken_whole(read):
    assert read("---\nprompt: Note: see ticket #{id}\n---\n").prompt == "Note: see ticket #{id}"


@pytest.mark.parametrize(
    ("front", "names_tools"),
    [("deny: [a]", False), ("tools: []", True), ("toolbox:", True), ("sqlite: {a: a.db}", True)],
)
def test_it_knows_whether_it_names_tools(read, front, names_tools):
    assert read(f"---\n{front}\n---\n").names_tools == names_tools


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\ndeny: [a]\ndeny: [b]\n---\n", "'deny' a second time"),
        ("Ours.\n---\ndeny: [a]\n---\n", "above its settings"),
        ("---\ndenny: [a]\n---\n", "Did you mean deny"),
        ("---\ndeny: [a]\n", "no end"),
    ],
)
def test_no_setting_is_dropped_in_silence(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)
