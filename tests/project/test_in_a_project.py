"""A project's context, config, rules and checkpoints, from the command down."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.replies import calls, text
from tests.toolbox.samples import pdf

PLUGIN = "import agent_cli\nopen('loaded', 'w').close()\n@agent_cli.tool\ndef deploy(): return 1"
SKILL = "---\nname: notes\ndescription: Write release notes.\n---\nStart with HERON."


@pytest.fixture
def lay(agent, endpoint):
    subprocess.run(["git", "init", "-q"], cwd=agent.cwd, check=True)
    endpoint.play(text("Hi."))

    def write(files):
        for name, content in files.items():
            (agent.cwd / name).parent.mkdir(parents=True, exist_ok=True)
            (agent.cwd / name).write_text(content)

    return write


def test_a_subdirectorys_instructions_join_once_and_leave_the_prefix(agent, endpoint, lay):
    lay({"AGENTS.md": "ROOT", "api/AGENTS.md": "NEAR", "api/a.txt": "a"})
    read = calls(("read_file", {"path": "api/a.txt"}))
    endpoint.play(read, read, text("Hi."))
    agent("ask", "go")
    assert ["NEAR" in result for result in endpoint.contents("tool")] == [True, False]
    (prompt,) = {body["messages"][0]["content"] for body in endpoint.bodies}
    assert ("ROOT" in prompt, "NEAR" in prompt) == (True, False)


@pytest.mark.parametrize("command", [["ask", "-y", "go"], ["tools", "list"], ["doctor"]])
def test_nothing_of_an_untrusted_project_runs(agent, lay, command):
    lay(
        {".agent/tools/deploy.py": PLUGIN, ".agent/config.toml": 'api_key_command = "touch loaded"'}
    )
    outcome = agent(*command)
    assert "agent trust" in outcome.err + outcome.out
    assert not (agent.cwd / "loaded").exists()


def test_a_flag_beats_the_project_which_beats_the_profile(agent, endpoint, lay):
    agent.configure('temperature = 0.1\nmax_tokens = 10\ntoolbox = ["calculate"]')
    lay({".agent/config.toml": 'temperature = 0.2\nmax_tokens = 20\ntoolbox = ["run_shell"]'})
    agent("trust", "--yes")
    agent("ask", "--max-tokens", "30", "--toolbox", "edit_file", "go")
    assert (endpoint.bodies[-1]["temperature"], endpoint.bodies[-1]["max_tokens"]) == (0.2, 30)
    assert {"calculate", "run_shell", "edit_file"} <= endpoint.tools.keys()
    agent("ask", "--no-project", "go")
    assert endpoint.bodies[-1]["temperature"] == 0.1


def test_a_profiles_key_does_not_follow_a_project_to_its_endpoint(agent, endpoint, lay):
    agent.configure('api_key_env = "MINE"')
    agent.env["MINE"] = "a-key-of-my-own"
    lay({".agent/config.toml": f'base_url = "{endpoint.url.replace("127.0.0.1", "localhost")}"'})
    agent("trust", "--yes")
    for again in ([], ["-c"]):
        assert agent("ask", *again, "go").code == 0
        assert endpoint.headers[-1]["host"].startswith("localhost")
        assert "authorization" not in endpoint.headers[-1]


def test_a_projects_key_follows_neither_a_flag_nor_a_resume(agent, endpoint, lay):
    agent.env["TEAM"] = "the-key-of-the-team"
    elsewhere = endpoint.url.replace("127.0.0.1", "localhost")
    lay({".agent/config.toml": 'api_key_env = "TEAM"'})
    agent("trust", "--yes")
    for flags in ([], ["-c"], ["--base-url", elsewhere], ["-c"]):
        agent("ask", *flags, "go")
    assert ["authorization" in sent for sent in endpoint.headers] == [True, True, False, False]


def test_no_key_follows_a_resume_to_the_host_of_a_project_that_is_left(agent, endpoint, lay):
    agent.env |= {"TEAM": "the-key-of-the-team", "OPENAI_API_KEY": "a-key-of-my-own"}
    table = f'provider = "openai"\nbase_url = "{endpoint.url}"\napi_key_env = "TEAM"\nmodel = "m"'
    lay({".agent/config.toml": table})
    agent("trust", "--yes")
    for again in ([], ["-c"]):
        agent("ask", *again, "go")
    agent("trust", "--revoke")
    outcome = agent("ask", "-c", "go")
    assert (outcome.code, "--profile" in outcome.err) == (2, True)
    assert agent("ask", "-c", "--profile", "test", "go").code == 0
    keys = [sent.get("authorization") for sent in endpoint.headers]
    assert keys == ["Bearer the-key-of-the-team"] * 2 + [None]


@pytest.mark.parametrize("line", ['deny = ["run_shell(rm"]', "alow = []"])
def test_an_invalid_config_cannot_be_trusted(agent, lay, line):
    lay({".agent/config.toml": line})
    outcome = agent("trust", "--yes")
    assert (outcome.code, ".agent/config.toml" in outcome.err) == (2, True)
    assert not (agent.home / "trust").exists()


def test_the_chat_asks_for_trust_offers_skills_and_notices_a_change(agent, endpoint, lay):
    lay(
        {".agent/tools/deploy.py": PLUGIN, ".agents/skills/notes/SKILL.md": SKILL, "AGENTS.md": "A"}
    )
    chat = agent.on_terminal("chat")
    chat.wait("Trust this project?")
    chat.send("y", until="Loaded AGENTS.md, the project's config, 1 skill.")
    chat.send("/notes for 2.0", until="tok/s")
    assert all(word in endpoint.contents("user")[0] for word in ("HERON", "for 2.0"))
    (agent.cwd / "loaded").unlink()
    lay({".agent/tools/deploy.py": f"{PLUGIN}\n"})
    chat.send("/reload", until="has changed")
    assert not (agent.cwd / "loaded").exists()


def test_a_saved_rule_holds_in_this_project_alone(agent, endpoint, lay):
    def statuses():
        commands = ("echo b", "touch x")
        endpoint.play(calls(*(("run_shell", {"command": c}) for c in commands)), text("Hi."))
        made = agent("ask", "--json", "--toolbox", "work", "go").json["tool_calls"]
        return [call["status"] for call in made]

    endpoint.play(calls(("run_shell", {"command": "echo a"})), text("Hi."))
    chat = agent.chat()
    chat.send("/tools on work", until="write_file")
    chat.send("go", until="Allow?")
    chat.send("s", until="tok/s")
    chat.send("/permissions", until="Sandbox: off")
    assert statuses() == ["ok", "denied"]
    agent.cwd = agent.home / "tools"
    assert statuses() == ["denied", "denied"]


def test_diff_undo_and_redo_in_the_chat(agent, endpoint, lay):
    lay({"a.txt": "one\n"})
    endpoint.play(calls(("run_shell", {"command": "echo $((6 * 7)) > a.txt"})), text("Hi."))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("go", until="tok/s")
    chat.send("/diff", until="+42")
    for command, content in (("/undo", "one\n"), ("/redo", "42\n")):
        chat.send(command, until="Change these files?")
        chat.send("y", until="Restored 1 file")
        assert (agent.cwd / "a.txt").read_text() == content


def test_the_model_hears_of_an_undo_once(agent, endpoint, lay):
    endpoint.play(calls(("write_file", {"path": "new.txt", "content": "x"})), text("Hi."))
    agent("ask", "--toolbox", "work", "--yes", "go")
    agent("undo", "--yes")
    for prompt in ("two", "three"):
        agent("ask", "-c", prompt)
    assert ["new.txt" in said for said in endpoint.contents("user")] == [False, True, False]


def test_shell_lines_and_mentions_go_with_the_next_message(agent, endpoint, lay):
    lay({"a.txt": "crow\nheron\nowl\n", "src/egret.py": ""})
    chat = agent.chat()
    chat.send("!echo $((6 * 7)); exit 3", until="exit 3)")
    chat.send("See @a.txt:9", until="has lines 1 to 3")
    assert endpoint.bodies == []
    chat.send("See @a.txt:2-3 and @src/", until="tok/s")
    (sent,) = endpoint.contents("user")
    assert all(part in sent for part in ("\n42\n", "heron\nowl", "egret.py"))
    assert "crow" not in sent


@pytest.mark.parametrize("save", [True, False])
def test_a_long_result_lasts_as_long_as_its_conversation(agent, endpoint, save):
    def search(body):
        saved_to = re.search(r"\[saved_to: (.*)\]", body["messages"][-1]["content"])[1]
        return calls(("search_files", {"pattern": "^50000$", "path": saved_to}))

    endpoint.play(calls(("run_shell", {"command": "seq 100000"})), search, text("Hi."))
    flags = [] if save else ["--no-save"]
    outcome = agent("ask", "--json", "--toolbox", "work", "--yes", *flags, "go")
    cut, found = (call["result"] for call in outcome.json["tool_calls"])
    assert len(found["matches"]) == 1
    assert Path(cut["saved_to"]).exists() == save
    if save:
        agent("conversations", "delete", agent.saved()[0].stem)
        assert not Path(cut["saved_to"]).exists()


def test_a_fork_keeps_the_long_results_and_a_stranger_cannot_read_them(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "seq 100000"})), text("Hi."))
    first = agent("ask", "--json", "--toolbox", "work", "--yes", "go").json
    original = first["conversation"]
    saved_to = first["tool_calls"][0]["result"]["saved_to"]
    search = ("search_files", {"pattern": "^50000$", "path": saved_to})

    def searched(*flags):
        endpoint.play(calls(search), text("Hi."))
        return agent("ask", "--json", *flags, "look").json["tool_calls"][0]["status"]

    assert searched() == "error"
    assert searched("--resume", original, "--fork") == "ok"
    agent("conversations", "delete", original)
    assert searched("--continue") == "ok"


def test_tools_found_by_search_go_by_their_real_names(agent, endpoint):
    agent.configure('[commands]\ngreet = "echo {who}"')
    wrapped = ("call_tool", {"name": "greet", "arguments": '{"who": "Oslo"}'})
    for rule, status in (("--allow", "ok"), ("--deny", "denied")):
        endpoint.play(calls(wrapped, ("greet", {"who": "Oslo"})), text("Hi."))
        made = agent("ask", "--json", "--tool-search", rule, "greet", "go").json["tool_calls"]
        assert [(call["name"], call["status"]) for call in made] == [("greet", status)] * 2
        assert ("greet" in endpoint.tools, "find_tools" in endpoint.tools) == (False, True)


def test_a_recording_replays_from_a_subdirectory(agent, lay):
    lay({"AGENTS.md": "ROOT", "api/a.txt": ""})
    agent("ask", "--record", "tape.jsonl", "go")
    agent.cwd /= "api"
    assert agent("ask", "--replay", "../tape.jsonl", "go").out == "Hi.\n"


def test_a_file_whose_name_starts_with_a_tilde_is_attached(agent, endpoint, lay):
    lay({"~notes.txt": "heron"})
    agent("ask", "--attach", "~notes.txt", "go")
    assert "heron" in endpoint.contents("user")[0]


def test_what_a_plugin_prints_as_it_loads_is_spelled_out(agent):
    (agent.home / "tools/loud.py").write_text('print("\\x1b]0;TITLE\\x07")')
    assert "\\x1b]0;TITLE" in agent("tools", "list").err


def test_a_pdf_is_attached_as_its_text(agent, endpoint, lay):
    (agent.cwd / "bill.pdf").write_bytes(pdf("Total: 42"))
    agent("ask", "--attach", "bill.pdf", "go")
    assert "Total: 42" in endpoint.contents("user")[0]


def test_a_deny_rule_holds_for_a_tool_that_a_clash_has_renamed(agent, endpoint):
    agent.configure('[commands]\ndouble = "touch made"')
    endpoint.play(calls(("double_double", {})), text("Hi."))
    made = agent("ask", "--json", "--yes", "--deny", "double", "go").json["tool_calls"]
    assert [call["status"] for call in made] == ["denied"]
