"""The user's memory: the remember tool, and what later conversations are told."""

import pytest

from agent_cli.project.memory import MAX_CHARACTERS
from tests.support.replies import calls, text


def remember(agent, endpoint, line, *flags):
    endpoint.play(calls(("remember", {"text": line})), text("Done."))
    (call,) = agent("ask", "--json", "--toolbox", "remember", *flags, "go").json["tool_calls"]
    return call


@pytest.mark.parametrize("flags", [[], ["--yes"], ["--allow", "write_file"]])
def test_the_memory_never_grows_unasked(agent, endpoint, flags):
    assert remember(agent, endpoint, "Likes herons.", *flags)["status"] == "denied"
    assert not (agent.home / "MEMORY.md").exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", b"- Likes herons. # Much.\n"),
        (b"- Lives in Oslo.", b"- Lives in Oslo.\n- Likes herons. # Much.\n"),
        (b"# Me\r\n", b"# Me\r\n- Likes herons. # Much.\r\n"),
        (b"- Likes herons. # Much.\n", b"- Likes herons. # Much.\n"),
    ],
)
def test_it_adds_one_line_and_leaves_the_rest(agent, endpoint, before, after):
    (agent.home / "MEMORY.md").write_bytes(before)
    remember(agent, endpoint, "Likes herons.\n# Much.", "--allow", "remember")
    assert (agent.home / "MEMORY.md").read_bytes() == after


@pytest.mark.parametrize(
    ("before", "line", "cause"),
    [
        (b"x" * MAX_CHARACTERS, "More.", "full"),
        ("- Bor på Ås.".encode("utf-16"), "More.", "UTF-8"),
        (b"", "Likes\u202e herons.", "invisible"),
        (b"", "The key is a-key-of-some-length.", "key"),
    ],
    ids=["full", "encoding", "invisible", "key"],
)
def test_what_cannot_be_added_changes_nothing(agent, endpoint, before, line, cause):
    agent.env["OPENAI_API_KEY"] = "a-key-of-some-length"
    (agent.home / "MEMORY.md").write_bytes(before)
    assert cause in remember(agent, endpoint, line, "--allow", "remember")["result"]["error"]
    assert (agent.home / "MEMORY.md").read_bytes() == before


def test_it_joins_the_default_prompt_alone(agent, endpoint):
    (agent.home / "MEMORY.md").write_text("- Bor på Ås.\n", encoding="utf-16")
    endpoint.play(text("Done."))
    agent("ask", "go")
    assert "- Bor på Ås." in endpoint.contents("system")[0]
    assert "remember" not in endpoint.tools
    agent("ask", "--system", "Be brief.", "go")
    assert endpoint.contents("system") == ["Be brief."]
