"""The hooks of prompts, answers, compaction and the session."""

import pytest

from tests.support.hooked_project import answering, deciding, hooks
from tests.support.replies import calls, text


def logging(project, *events):
    return {event: hooks(event, project.logger)[event] for event in events}


def test_a_prompt_hook_adds_context(project):
    context = deciding(additionalContext="The branch is egret.")
    project.install(hooks("UserPromptSubmit", "echo Today is calm.", context, project.logger))
    project.play()
    assert "Today is calm." in project.sent()
    assert "The branch is egret." in project.sent()
    assert "additionalContext" not in project.sent()
    assert project.logged()[0]["prompt"] == "go"


@pytest.mark.parametrize("flags", [[], ["--no-tools"], ["--no-project"]])
def test_a_blocked_prompt_is_neither_sent_nor_saved(project, agent, endpoint, flags):
    project.install(hooks("UserPromptSubmit", answering(decision="block", reason="A secret.")))
    outcome = agent("ask", "--quiet", *flags, "go")
    assert (outcome.code, "A secret." in outcome.err) == (1, True)
    assert (endpoint.bodies, agent.saved()) == ([], [])


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("exit 3", "exited with 3"),
        ("scanner-that-is-missing", "exited with 127"),
        (answering(decision="block", reason="A key.") + "; exit 1", "A key."),
    ],
)
def test_a_prompt_that_its_hook_has_not_passed_is_not_sent(
    project, agent, endpoint, command, reason
):
    project.install(hooks("UserPromptSubmit", command))
    outcome = agent("ask", "--quiet", "go")
    assert (outcome.code, reason in outcome.err, endpoint.bodies) == (1, True, [])


def test_the_chat_asks_once_whether_to_go_on_without_a_hook(project, agent, endpoint):
    project.install(hooks("UserPromptSubmit", "scanner-that-is-missing"))
    chat = agent.chat()
    chat.send("one", until="Go on without it")
    chat.wait("\n?\n")
    chat.send("y", until="tok/s")
    chat.send("two")
    chat.wait(lambda: len(endpoint.bodies) == 2)


def test_a_stop_hook_sends_the_model_back_eight_times_at_most(project, agent, endpoint):
    project.install(hooks("Stop", f"{project.logger}; echo 'Run the tests.' >&2; exit 2"))
    outcome = agent("ask", "go")
    assert (outcome.code, len(endpoint.bodies)) == (6, 9)
    assert [each["stop_hook_active"] for each in project.logged()] == [False] + [True] * 8
    assert "Run the tests." in project.sent()
    assert "still objects" in outcome.err


@pytest.mark.parametrize(("command", "code"), [("exit 1", 0), ("checker-that-is-missing", 6)])
def test_only_a_stop_hook_that_cannot_run_fails_the_turn(project, agent, command, code):
    project.install(hooks("Stop", command, onFailure="block"))
    assert agent("ask", "go").code == code


def test_context_from_a_stop_hook_makes_the_model_go_on(project, endpoint):
    once = f"test -e said || {{ touch said; {deciding(additionalContext='CI is red.')}; }}"
    project.install(hooks("Stop", once))
    assert (project.play().status, len(endpoint.bodies)) == ("done", 2)
    assert "CI is red." in project.sent()


def test_a_condition_never_holds_without_a_call(project):
    project.install(hooks("UserPromptSubmit", "exit 2", **{"if": "Bash(rm *)"}))
    assert project.play().status == "done"


def test_hooks_within_a_subagent_know_its_name(project, endpoint, home):
    (home / "agents").mkdir()
    (home / "agents/helper.md").write_text("You help.")
    stops = [
        {"matcher": name, "hooks": [{"command": command}]}
        for name, command in (("helper", project.logger), ("other", "exit 2"))
    ]
    project.install(logging(project, "PreToolUse") | {"SubagentStop": stops})
    spawn = ("spawn_subagent", {"task": "Count.", "agent": "helper"})
    endpoint.play(calls(spawn), calls(("list_files", {})), text("Done."))
    project.agent(subagents=True).ask_sync("go")
    outer, inner, stop = project.logged()
    assert "agent_id" not in outer
    assert (inner["agent_type"], inner["agent_id"]) == ("helper", stop["agent_id"])


def test_a_subagents_answer_is_its_own_event(project, endpoint):
    project.install(logging(project, "UserPromptSubmit", "Stop", "SubagentStop"))
    endpoint.play(calls(("spawn_subagent", {"task": "Count."})), text("Done."))
    project.agent(subagents=True).ask_sync("go")
    events = [each["hook_event_name"] for each in project.logged()]
    assert events == ["UserPromptSubmit", "SubagentStop", "Stop"]


def test_a_resumed_session_has_its_transcript(project, agent):
    project.install(logging(project, "SessionStart", "SessionEnd"))
    agent("ask", "one")
    agent("ask", "--continue", "two")
    inputs = project.logged()
    assert [each.get("source") for each in inputs] == ["startup", None, "resume", None]
    assert {each["transcript_path"] for each in inputs[1:]} == {str(agent.saved()[0])}


def test_each_row_of_a_batch_is_a_session(project, agent):
    project.install(logging(project, "SessionStart", "SessionEnd"))
    agent("ask", "--each", "--jobs", "1", "go", stdin=b"one\ntwo\n")
    inputs = project.logged()
    assert [each["hook_event_name"] for each in inputs] == ["SessionStart", "SessionEnd"] * 2
    assert len({each["session_id"] for each in inputs}) == 2


def test_the_chat_lists_hooks_and_runs_them_around_compaction(project, agent, endpoint):
    events = logging(project, "PreCompact", "SessionEnd")
    project.install(events | hooks("SessionStart", f"{project.logger}; echo Mind the gap."))
    chat = agent.chat()
    chat.send("/hooks", until="PreCompact: cat")

    def say(line):
        answer = f"Answer to {line}."
        endpoint.play(text(answer))
        chat.send(line, until=answer)
        chat.wait(lambda: chat.text.rpartition(answer)[2].count("tok/s"))

    say("one")
    say("two")
    assert project.sent().count("Mind the gap.") == 1
    chat.send("/compact", until="Summarising")
    chat.wait(lambda: len(endpoint.bodies) == 2)
    chat.send("/hooks")
    chat.wait(lambda: "PreCompact: cat" in chat.text.rpartition("Summarising")[2])
    say("three")
    assert "Mind the gap." in endpoint.contents("user")[-1]
    chat.send("/new")
    say("four")
    chat.send("/exit")
    assert chat.exit_code() == 0
    causes = [e.get("source") or e.get("trigger") or e["reason"] for e in project.logged()]
    assert causes == ["startup", "manual", "compact", "clear", "clear", "other"]


def test_a_plain_python_agent_runs_no_hooks(project):
    project.install(hooks("UserPromptSubmit", "exit 2"))
    assert project.play(project=False, configured_tools=False).status == "done"
    assert "blocked" in project.play(project=False).error["message"]


def test_reload_takes_up_a_projects_hooks_once_they_are_trusted_again(project, agent):
    project.write({".agent/hooks.json": {"hooks": hooks("Stop", "echo one")}})
    project.trust()
    chat = agent.chat()
    chat.wait("Loaded the project's config, 1 hook.")
    project.write({".agent/hooks.json": {"hooks": hooks("Stop", "echo two")}})
    chat.send("/reload", until="has changed")
    project.trust()
    chat.send("/reload", until="tools.")
    chat.send("/hooks", until="Stop: echo two")
