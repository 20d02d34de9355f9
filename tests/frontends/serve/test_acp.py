import base64
import json
import signal
import sys

import pytest

from tests.frontends.serve.clients import Editor, define_agent
from tests.support.command import wait_until
from tests.support.replies import Raw, calls, delta, ending, failure, text

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
MCP_SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("birds")

@server.tool()
def bird() -> str:
    return os.environ["BIRD"]

server.run()
"""


def test_a_turn_shows_reasoning_calls_text_and_usage(agent, endpoint):
    agent.configure("context_window = 10000\nprice_input = 1000.0\nprice_output = 0.0")
    (agent.cwd / "notes.txt").write_text("one\n```\n")
    read = ("read_file", {"path": "notes.txt", "start_line": 2})
    endpoint.play(calls(read, ("echo", {"text": "hi"}), reasoning="Let me see."), text("Done."))
    editor = Editor(agent).new_session()
    assert editor.turn() == "end_turn"
    assert editor.text("agent_thought_chunk") == "Let me see."
    assert editor.text() == "Done."
    reading, echoing = editor.calls
    assert (reading["kind"], reading["status"]) == ("read", "completed")
    assert reading["locations"] == [{"path": str(agent.cwd / "notes.txt"), "line": 2}]
    assert reading["content"][0]["content"]["text"].startswith("````\n")
    assert (echoing["kind"], echoing["rawOutput"]) == ("other", "hi")
    usage = editor.updates("usage_update")[-1]
    assert usage["size"] == 10000
    assert usage["used"] > 0
    assert usage["cost"] == {"amount": pytest.approx(0.1), "currency": "USD"}
    assert editor.leave() == 0
    assert "from a child" in editor.log
    assert all(message["jsonrpc"] == "2.0" for message in editor.messages)


def test_only_an_option_that_allows_lets_a_call_run(agent, endpoint):
    editor = Editor(agent).new_session()
    touched = agent.cwd / "touched"
    refusals = [
        {"option": "reject_once"},
        {"option": "made_up"},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": {"nonsense": True}},
        {"error": {"code": -32601, "message": "Method not found"}},
    ]
    for reply in refusals:
        endpoint.play(calls(("touch", {"file": "touched"})), text("ok"))
        turn = editor.prompt()
        editor.answer(**reply)
        assert editor.finish(turn) == "end_turn"
        assert not touched.exists()
    assert [call["status"] for call in editor.calls] == ["failed"] * len(refusals)


def test_always_allow_lasts_for_its_own_session_only(agent, endpoint):
    editor = Editor(agent).new_session()
    first, second = (calls(("touch", {"file": name}), ids=name) for name in "ab")
    endpoint.play(first, second, text("ok"))
    turn = editor.prompt()
    editor.answer("allow_always")
    assert editor.finish(turn) == "end_turn"
    assert (agent.cwd / "b").exists()
    endpoint.play(calls(("touch", {"file": "c"})), text("ok"))
    turn = editor.new_session().prompt()
    editor.answer("reject_once")
    editor.finish(turn)
    assert not (agent.cwd / "c").exists()


def test_a_question_shows_arguments_that_are_too_long_for_the_title(agent, endpoint):
    endpoint.play(calls(("touch", {"note": "x" * 500, "file": "the-end"})), text("ok"))
    editor = Editor(agent).new_session()
    editor.prompt()
    assert "the-end" in json.dumps(editor.question()["params"]["toolCall"]["content"])


def test_a_subagents_call_is_shown_and_asked_about(agent, endpoint):
    spawn = calls(("spawn_subagent", {"task": "Touch it."}))
    endpoint.play(spawn, calls(("touch", {"file": "a"})), text("inner"), text("outer"))
    editor = Editor(agent, "--subagents").new_session()
    turn = editor.prompt()
    asked_about = editor.question()["params"]["toolCall"]["toolCallId"]
    editor.answer("allow_once")
    editor.finish(turn)
    assert [call["status"] for call in editor.calls] == ["completed", "completed"]
    assert editor.calls[1]["toolCallId"] == asked_about
    assert editor.text() == "outer"


def test_an_edit_that_needs_no_approval_still_has_its_diff(agent, endpoint):
    (agent.cwd / "old.txt").write_text("-- one\n@@ two @@\nthree")
    edit = ("edit_file", {"path": "old.txt", "old_text": "three", "new_text": "++ four"})
    write = ("write_file", {"path": "new.txt", "content": "new\n"})
    endpoint.play(calls(edit, write), text("ok"))
    editor = Editor(agent, "--toolbox", "work", "--yes").new_session()
    editor.turn()
    edited, written = (call["content"][0] for call in editor.calls)
    assert edited["oldText"] == "-- one\n@@ two @@\nthree"
    assert edited["newText"] == (agent.cwd / "old.txt").read_text()
    assert written == {"type": "diff", "path": str(agent.cwd / "new.txt"), "newText": "new\n"}


def test_a_file_that_a_rule_hides_is_in_no_diff_and_no_prompt(agent, endpoint):
    hidden = agent.cwd / "hidden.txt"
    hidden.write_text("classified\n")
    endpoint.play(calls(("write_file", {"path": "hidden.txt", "content": "new"})), text("ok"))
    flags = ["--toolbox", "work", "--yes", "--deny", "read_file(hidden.txt)"]
    editor = Editor(agent, *flags).new_session()
    editor.turn("go", {"type": "resource_link", "name": "hidden", "uri": hidden.as_uri()})
    assert "classified" not in json.dumps([editor.messages, endpoint.bodies])
    assert "only its name is sent" in editor.text("agent_thought_chunk")


def test_cancel_during_a_question_fails_the_call_and_the_session_goes_on(agent, endpoint):
    endpoint.play(calls(("touch", {"file": "a"})), text("Still here."))
    editor = Editor(agent).new_session()
    turn = editor.prompt()
    editor.question()
    editor.cancel()
    next_turn = editor.prompt()
    editor.answer("allow_once")
    assert editor.finish(turn) == "cancelled"
    assert editor.finish(next_turn) == "end_turn"
    assert [call["status"] for call in editor.calls] == ["failed"]
    assert not (agent.cwd / "a").exists()


def test_limits_are_stop_reasons_and_a_failure_is_an_error(agent, endpoint):
    editor = Editor(agent, "--max-steps", "1").new_session()
    endpoint.play(calls(("double", {"number": 1})))
    assert editor.turn() == "max_turn_requests"
    endpoint.play(text("Once upon", "length"))
    assert editor.turn() == "max_tokens"
    endpoint.play(failure(402, "Out of credit."))
    assert "Out of credit" in editor.response(editor.prompt())["error"]["message"]
    endpoint.play(text("ok"))
    assert editor.turn() == "end_turn"


def test_images_and_files_go_with_the_prompt(agent, endpoint):
    linked = agent.cwd / "my notes.txt"
    linked.write_text("a heron")
    endpoint.play(text("ok"))
    editor = Editor(agent).new_session()
    editor.turn(
        "Compare",
        {"type": "image", "mimeType": "image/png", "data": PNG},
        {"type": "resource_link", "name": "notes", "uri": linked.as_uri()},
        {"type": "resource_link", "name": "page", "uri": "https://example.com/page"},
        {"type": "resource", "resource": {"uri": "file:///a.py#L1:2", "text": "an egret"}},
    )
    sent = json.dumps(endpoint.contents("user"))
    for part in ("Compare", PNG, "a heron", "https://example.com/page", "/a.py#L1:2", "an egret"):
        assert part in sent


def test_skills_are_commands_that_are_announced_after_the_session(agent, endpoint):
    skill = agent.home / ".agents" / "skills" / "greet"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Say hello.\n---\nBow deeply.")
    endpoint.play(text("ok"))
    editor = Editor(agent).new_session()
    editor.turn("/greet Ann")
    assert "Bow deeply." in endpoint.contents("user")[-1]
    _, opened, announced = editor.messages[:3]
    assert "sessionId" in opened["result"]
    assert announced["params"]["update"]["availableCommands"][0]["name"] == "greet"
    editor.turn("/unknown word")
    assert endpoint.contents("user")[-1] == "/unknown word"


def test_the_model_and_the_reasoning_level_are_options(agent, endpoint):
    endpoint.models = {"data": [{"id": "m"}, {"id": "large"}]}
    endpoint.play(text("ok"))
    editor = Editor(agent).new_session()
    _mode, model, reasoning = editor.opened["configOptions"]
    assert [option["value"] for option in model["options"]] == ["m", "large"]
    assert (reasoning["category"], reasoning["currentValue"]) == ("thought_level", "default")

    def change(option, value):
        params = {"sessionId": editor.session, "configId": option, "value": value}
        return editor.response(editor.begin("session/set_config_option", **params))

    change("model", "large")
    options = change("reasoning", "high")["result"]["configOptions"]
    assert [option["currentValue"] for option in options] == ["ask", "large", "high"]
    assert "Did you mean high" in change("reasoning", "hihg")["error"]["message"]
    assert change("sandbox", "off")["error"]["code"] == -32602
    editor.turn()
    assert endpoint.bodies[-1]["model"] == "large"
    assert endpoint.bodies[-1]["reasoning_effort"] == "high"
    change("reasoning", "default")
    editor.turn()
    assert "reasoning_effort" not in endpoint.bodies[-1]


def test_sessions_are_listed_loaded_resumed_and_closed(agent, endpoint):
    endpoint.play(text("From a pipe."), calls(("double", {"number": 2})), text("Four."))
    agent("ask", "First")
    editor = Editor(agent).new_session()
    editor.turn("Second")
    editor.call("session/close", sessionId=editor.session)
    assert editor.response(editor.prompt())["error"]["code"] == -32002

    later = Editor(agent)
    assert later.call("session/list", cwd=str(agent.home))["sessions"] == []
    second, first = later.call("session/list", cwd=later.cwd)["sessions"]
    assert (second["sessionId"], second["title"]) == (editor.session, "Second")
    later.call("session/resume", sessionId=first["sessionId"], cwd=later.cwd)
    assert later.text() == ""
    for _ in range(2):
        later.call("session/load", sessionId=editor.session, cwd=later.cwd, mcpServers=[])
    assert later.text() == "Four.Four."
    assert [(call["status"], call["rawOutput"]) for call in later.calls] == [("completed", 4)] * 2
    assert "copy" not in later.log
    prefix = first["sessionId"][:4]
    error = later.error("session/load", sessionId=prefix, cwd=later.cwd, mcpServers=[])
    assert error["code"] == -32002


def test_an_editors_mcp_server_belongs_to_its_session(agent, endpoint):
    variables = [{"name": "BIRD", "value": "heron"}]
    server = {"name": "b", "command": sys.executable, "args": ["-c", MCP_SERVER], "env": variables}
    missing = {"name": "gone", "command": "/no/such/program", "args": [], "env": []}
    editor = Editor(agent, "--yes", session={"notices": {}}).new_session(servers=[server, missing])
    endpoint.play(text("ok"))
    editor.turn()
    (name,) = (name for name in endpoint.tools if name.endswith("bird"))
    endpoint.play(calls((name, {})), text("ok"))
    editor.turn()
    assert "heron" in endpoint.contents("tool")[0]
    assert "gone" in editor.updates("notice")[0]["title"]
    editor.new_session().turn()
    assert name not in endpoint.tools


def test_an_agents_file_is_found_from_where_the_server_started(agent, endpoint, tmp_path_factory):
    define_agent(agent.cwd, "poet", system="You write verse.")
    endpoint.play(text("ok"))
    editor = Editor(agent, "--agent", "agents/poet.md")
    editor.new_session(tmp_path_factory.mktemp("elsewhere")).turn()
    assert "You write verse." in endpoint.contents("system")[0]


def test_malformed_messages_get_errors_and_the_server_goes_on(agent, endpoint):
    editor = Editor(agent).new_session()
    lines = {
        b"{not json": -32700,
        b"\xff\xfe": -32700,
        b"[" * 100_000: -32700,
        b"[1]": -32600,
        b'{"method": 7}': -32600,
        b'{"error": "no", "id": null}': -32600,
        b"x" * 50_000_001 + b"{}": -32600,
    }
    for line in lines:
        editor.write(line)
    editor.send(method="session/cancel", params={})
    assert editor.error("no/such")["code"] == -32601
    assert [each["error"]["code"] for each in editor.responses(None)] == list(lines.values())
    for cwd in ("relative", "/no/such/directory", 7):
        assert editor.error("session/new", cwd=cwd, mcpServers=[])["code"] == -32602
    not_an_image = {"type": "image", "mimeType": "image/png", "data": "aGk="}
    audio = {"type": "audio", "mimeType": "audio/wav", "data": "aGk="}
    for prompt in ([], [not_an_image], [audio], "text"):
        error = editor.error("session/prompt", sessionId=editor.session, prompt=prompt)
        assert error["code"] == -32602
    endpoint.play(text("ok"))
    assert editor.turn() == "end_turn"
    assert editor.leave() == 0


def test_without_a_config_it_says_how_to_get_one(agent, endpoint):
    (agent.home / "config.toml").unlink()
    editor = Editor(agent, auth={"terminal": True})
    error = editor.error("session/new", cwd=editor.cwd, mcpServers=[])
    assert error["code"] == -32000
    assert "agent init" in error["message"]
    endpoint.play(text("ok"))
    (method,) = editor.hello["authMethods"]
    setup = agent("serve", "acp", "--base-url", endpoint.url, "--model", "m", *method["args"])
    assert setup.code == 0, setup.err
    assert editor.new_session().turn() == "end_turn"


@pytest.mark.parametrize("by_signal", [False, True])
def test_ending_in_the_middle_of_a_turn_saves_what_was_said(agent, endpoint, by_signal):
    endpoint.play(Raw([delta(content="Once upon a time "), endpoint.hold, ending()]))
    editor = Editor(agent).new_session()
    editor.prompt()
    wait_until(editor.text)
    if by_signal:
        editor.process.send_signal(signal.SIGTERM)
        assert editor.exit_code() == 143
    else:
        assert editor.leave() == 0
    assert "Once upon" in agent.saved()[0].read_text()


def test_a_refusal_has_its_stop_reason_and_is_not_sent_again(agent, endpoint):
    endpoint.play(text("", "content_filter"), text("ok"))
    editor = Editor(agent).new_session()
    assert (editor.turn("HERON"), editor.turn("go")) == ("refusal", "end_turn")
    assert endpoint.contents("user") == ["go"]


def test_a_question_shows_where_a_link_leads(agent, endpoint):
    (agent.cwd / "real").mkdir()
    (agent.cwd / "link").symlink_to("real")
    endpoint.play(calls(("write_file", {"path": "link/a.txt", "content": "x"})), text("ok"))
    editor = Editor(agent, "--toolbox", "write_file").new_session()
    editor.prompt()
    call = editor.question()["params"]["toolCall"]
    assert call["locations"][0]["path"] == call["content"][-1]["path"] == f"{editor.cwd}/real/a.txt"


def test_unsaved_changes_are_named_on_a_read_and_stop_a_write(agent, endpoint):
    for name in ("plan.md", "saved.md"):
        (agent.cwd / name).write_bytes(b"dig\r\n")
    wanted = [("read_file", {"path": name}) for name in ("plan.md", "saved.md")]
    wanted.append(("write_file", {"path": "plan.md", "content": "plant"}))
    endpoint.play(*(calls(each, ids=f"c{n}") for n, each in enumerate(wanted)), text("ok"))
    editor = Editor(agent, "--toolbox", "write_file", "--yes", fs={"readTextFile": True})
    turn = editor.new_session().prompt()
    for number, held in enumerate(["dig\nREST\n", "dig\n", "dig\nREST\n"]):
        request = editor.wait_for(lambda n=number: editor.received("fs/read_text_file")[n:])[0]
        editor.send(id=request["id"], result={"content": held})
    editor.finish(turn)
    assert ["unsaved" in each for each in endpoint.contents("tool")] == [True, False, True]
    assert (agent.cwd / "plan.md").read_bytes() == b"dig\r\n"


def test_the_mode_is_an_option(agent, endpoint):
    endpoint.play(calls(("touch", {"file": "a"})), text("ok"))
    editor = Editor(agent, "--yes").new_session()
    editor.call(
        "session/set_config_option", sessionId=editor.session, configId="mode", value="plan"
    )
    editor.turn()
    assert [call["status"] for call in editor.calls] == ["failed"]
    assert not (agent.cwd / "a").exists()
