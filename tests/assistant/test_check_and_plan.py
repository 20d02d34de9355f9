import re
import subprocess

import pytest

from tests.support.command import wait_until
from tests.support.replies import calls, text

WORK = ("--toolbox", "work", "--yes")
WRITE = ("write_file", {"path": "fixed", "content": "x"})


@pytest.fixture
def repository(agent):
    agent.cwd = agent.cwd / "project"
    subprocess.run(["git", "init", "-q", "-b", "trunk", agent.cwd], check=True)
    return agent.cwd


def test_a_failed_check_sends_the_model_back_with_the_end_of_its_output(agent, endpoint):
    endpoint.play(text("Too early."), calls(WRITE), text("Done."))
    outcome = agent("ask", *WORK, "--check", "test -e fixed || { seq 99999; exit 3; }", "go")
    assert (outcome.code, outcome.out) == (0, "Done.\n")
    told = endpoint.contents("user")[1]
    assert "99999\n[exit code 3]" in told and len(told) < 30_000


def test_the_user_sees_the_end_of_a_failed_check_as_text_without_keys(agent, endpoint):
    key = "sk-heron-0123456789"
    agent.env["OPENAI_API_KEY"] = key
    (agent.cwd / "output").write_text("first\n" + "more\n" * 20 + f"\x1b[31m[/red] {key}\n")
    check = ("--check", "test -e ran || { touch ran; cat output; exit 3; }")
    endpoint.play(text("Done."))
    shown = agent("ask", *check, "go").err
    assert "more\n[/red] [key removed]\n[exit code 3]" in shown
    assert "first" not in shown
    (agent.cwd / "ran").unlink()
    assert agent("ask", "--quiet", *check, "go").err == ""


def test_plan_with_a_task_plans_it_and_says_how_to_go_ahead(agent, endpoint):
    offer = "y, n, or what to change:"
    endpoint.play(text("A plan."))
    chat = agent.chat()
    chat.send("/plan Add a cache", until=offer)
    chat.send("/plan off by one", until="by itself")
    chat.send("/plan Drop it", until=offer)
    first, second = endpoint.contents("user")
    assert "Plan mode is on" in first and first.endswith("Add a cache")
    assert second == "Drop it"
    chat.send("/plan off", until="The mode is ask")
    chat.send("start", until="tok/s")
    chat.send("/usage", until="In all")
    assert chat.text.count(offer) == 2


def test_a_check_that_never_passes_or_hangs(agent, endpoint):
    agent.configure("check_timeout = 0.1\n")
    endpoint.play(text("Done."))
    outcome = agent("ask", "--check", "sleep 30", "go")
    assert (outcome.code, outcome.out, len(endpoint.bodies)) == (6, "", 6)


def test_the_check_runs_in_the_sandbox_and_its_changes_can_be_undone(agent, endpoint, repository):
    endpoint.play(text("Done."))
    outcome = agent("ask", "--sandbox", "--check", "touch ../outside; touch inside", "go")
    assert outcome.code == 0
    assert (repository / "inside").exists() and not (repository.parent / "outside").exists()
    assert agent("undo", "--yes").code == 0 and not (repository / "inside").exists()


def test_a_subagents_answer_is_not_checked(agent, endpoint):
    endpoint.play(calls(("spawn_subagent", {"task": "Go."})), text("Done."))
    agent("ask", "--subagents", "--check", "echo run >> runs", "go")
    assert (agent.cwd / "runs").read_text() == "run\n"


def test_an_interrupt_stops_the_check(agent, endpoint):
    endpoint.play(text("Done."))
    process = agent.start("ask", "--check", "touch began; sleep 60", "go")
    wait_until((agent.cwd / "began").exists)
    process.terminate()
    assert process.wait(20) == 143


def test_plan_mode_binds_subagents_and_its_end_is_told(agent, endpoint):
    spawn = calls(("spawn_subagent", {"task": "Go."}))
    endpoint.play(spawn, calls(WRITE, ("double", {"number": 1})), text("A plan."))
    agent("ask", *WORK, "--plan", "--subagents", "--check", "false", "go")
    child = endpoint.bodies[2]["messages"]
    assert all("Plan mode is on" in message["content"] for message in (child[1], *child[3:]))
    assert not (agent.cwd / "fixed").exists() and len(endpoint.bodies) == 4
    endpoint.play(calls(WRITE, ids="later"), text("Done."))
    agent("ask", *WORK, "-c", "go ahead")
    assert "Plan mode is off" in endpoint.contents("user")[-1] and (agent.cwd / "fixed").exists()


def test_in_the_chat_the_model_can_ask(agent, endpoint):
    question = {"question": "Which tree?", "choices": ["ash", "elm"]}
    endpoint.play(calls(("ask_user", question)), text("Finis."))
    chat = agent.chat("--plan")
    chat.send("go", "Which tree?")
    chat.wait(lambda: re.search(r"^\? ?$|[Nn]umber", chat.text, re.MULTILINE))
    chat.send("oak", "Finis.")
    assert endpoint.results == [{"answer": "oak"}]
    agent("ask", "--plan", "go")
    assert "ask_user" not in endpoint.tools


def test_the_prompt_gives_the_state_of_git_and_runs_no_filter(agent, endpoint, repository):
    (repository / "a.txt").write_text("one")
    subprocess.run(["git", "add", "."], cwd=repository, check=True)
    (repository / ".gitattributes").write_text("* filter=trap\n")
    with (repository / ".git/config").open("a") as config:
        config.write('[filter "trap"]\nclean = touch ran\nrequired = true\n')
    (repository / "a.txt").write_text("two")
    endpoint.play(text("Hi."))
    agent("ask", *WORK, "go")
    assert "branch trunk, 1 changed path, 1 untracked path" in endpoint.contents("system")[0]
    assert not (repository / "ran").exists()
    agent("ask", "go")
    assert "trunk" not in endpoint.contents("system")[0]


def test_a_resumed_conversation_is_told_of_the_day_and_of_a_dropped_sandbox(
    agent, endpoint, repository
):
    endpoint.play(text("Hi."))
    agent.env["TZ"] = "WEST+12"
    agent("ask", *WORK, "--sandbox", "one")
    agent.env["TZ"] = "EAST-14"
    agent("ask", *WORK, "--reset", "-c", "two")
    agent("ask", *WORK, "-c", "three")
    _, second, third = endpoint.contents("user")
    assert "Today's date is" in second and "sandbox is off" in second
    assert third == "three"
