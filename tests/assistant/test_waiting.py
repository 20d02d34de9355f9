"""A turn stops for an approval, and goes on in another process."""

import asyncio
import json
import random
import shutil
import signal
import sys
from pathlib import Path

import pytest

from agent_cli import Agent, AgentError
from agent_cli.storage import approvals, catalog, export
from agent_cli.storage.records import Waited
from tests.support.command import wait_until
from tests.support.hooked_project import deciding, hooks
from tests.support.replies import calls, text

WAIT = "--wait-for-approval"
CATCHING = "try:\n    await refund(cents=500)\nexcept Exception:\n    pass"


def refund(cents, **more):
    return ("refund", {"cents": cents, **more})


def write(path, content):
    return ("write_file", {"path": path, "content": content})


def waiting_ids(outcome):
    assert (outcome.code, outcome.json["status"]) == (8, "waiting"), outcome.err
    return [call["id"] for call in outcome.json["pending"]]


class Shop:
    def __init__(self, agent, endpoint):
        self._agent, self._endpoint, self.root = agent, endpoint, agent.cwd
        shutil.copy(Path(__file__).with_name("till.py"), agent.home / "tools")

    def stop(self, *replies, flags=()):
        """Ask, and give the id of the one call that waits. The model's last reply is "Done."."""
        self._endpoint.play(*(replies or [calls(refund(500))]), text("Done."))
        (id,) = waiting_ids(self._agent("ask", WAIT, "--json", *flags, "go"))
        return id

    def approve(self, id):
        return self._agent("approvals", "approve", id, "--json")

    def install(self, events):
        (self._agent.home / "hooks.json").write_text(json.dumps({"hooks": events}))

    @property
    def refunds(self):
        file = self.root / "refunds"
        return list(map(int, file.read_text().split())) if file.exists() else []

    @property
    def status(self):
        return self._agent("conversations", "--json").json[0]["status"]


@pytest.fixture
def shop(agent, endpoint, monkeypatch):
    monkeypatch.chdir(agent.cwd)
    return Shop(agent, endpoint)


def test_a_turn_stops_is_listed_and_goes_on(agent, endpoint, shop):
    endpoint.play(calls(refund(500), content="I will pay."), text("Paid."))
    stopped = agent("ask", WAIT, "go")
    (call,) = agent("approvals", "--json").json
    assert (stopped.code, stopped.out, shop.refunds, shop.status) == (8, "", [], "waiting")
    assert f"agent approvals approve {call['id']}" in stopped.err
    assert (call["name"], call["arguments"]) == refund(500)
    assert (call["conversation"], call["agent"]) == (agent.saved()[0].stem, None)

    approved = agent("approvals", "approve", call["id"])
    assert (approved.code, approved.out, shop.refunds) == (0, "Paid.\n", [500])
    assert (endpoint.results, shop.status, approvals.waiting()) == (["paid"], "done", [])
    record = agent("conversations", "export", "--format", "json").json
    ((decision,), (change,)) = record["approvals"], record["changes"]
    assert (decision["id"], decision["approved"]) == (call["id"], True)
    assert decision["time"] >= call["time"][:19]
    assert (change["approved_by"], change["status"]) == ("user", "ok")
    again = agent("approvals", "approve", call["id"])
    assert (again.code, shop.refunds) == (2, [500])
    assert f"is decided: {decision['by']} approved it" in again.err


def test_a_denial_is_no_failure_and_is_final(agent, endpoint, shop):
    id = shop.stop()
    denied = agent("approvals", "deny", id, "--reason", "Paid in May.")
    assert (denied.code, denied.out) == (0, "Done.\n")
    assert "Paid in May." in endpoint.results[0]["error"]
    assert (shop.approve(id).code, shop.refunds) == (2, [])


@pytest.mark.parametrize("id", ["", "id-0", "../config", "00000000-000000"])
def test_an_unknown_id_says_so(agent, id):
    outcome = agent("approvals", "approve", id)
    assert (outcome.code, "is unknown" in outcome.err) == (2, True)


def test_a_call_expires(agent, endpoint, shop):
    agent.configure("approval_hours = 0.00001")
    endpoint.play(calls(refund(500)))
    agent("ask", WAIT, "go")  # The call may expire before this has printed its id.
    (id,) = (each.id for each, _ in catalog.read(agent.saved()[0].stem).each(Waited))
    wait_until(lambda: not approvals.waiting())
    outcome = shop.approve(id)
    assert (outcome.code, "expired" in outcome.err) == (2, True)
    assert (shop.refunds, shop.status) == ([], "expired")


def test_small_refunds_pass_and_each_large_one_waits_in_its_turn(agent, endpoint, shop):
    reply = calls(refund(100), refund(5000), refund(200), refund(6000))
    first = shop.stop(reply, flags=["--allow", "refund(cents<=1000)"])
    assert shop.refunds == [100]
    (second,) = waiting_ids(shop.approve(first))
    assert (shop.refunds, len(endpoint.bodies)) == ([100, 5000, 200], 1)
    result = agent("approvals", "deny", second, "--json").json
    assert (result["status"], shop.refunds) == ("done", [100, 5000, 200])
    assert [(call["status"], call["approved_by"]) for call in result["tool_calls"]] == [
        ("ok", "rule"),
        ("ok", "user"),
        ("ok", "rule"),
        ("denied", None),
    ]


def test_calls_that_run_together_are_decided_one_by_one(agent, endpoint, shop):
    endpoint.play(calls(("touch", {"file": "a"}), ("touch", {"file": "b"}), ("no", {})), text("."))
    first, second = waiting_ids(agent("ask", WAIT, "--json", "go"))
    assert waiting_ids(shop.approve(second)) == [first]
    assert (Path("a").exists(), Path("b").exists(), len(endpoint.bodies)) == (False, True, 1)
    assert shop.approve(first).code == 0
    assert endpoint.results[:2] == ["touched", "touched"]


def test_an_approval_covers_one_call_though_the_model_repeats_it(shop):
    first = shop.stop(calls(refund(500)), calls(refund(500)))
    (second,) = waiting_ids(shop.approve(first))
    assert (second != first, shop.refunds) == (True, [500])


def test_the_turn_keeps_its_directory_model_schema_check_and_undo(agent, endpoint, shop):
    flags = ["--model", "big", "--schema", "paid: boolean", "--check", "touch checked"]
    flags += ["--toolbox", "write_file", "--allow", "write_file"]
    replies = [calls(write("a", "1")), calls(refund(500)), calls(write("b", "2"))]
    id = shop.stop(*replies, text('{"paid": true}'), flags=flags)
    agent.cwd = agent.home
    result = shop.approve(id).json
    assert (result["data"], result["steps"], result["model"]) == ({"paid": True}, 4, "big")
    assert (result["usage"]["input_tokens"], len(result["tool_calls"])) == (200, 3)
    assert {path.name for path in shop.root.iterdir()} == {"a", "b", "checked", "refunds"}
    agent.cwd = shop.root
    agent("undo", "--yes")
    assert not {"a", "b"} & {path.name for path in shop.root.iterdir()}


@pytest.mark.parametrize(
    ("limit", "status"),
    [(["--max-steps", "2"], "step_limit"), (["--max-total-tokens", "100"], "budget_limit")],
)
def test_limits_span_the_turn(shop, limit, status):
    id = shop.stop(calls(refund(500)), calls(("double", {"number": 1})), flags=limit)
    outcome = shop.approve(id)
    assert (outcome.code, outcome.json["status"], shop.refunds) == (3, status, [500])


def test_a_deny_rule_that_was_added_meanwhile_holds(agent, shop):
    id = shop.stop()
    agent.configure('deny = ["refund(cents>100)"]')
    assert (shop.approve(id).json["tool_calls"][0]["status"], shop.refunds) == ("denied", [])


@pytest.mark.parametrize("before", ["old\n", None])
def test_a_write_shows_its_diff_and_spares_a_later_change(agent, endpoint, shop, before):
    if before:
        Path("notes").write_text(before)
    id = shop.stop(calls(write("notes", "new\n")), flags=["--toolbox", "write_file"])
    assert "+new" in agent("approvals").out
    Path("notes").write_text("mine\n")
    shop.approve(id)
    assert Path("notes").read_text() == "mine\n"
    assert "has changed" in endpoint.results[0]["error"]


def test_a_new_message_withdraws_a_call_and_a_fork_copies_none(agent, shop):
    id = shop.stop()
    assert agent("ask", "-c", "--fork", "--yes", "In a copy.").code == 0
    assert [call.id for call in approvals.waiting()] == [id]
    assert agent("ask", "--resume", id[:8], "--yes", "Never mind.").code == 0
    outcome = shop.approve(id)
    assert (outcome.code, "withdrawn" in outcome.err, shop.refunds) == (2, True, [])


def test_deleting_the_conversation_withdraws_its_call(agent, shop):
    id = shop.stop()
    agent("conversations", "delete", id[:8])
    assert (shop.approve(id).code, list((agent.home / "approvals").iterdir())) == (2, [])


@pytest.mark.parametrize(
    ("flags", "replies"),
    [
        (["--toolbox", "run_code"], [calls(("run_code", {"code": CATCHING}))]),
        (["--subagents"], [calls(("spawn_subagent", {"task": "Pay."})), calls(refund(500))]),
    ],
)
def test_a_nested_call_cannot_wait(agent, endpoint, shop, flags, replies):
    endpoint.play(*replies, text("No."))
    assert agent("ask", WAIT, *flags, "go").code == 7
    assert "must make this call directly" in endpoint.contents("tool")[0]
    assert (approvals.waiting(), shop.refunds) == ([], [])


def test_a_scripts_changes_are_on_record(agent, endpoint, shop):
    script = "for cents in (1, 2):\n    await refund(cents=cents)"
    endpoint.play(calls(("run_code", {"code": script})), text("Done."))
    agent("ask", "--toolbox", "run_code", "--allow", "refund", "go")
    changes = agent("conversations", "export", "--format", "json").json["changes"]
    assert [(each["arguments"], each["made_by"], each["approved_by"]) for each in changes] == [
        ({"cents": 1}, "script", "rule"),
        ({"cents": 2}, "script", "rule"),
    ]
    assert 'a script called refund {"cents": 2}: ok' in agent("conversations", "show").out


def test_a_call_that_holds_a_key_cannot_wait(agent, endpoint, shop):
    key = agent.env["AGENT_CLI_API_KEY"] = "made-up-key-0123456789"
    endpoint.play(calls(refund(500, note=key)), text("No."))
    assert (agent("ask", WAIT, "go").code, approvals.waiting()) == (7, [])
    assert key not in agent.saved()[0].read_text()


@pytest.mark.parametrize("flag", ["--no-save", "--each"])
def test_only_a_saved_conversation_can_wait(agent, endpoint, shop, flag):
    endpoint.play(calls(refund(500)), text("No."))
    assert (agent("ask", WAIT, flag, "go", stdin=b"a\n").code, endpoint.bodies) == (2, [])
    agent.configure("wait_for_approval = true")
    assert (agent("ask", flag, "go", stdin=b"a\n").code, approvals.waiting()) == (7, [])


def test_a_call_that_cannot_be_saved_is_an_error(agent, endpoint, shop):
    (agent.home / "approvals").write_text("in the way")
    endpoint.play(calls(refund(500)))
    outcome = agent("ask", WAIT, "go")
    assert (outcome.code, "cannot wait" in outcome.err, shop.refunds) == (1, True, [])


def test_no_tool_can_approve_or_gets_the_key(agent, endpoint, shop):
    id = shop.stop()
    key = agent.env["AGENT_CLI_APPROVE_KEY"] = "a-key-for-approvals"
    command = f"{agent.program} approvals approve {id}; echo ${{#AGENT_CLI_APPROVE_KEY}} letters"
    wanted = [("run_shell", {"command": command}), ("start_approver", {"id": id})]
    endpoint.play(calls(*wanted), text("No."))
    agent("ask", "--toolbox", "run_shell", "--yes", "go")
    results = endpoint.contents("tool")
    assert ["from inside a tool" in result for result in results] == [True, True]
    assert "0 letters" in results[0] and f"{len(key)} letters" not in results[0]
    assert ([call.id for call in approvals.waiting()], shop.refunds) == ([id], [])


def test_a_hook_defers_a_call_and_another_hears_that_it_waits(agent, shop):
    defer = hooks("PreToolUse", deciding(permissionDecision="defer"))
    shop.install(defer | hooks("ApprovalWaiting", "cat >> heard", matcher="refund"))
    id = shop.stop(flags=["--yes"])
    assert (shop.approve(id).code, shop.refunds) == (0, [500])
    heard = json.loads(Path("heard").read_text())
    assert (heard["approval_id"], heard["tool_input"]) == (id, {"cents": 500})


def test_a_hooks_rewrite_is_shown_and_applies_once(agent, shop):
    Path("halve.py").write_text(
        "import json, sys\n"
        "cents = json.load(sys.stdin)['tool_input']['cents'] // 2\n"
        "print(json.dumps({'hookSpecificOutput': {'updatedInput': {'cents': cents}}}))\n"
    )
    shop.install(hooks("PreToolUse", f"{sys.executable} halve.py"))
    id = shop.stop()
    assert approvals.find(id).arguments == {"cents": 250}
    assert (shop.approve(id).code, shop.refunds) == (0, [250])


def test_a_killed_call_may_have_run_and_never_runs_again(agent, endpoint, shop):
    id = shop.stop()
    Path("hold").touch()
    approver = agent.start("approvals", "approve", id)
    wait_until(lambda: shop.refunds)
    assert shop.status == "running"
    approver.kill()
    approver.wait()
    Path("hold").unlink()
    assert (shop.status, shop.approve(id).code) == ("interrupted", 2)
    assert agent("ask", "-c", "--yes", "Well?").code == 0
    assert "may have had its effect" in endpoint.results[0]["error"]
    assert shop.refunds == [500]


def test_approvers_race_and_are_killed_at_random_points(agent, endpoint, shop):
    chance = random.Random(31)
    endpoint.play(
        lambda body: (
            text("Done.")
            if len(body["messages"]) > 2
            else calls(*(refund(int(cents)) for cents in body["messages"][1]["content"].split()))
        )
    )

    def start(verb, id):
        agent.env["DIE_AT"] = str(chance.randint(1, 24))
        return agent.start("approvals", verb, id)

    for number in range(1, 7):
        agent("ask", WAIT, f"{number}01 {number}02")
    left_alone = approvals.waiting()[0]
    amounts, codes = {}, []
    while waiting := approvals.waiting()[1:]:
        call = chance.choice(waiting)
        amounts[call.id] = call.arguments["cents"]
        verbs = chance.choices(["approve", "deny"], [3, 1], k=3)
        codes += [approver.wait(120) for approver in [start(verb, call.id) for verb in verbs]]
        assert len(codes) < 150
    del agent.env["DIE_AT"]

    assert {-signal.SIGKILL, 2} <= set(codes) <= {-signal.SIGKILL, 0, 2, 8}
    assert (approvals.waiting(), len(agent.saved())) == ([left_alone], 6)
    contents = [catalog.read(file.stem) for file in agent.saved()]
    assert not any(each.damaged_line for each in contents)
    records = [export.as_json(None, each) for each in contents]
    decisions = [each for record in records for each in record["approvals"]]
    assert len(decisions) == len({each["id"] for each in decisions})
    approved = {amounts[each["id"]] for each in decisions if each["approved"]}
    on_record = {each["arguments"]["cents"] for record in records for each in record["changes"]}
    assert 0 < len(shop.refunds) == len(set(shop.refunds))
    assert set(shop.refunds) <= on_record <= approved


def test_python_decides_here_and_the_turn_keeps_its_rules_in_another_agent(agent, endpoint, shop):
    endpoint.play(
        *(calls(refund(cents)) for cents in (5000, 6000, 100, 7000)),
        text("Done."),
        calls(refund(200)),
        text("No."),
    )

    async def begin():
        rules = {"wait_for_approval": True, "allow": ["refund(cents<=1000)"]}
        async with Agent(configured_tools=True, save=True, **rules) as first:
            (call,) = (await first.ask("go")).pending
            with pytest.raises(AgentError, match="A decision is True"):
                await first.decide(call["id"], 1)
            return await first.decide(call["id"], "Too much.")

    async def go_on(stopped):
        async with Agent(resume=stopped.conversation) as second:
            assert second.pending == stopped.pending
            (call,) = (await second.decide(stopped.pending[0]["id"], True)).pending
            return await second.decide(call["id"], True), await second.ask("And more.")

    ended, next_turn = asyncio.run(go_on(asyncio.run(begin())))
    assert "Too much." in endpoint.results[0]["error"]
    assert (ended.answer, ended.steps, next_turn.status) == ("Done.", 5, "unapproved")
    assert shop.refunds == [6000, 100, 7000]


def test_python_goes_on_in_the_turns_project(agent, shop):
    Path(".agent/agents").mkdir(parents=True)
    Path(".agent/agents/clerk.md").write_text("---\ndescription: Pays.\n---\nYou pay.\n")
    Path(".agent/hooks.json").write_text(json.dumps({"hooks": hooks("PostToolUse", "touch seen")}))
    agent("trust", "--yes")
    id = shop.stop(flags=["--agent", "clerk"])

    async def approve():
        async with Agent(resume=id[:8]) as script:
            return await script.decide(id, True)

    assert (asyncio.run(approve()).answer, Path("seen").exists()) == ("Done.", True)


def test_a_call_of_a_scripts_own_function_waits_for_that_script(agent, endpoint, shop):
    def pay() -> str:
        """Pay."""
        return "paid"

    endpoint.play(calls(("pay", {})), text("Done."))
    (call,) = Agent([pay], ask=["pay"], wait_for_approval=True, save=True).ask_sync("go").pending
    outcome = shop.approve(call["id"])
    assert (outcome.code, "still waits" in outcome.err, len(approvals.waiting())) == (2, True, 1)


def test_the_chat_asks_and_goes_on_with_the_turns_rules(agent, shop):
    id = shop.stop(calls(refund(5000), refund(100)), flags=["--allow", "refund(cents<=1000)"])
    chat = agent.on_terminal("chat", "--resume", id[:8])
    chat.wait("Allow")
    chat.send("y", until="Done.")
    assert (shop.refunds, approvals.waiting()) == ([5000, 100], [])
