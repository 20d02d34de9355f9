"""Forks, names, the picker, search, and what a resumed conversation keeps."""

import subprocess

import pytest

from tests.support.replies import calls, text


@pytest.fixture(autouse=True)
def answering(endpoint):
    endpoint.play(text("Hi."))


def test_a_fork_leaves_the_original_alone(agent, endpoint):
    agent("ask", "--name", "Main Line", "trunk")
    original = agent.saved()[0]
    before = original.read_bytes()
    copy = agent("ask", "--json", "--resume", "main line", "--fork", "left").json["conversation"]
    assert (endpoint.contents("user"), original.read_bytes()) == (["trunk", "left"], before)
    assert copy != original.stem
    assert agent("ask", "--fork", "go").code == 2


def test_runs_share_a_name_which_means_the_latest(agent):
    first, second = (
        agent("ask", "--json", "--name", "nightly", prompt).json["conversation"]
        for prompt in ("one", "two")
    )
    runs = agent("conversations", "--json", "--name", "NIGHTLY").json
    assert [row["id"] for row in runs] == [second, first]
    agent("conversations", "rename", "nightly", "ideas")
    assert "Choose another name" in agent("conversations", "rename", first, "IDEAS").err
    assert [row["name"] for row in agent("conversations", "--json").json] == ["ideas", "nightly"]
    agent("conversations", "delete", "ideas", "nightly")
    assert list((agent.home / "conversations").iterdir()) == []


def test_search_looks_in_calls_and_results_and_shows_the_line(agent, endpoint):
    (agent.cwd / "birds.txt").write_text('crow\nthe "grey" heron\nowl\n')
    endpoint.play(calls(("read_file", {"path": "birds.txt"})), text("Three."))
    agent("ask", "Count them")
    assert 'the "grey" heron' in agent("conversations", "search", '"GREY" heron').out
    (row,) = agent("conversations", "search", "--json", "birds.txt").json
    assert row["match"] == "read_file path: birds.txt"


def test_the_picker_resumes_with_the_saved_model_and_can_fork(agent, endpoint):
    agent("ask", "--model", "big", "about herons")
    agent("ask", "about owls")
    chat = agent.chat()
    chat.send("/resume", until="Enter picks")
    chat.send("herons", until="Resumed, with big")
    chat.send("/fork spare", until="This is the copy")
    chat.send("more", until="tok/s")
    assert (endpoint.bodies[-1]["model"], len(agent.saved())) == ("big", 3)
    assert "more" in agent("conversations", "show", "spare").out


def test_a_changed_config_changes_no_old_conversation(agent, endpoint):
    agent.configure('system = "First."')
    agent("ask", "one")
    config = agent.home / "config.toml"
    config.write_text(config.read_text().replace("First.", "Second.").replace('"m"', '"other"'))
    agent("ask", "-c", "two")
    assert (endpoint.bodies[-1]["model"], endpoint.contents("system")) == ("m", ["First."])
    agent("ask", "-c", "--system", "Third.", "three")
    agent("ask", "-c", "four")
    assert endpoint.contents("system") == ["Third."]


def test_continuing_elsewhere_tells_the_user_and_the_model(agent, endpoint):
    subprocess.run(["git", "init", "--quiet"], cwd=agent.cwd, check=True)
    agent("ask", "one")
    prompt = endpoint.contents("system")
    top = agent.cwd
    agent.cwd = top / "elsewhere"
    agent.cwd.mkdir()
    assert agent("ask", "-c", "--here", "two").code == 2
    assert f"another directory, {top}" in agent("ask", "-c", "two").err
    assert endpoint.contents("system") == prompt
    assert str(agent.cwd) in endpoint.contents("user")[-1]


def test_a_refused_switch_changes_nothing(agent, endpoint):
    wrong = 'model = "b"\ntoolbox = ["run_shell"]\ntool_choice = "absent"'
    agent.configure(f'[profiles.b]\nbase_url = "{endpoint.url}"\n{wrong}')
    chat = agent.chat()
    chat.send("one", until="tok/s")
    chat.send("/profile b", until="cannot be the tool choice")
    chat.send("two", until="tok/s")
    first, second = ({**body, "messages": None} for body in endpoint.bodies)
    assert first == second


def test_naming_the_same_endpoint_again_keeps_the_model(agent, endpoint):
    agent("ask", "--base-url", endpoint.url, "--model", "big", "one")
    agent("ask", "--base-url", f"{endpoint.url}/", "-c", "two")
    agent("ask", "--base-url", endpoint.url.replace("127.0.0.1", "localhost"), "-c", "three")
    assert [body["model"] for body in endpoint.bodies] == ["big", "big", "m"]


def test_the_system_prompt_can_be_set_again_after_a_resume(agent, endpoint):
    agent("ask", "--name", "old", "--system", "First.", "one")
    chat = agent.chat("--system", "Second.")
    chat.send("/resume old", until="Resumed")
    chat.send("/system Second.", until="is set")
    chat.send("two", until="tok/s")
    assert endpoint.contents("system") == ["Second."]


def test_a_resume_that_brings_a_laxer_profile_says_so(agent, endpoint):
    agent.configure(f'[profiles.safe]\nbase_url = "{endpoint.url}"\nmodel = "m"\ndeny = ["touch"]')
    agent("ask", "--name", "old", "one")
    agent.chat("--profile", "safe").send("/resume old", until="without the rule that denies touch")
