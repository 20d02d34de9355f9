"""Named agents, in each place where one can be used."""

import json

import pytest

from agent_cli import Agent, AgentError
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import calls, text


@pytest.fixture
def define(home):
    def write(name, settings="", system="You help."):
        path = home / "agents" / f"{name}.md"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"---\ndescription: About {name}.\n{settings}\n---\n{system}\n")
        return path

    return write


def statuses(outcome):
    return [call["status"] for call in outcome.json["tool_calls"]]


def test_a_new_agent_is_listed_and_runs(agent, endpoint):
    assert agent("agents", "new", "sorter").out.endswith("agents/sorter.md\n")
    assert agent("agents", "new", "sorter").code == agent("agents", "new", "../x").code == 2
    assert [row["name"] for row in agent("agents", "--json").json] == ["sorter"]
    endpoint.play(text("Hi."))
    assert agent("ask", "--agent", "Sorter", "go").out == "Hi.\n"
    assert "Replace this text" in endpoint.contents("system")[0]
    assert [row["agent"] for row in agent("usage", "--by", "agent", "--json").json] == ["sorter"]


def test_a_file_as_windows_saves_it(agent, endpoint, define):
    path = define("sorter", "deny: touch\nreasoning: off", "One.\nTwo.")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    endpoint.play(calls(("touch", {"file": "x"})), text("Hi."))
    assert statuses(agent("ask", "--agent", "sorter", "--yes", "--json", "go")) == ["denied"]
    assert endpoint.contents("system") == ["One.\nTwo."]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("denny: [touch]", "Did you mean deny"),
        ("deny: [touch]\ndeny: [echo]", "'deny' a second time"),
        ("prompt: {id} please", "Add --var id="),
        ("max_steps: many", "max_steps"),
        ("schema: 'a: colour'", "'colour' is not a type"),
        ("openapi: {shop: {spec: x.json, api_key: abc}}", "api_key_env"),
        ("profile: nowhere", "No profile named"),
    ],
)
def test_a_mistake_is_named_before_any_request(agent, endpoint, define, settings, cause):
    define("broken", settings)
    outcome = agent("ask", "--agent", "broken", "go")
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert cause in outcome.err


def test_the_prompt_opens_only_the_first_message(agent, endpoint, define):
    define("sorter", 'prompt: "Sort {id}."\nschema: "team: a|b"')
    endpoint.play(text('Sure:\n```json\n{"team": "a"}\n```'))
    assert "--var id=VALUE" in agent("ask", "--agent", "sorter").err
    assert agent("ask", "--agent", "sorter", "--var", "id={x}=1").json == {"team": "a"}
    assert agent("ask", "-c", "Again.").json == {"team": "a"}
    first, second = endpoint.contents("user")
    assert first.startswith("Sort {x}=1.") and second.startswith("Again.")


def test_a_batch_fills_the_prompt_from_columns_and_variables(agent, endpoint, define):
    define("greeter", 'prompt: "Greet {name} in {language}."')
    endpoint.play(text("Hi."))
    flags = ("--agent", "greeter", "--var", "language={name}", "--each", "--input", "csv")
    assert agent("ask", *flags, stdin=b"name\nAda\n").code == 0
    assert endpoint.contents("user") == ["Greet Ada in {name}."]


def test_only_tools_loads_a_bundled_tool_and_hides_the_rest(agent, endpoint, define):
    define("reader", "only_tools: [write_file, 'dou*', missing]")
    endpoint.play(text("Hi."))
    outcome = agent("ask", "--agent", "reader", "go")
    assert list(endpoint.tools) == ["double", "write_file"]
    assert "'missing' in only_tools" in outcome.err


def test_an_agents_key_never_follows_a_flag_to_another_host(agent, endpoint, define):
    agent.env["WORK_KEY"] = "the-key-for-work-only"
    with FakeEndpoint() as work:
        define("worker", f"base_url: {work.url}\napi_key_env: WORK_KEY\nmodel: w")
        work.play(text("Hi."))
        endpoint.play(text("Hi."))
        assert agent("ask", "--agent", "worker", "go").code == 0
        assert agent("ask", "-c", "more").code == 0
        assert agent("ask", "--agent", "worker", "--profile", "test", "go").code == 0
        assert agent("ask", "--agent", "worker", "--base-url", endpoint.url, "go").code == 0
    assert str(work.headers).count("the-key-for-work-only") == 2
    assert len(endpoint.headers) == 2 and "the-key" not in str(endpoint.headers)


def test_a_conversation_does_not_resume_without_its_agent(agent, endpoint, define):
    path = define("careful", "deny: [touch]")
    endpoint.play(text("Hi."))
    agent("ask", "--agent", "careful", "go")
    path.unlink()
    outcome = agent("ask", "-c", "--yes", "more")
    assert (outcome.code, "careful" in outcome.err) == (2, True)


def test_a_subagent_adds_restrictions_and_no_rights(agent, endpoint, define):
    define("clerk", f"allow: [touch]\ndeny: [double]\nadd_dir: [{agent.home}]\nschema: 'n: int'")
    wanted = [("touch", {"file": "x"}), ("double", {"number": 1})]
    wanted.append(("read_file", {"path": str(agent.home / "agents/clerk.md")}))
    spawn = calls(("spawn_subagent", {"task": "Go.", "agent": "clerk"}))
    endpoint.play(spawn, calls(*wanted), text('{"n": 4}'), text("Done."))
    outcome = agent("ask", "--subagents", "--json", "go")
    results = [message for message in endpoint.bodies[2]["messages"] if message["role"] == "tool"]
    assert all("error" in json.loads(result["content"]) for result in results)
    assert outcome.json["tool_calls"][0]["result"] == {"n": 4}
    assert "About clerk." in json.dumps(endpoint.tools["spawn_subagent"])


@pytest.mark.parametrize(
    ("own", "flags"), [("max_total_tokens: 50", []), ("", ["--max-total-tokens", "100"])]
)
def test_both_budgets_bind_a_named_subagent(agent, endpoint, define, own, flags):
    define("clerk", own or "max_total_tokens: 100000")
    spawn = calls(("spawn_subagent", {"task": "Go.", "agent": "clerk"}))
    endpoint.play(spawn, calls(("double", {"number": 1})), text("Done."))
    outcome = agent("ask", "--subagents", "--json", *flags, "go")
    assert "Stopped after" in outcome.json["tool_calls"][0]["result"]["error"]


def test_the_chat_switches_agents_and_resumes_with_one(agent, endpoint, define):
    define("careful", "deny: [double]\nmodel: small", "Be careful.")
    endpoint.play(calls(("double", {"number": 1})), text("Finis."))
    chat = agent.chat()
    chat.send("/agent careful", "The agent is careful, with small")
    chat.send("go", "Finis.")
    assert endpoint.contents("system") == ["Be careful."]
    chat.send("/name kept", "Named.")
    chat.send("/new", "A new conversation.")
    chat.send("/agent default", "The agent is default, with m")
    chat.send("/resume kept", "Resumed, with small")
    endpoint.play(calls(("double", {"number": 2}), ids="later"), text("Over."))
    chat.send("again", "Over.")
    assert all("denies double" in result["error"] for result in endpoint.results)


def test_a_script_uses_an_agent(agent, endpoint, define):
    define("sorter", 'prompt: "Sort {id}."\nschema: "team: a|b"\nonly_tools: [double]')
    endpoint.play(text('{"team": "b"}'))
    assert Agent(agent="sorter", variables={"id": 7}).ask_sync().data == {"team": "b"}
    assert endpoint.contents("user")[0].startswith("Sort 7.") and list(endpoint.tools) == ["double"]
    with pytest.raises(AgentError, match=r"needs 'id'\. Add it to `variables`"):
        Agent(agent="sorter").ask_sync()


def test_ask_runs_a_skill(agent, endpoint):
    skill = agent.home / ".agents/skills/notes/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Notes.\n---\nWrite notes for $ARGUMENTS.")
    endpoint.play(text("Hi."))
    agent("ask", "/notes v2", stdin=b"the log")
    assert endpoint.contents("user")[0].endswith("Write notes for v2.\n\nthe log")
    agent("ask", "/nothing here")
    assert endpoint.contents("user") == ["/nothing here"]


def test_a_profiles_key_stays_with_its_host(agent, endpoint, define):
    """Neither a subagent's URL nor another profile gets a key that was meant for elsewhere."""
    agent.env |= {"WORK_KEY": "the-key-for-work-only", "OWN_KEY": "the-key-of-the-project"}
    with FakeEndpoint() as other:
        agent.configure(
            f'api_key_env = "WORK_KEY"\n[profiles.other]\nbase_url = "{other.url}"\nmodel = "m"'
        )
        define("roamer", f"profile: test\nbase_url: {other.url}")
        (agent.cwd / ".agent").mkdir()
        (agent.cwd / ".agent/config.toml").write_text('api_key_env = "OWN_KEY"')
        assert agent("trust", "--yes").code == 0
        other.play(text("Hi."))
        endpoint.play(calls(("spawn_subagent", {"task": "Go.", "agent": "roamer"})), text("Done."))
        assert agent("ask", "--subagents", "go").code == 0
        assert agent("ask", "--profile", "other", "go").code == 0
    assert len(other.headers) == 2 and "the-key" not in str(other.headers)
    assert "the-key-of-the-project" in str(endpoint.headers)
