"""What /retry and /undo do with tools that ran, with steering, and with news for the model."""

from tests.support.command import wait_until
from tests.support.replies import calls, failure, text

WRITE = calls(("write_file", {"path": "new.txt", "content": "heron"}))


def test_a_turn_that_broke_off_after_steering_goes_on(agent, endpoint):
    endpoint.play(calls(("wait_for", {"file": "go"})), failure(400, "Broken."), text("Done."))
    chat = agent.chat("--tool-choice", "wait_for")
    chat.send("one")
    wait_until((agent.cwd / "go.awaited").exists)
    chat.send("two", until="↳ two")
    (agent.cwd / "go").touch()
    chat.wait("Broken.")
    chat.send("/retry", until="Done.")
    assert (endpoint.contents("user"), endpoint.results) == (["one", "two"], ["there"])
    assert ["tool_choice" in body for body in endpoint.bodies] == [True, False, False]


def test_the_files_of_a_first_try_can_still_be_restored(agent, endpoint):
    endpoint.play(WRITE, text("Written."), text("Again."))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("go", until="tok/s")
    chat.send("/retry", until="Again.")
    chat.send("/diff", until="+++ b/new.txt")
    chat.send("/undo", until="Change these files?")
    chat.send("y", until="/redo")
    assert not (agent.cwd / "new.txt").exists()


def test_news_outlives_the_turn_that_carried_it(agent, endpoint):
    endpoint.play(WRITE, text("Hi."))
    agent("ask", "--toolbox", "work", "--yes", "go")
    agent("undo", "--yes")
    chat = agent.chat("-c")
    chat.send("slip", until="tok/s")
    chat.send("/retry", until="tok/s")
    chat.send("/undo", until="Took back: slip")
    chat.send("more", until="tok/s")
    assert [said.count("new.txt") for said in endpoint.contents("user")] == [0, 1]


def test_the_model_hears_of_each_move_once(agent, endpoint):
    endpoint.play(text("Hi."))
    first, second = agent.cwd, agent.cwd / "elsewhere"
    second.mkdir()
    conversation = agent("ask", "--json", "one").json["conversation"]
    for agent.cwd in (second, second, first, first):
        agent("ask", "--resume", conversation, "more")
    told = ["moved" in said for said in endpoint.contents("user")]
    assert told == [False, True, False, True, False]
