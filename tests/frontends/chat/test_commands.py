import base64
import json
import tomllib

from tests.support.replies import calls, failure, text


def test_a_misspelt_command_and_wrong_values_send_nothing(agent, endpoint):
    chat = agent.chat()
    chat.send("/modell x", until="Did you mean /model")
    chat.send("/reasoning hihg", until="Did you mean high")
    chat.send("/tool_choice doubel", until="Did you mean double")
    chat.send("/profile nope", until="No profile named")
    chat.send("/undo", until="Nothing has been said")
    chat.send("/help", until="Ctrl-R")
    assert endpoint.bodies == []
    chat.send("/exit")
    assert chat.exit_code() == 0


def test_settings_reach_the_request_and_can_be_saved(agent, endpoint):
    endpoint.play(calls(("double", {"number": 1}), reasoning_content="Hm."), text("Hi."))
    chat = agent.chat()
    chat.send("one", until="tok/s")
    for line in (
        "/model other",
        "/reasoning",
        "/system Be terse.",
        "/tools off echo",
        "/save mine",
    ):
        chat.send(line)
    chat.send("two", until="tok/s")
    assert endpoint.bodies[-1]["model"] == "other"
    assert endpoint.bodies[-1]["reasoning_effort"] == "medium"
    assert endpoint.contents("system") == ["Be terse."]
    assert "echo" not in endpoint.tools
    assert "Hm." not in str(endpoint.messages)
    assert tomllib.loads((agent.home / "config.auto.toml").read_text())["profiles"]["mine"] == {
        "base_url": endpoint.url,
        "model": "other",
        "reasoning": "on",
        "system": "Be terse.",
    }
    chat.send("/save test", until="Choose another name")
    chat.send("/profile test", until="test · m ·")


def test_retry_after_an_error_runs_no_tool_twice(agent, endpoint):
    endpoint.play(
        failure(400, "First."),
        calls(("double", {"number": 1})),
        failure(400, "Second."),
        text("Tw", "length"),
        text("Two."),
    )
    chat = agent.chat()
    chat.send("go", until="First.")
    chat.send("/retry", until="Second.")
    chat.send("/retry", until="cut off")
    chat.send("/retry", until="Two.")
    assert [m["role"] for m in endpoint.messages] == ["system", "user", "assistant", "tool"]


def test_undo_new_resume_and_compact(agent, endpoint):
    endpoint.play(text("Hi."))
    chat = agent.chat()
    for line in ("kept", "slip"):
        chat.send(line, until="tok/s")
    chat.send("/undo", until="Took back: slip")
    chat.send("/new", until="A new conversation")
    chat.send(f"/resume {agent.saved()[0].stem}", until="> kept")
    chat.send("more", until="tok/s")
    assert endpoint.contents("user") == ["kept", "more"]
    chat.send("/compact the herons", until="now take about")
    assert "the herons" in json.dumps(endpoint.messages)
    chat.send("last", until="tok/s")
    assert "summary" in endpoint.contents("user")[0]
    chat.send("/usage", until="In all: 250 in")


def test_reload_picks_up_a_plugin_and_its_helper(agent, endpoint):
    chat = agent.chat()
    folder = agent.home / "tools"
    (folder / "new.py").write_text("import _h, agent_cli\n@agent_cli.tool\ndef new(): return _h.N")
    for number in (1, 2):
        (folder / "_h.py").write_text(f"N = {number}")
        endpoint.play(calls(("new", {})), text("Hi."))
        chat.send("/reload", until="Loaded")
        chat.send("go", until="tok/s")
    assert endpoint.results == [1, 2]


def test_a_plugin_keeps_what_it_opened_until_a_reload(agent, endpoint):
    source = "import agent_cli, itertools\nn = itertools.count(1)\n"
    source += "@agent_cli.tool\ndef count(): return next(n)"
    (agent.home / "tools" / "count.py").write_text(source)
    chat = agent.chat()
    for command, said in (("/mode", "is ask"), ("/mode edits", "is edits"), ("/reload", "Loaded")):
        endpoint.play(calls(("count", {})), text("Hi."))
        chat.send(command, until=said)
        chat.send("go", until="tok/s")
    assert endpoint.results == [1, 2, 1]


def test_attach_result_export_and_copy(agent, endpoint):
    (agent.cwd / "a b.txt").write_text("alpha")
    (agent.cwd / "c.txt").write_text("line\n" * 30 + "omega")
    endpoint.play(calls(("read_file", {"path": "c.txt"})), text("Run:\n```sh\nls\n```"))
    chat = agent.chat()
    chat.send("/attach a\\ b.txt", until="1 attached")
    chat.send("Compare with @c.txt.", until="tok/s")
    assert all(word in endpoint.contents("user")[0] for word in ("alpha", "omega"))
    chat.send("/result", until="omega")
    chat.send("/export out.json", until="Wrote")
    chat.send("/export out.json", until="File exists")
    assert len(json.loads((agent.cwd / "out.json").read_text())["messages"]) == 4
    chat.send("/copy code", until="clipboard")
    assert b"\x1b]52;c;" + base64.b64encode(b"ls") in chat.received


def test_a_home_that_cannot_be_written_is_a_warning(agent, endpoint):
    (agent.home / "conversations").touch()
    (agent.home / "history").mkdir()
    endpoint.play(text("Hi."))
    chat = agent.chat()
    for line in ("one", "two"):
        chat.send(line, until="tok/s")
    assert chat.text.count("Cannot save") == 1
    assert endpoint.contents("user") == ["one", "two"]
