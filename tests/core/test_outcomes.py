"""What a turn reports when a call was refused, a reply broke off or a key was masked."""

import pytest

from agent_cli import tool
from agent_cli.core.conversation import Conversation, Redo, Reopened, Summary, Undo
from agent_cli.events import Usage
from agent_cli.messages import AssistantMessage, Call, TextPart, ToolMessage, UserMessage
from agent_cli.util.secrets import MASK
from tests.support.replies import Raw, calls, delta, text

KEY = "sk-0123456789abcdefghij"
REWRITE = "await write_file(path='a.py', content=(await read_file(path='a.py'))['text'])"


@tool(mutates=True)
def erase() -> str:
    return "erased"


@pytest.mark.parametrize(
    "steps",
    [
        [calls(("erase", {}))],
        [calls(("run_code", {"code": "try:\n    await erase()\nexcept Exception:\n    pass"}))],
        [calls(("spawn_subagent", {"task": "Erase."})), calls(("erase", {})), text("I may not.")],
    ],
    ids=["direct", "caught in a script", "in a subagent"],
)
@pytest.mark.parametrize(("deny", "status"), [([], "unapproved"), (["erase"], "done")])
def test_a_change_that_nobody_could_approve_counts_at_any_depth(run, endpoint, steps, deny, status):
    pytest.importorskip("pydantic_monty")
    endpoint.play(*steps, text("Done."))
    result = run(tools=[erase], toolbox=["run_code"], subagents=True, deny=deny)[-1]
    assert (result.status, result.answer) == (status, "Done.")
    assert result.unapproved == ([] if deny else ["erase"])


def test_replies_that_break_off_use_up_the_budget(run, endpoint):
    endpoint.play(Raw([delta(content="word " * 4000)]), text("Done."))
    assert (run(max_total_tokens=1000)[-1].status, len(endpoint.bodies)) == ("budget_limit", 1)


def test_the_cost_of_a_part_is_not_the_cost():
    priced, unpriced = Usage(input_tokens=1, cost=1.0), Usage(input_tokens=1)
    assert (Usage() + priced + priced).cost == 2
    assert (priced + unpriced + priced).cost is (unpriced + priced).cost is None


@pytest.mark.parametrize(
    "call",
    [
        ("write_file", {"path": "a.py", "content": f"KEY = '{MASK}'"}),
        ("run_shell", {"command": f"echo '{MASK}' > a.py"}),
        ("run_code", {"code": REWRITE}),
    ],
)
def test_a_mask_is_never_written_over_its_key(run, endpoint, tmp_path, call):
    (tmp_path / "a.py").write_text(f"KEY = '{KEY}'")
    endpoint.play(calls(call), text("Done."))
    allow = ["write_file", "run_shell"]
    run(toolbox=["work", "run_code"], allow=allow, api_key=KEY, cwd=tmp_path)
    assert "would destroy that key" in endpoint.results[0]["error"]
    assert (tmp_path / "a.py").read_text() == f"KEY = '{KEY}'"


def test_a_file_that_really_has_those_words_can_be_edited(run, endpoint, tmp_path):
    (tmp_path / "a.md").write_text(f"It reads {MASK}.")
    edit = {"path": "a.md", "old_text": f"reads {MASK}", "new_text": f"says {MASK}"}
    endpoint.play(calls(("edit_file", edit)), text("Done."))
    run(toolbox=["edit_file"], allow=["edit_file"], cwd=tmp_path)
    assert (tmp_path / "a.md").read_text() == f"It says {MASK}."


def test_a_plugin_writes_the_path_that_was_checked(run, endpoint, tmp_path):
    @tool(writes="target")
    def save(target: str) -> str:
        return target

    (tmp_path / "link").symlink_to("real")
    endpoint.play(calls(("save", {"target": "link"})), text("Done."))
    run(tools=[save], allow=["save"], cwd=tmp_path)
    assert endpoint.results == [str(tmp_path / "real")]


def test_a_link_that_changes_after_the_check_stops_the_call(run, endpoint, tmp_path):
    def approve(name, arguments):
        (tmp_path / "out").symlink_to(".git")
        return True

    ran = []
    save = tool(name="save", writes="path")(lambda path: ran.append(path))
    endpoint.play(calls(("save", {"path": "out/hook"})), text("Done."))
    run(tools=[save], approve=approve, cwd=tmp_path)
    assert (ran, "leads elsewhere" in endpoint.results[0]["error"]) == ([], True)


def waiting_conversation():
    conversation = Conversation()
    conversation.add(UserMessage.from_text("go"))
    conversation.add(AssistantMessage(tuple(Call(id, "erase", "{}") for id in "abc")))
    for id, status in zip("abc", ["waiting", "ok", "waiting"], strict=True):
        conversation.add(ToolMessage(id, value=id, status=status))
    conversation.context()
    return conversation


def test_a_reopened_call_gets_its_place_back_or_counts_as_interrupted():
    conversation = waiting_conversation()
    conversation.add(Reopened(("a", "c")))
    conversation.add(ToolMessage("a", value="ran"))
    results = conversation.context()[2:]
    assert [(each.call_id, each.status) for each in results] == [
        ("a", "ok"),
        ("b", "ok"),
        ("c", "interrupted"),
    ]


@pytest.mark.parametrize(
    "between", [Reopened(("a",)), UserMessage.from_text("Never mind."), Undo()]
)
def test_only_a_call_that_still_waits_can_be_reopened(between):
    conversation = waiting_conversation()
    conversation.add(between)
    for call_id in "ab":
        with pytest.raises(ValueError, match="do not wait"):
            conversation.add(Reopened((call_id,)))


def test_redo_brings_back_turns_in_order_until_the_conversation_goes_on():
    conversation = Conversation()
    for word in ("one", "two"):
        conversation.add(UserMessage.from_text(word))
        conversation.add(AssistantMessage((TextPart(word),), usage=Usage(input_tokens=1)))
    conversation.add(Summary("GIST", 2))
    before = conversation.context()
    for entry in (Undo(), Undo(), Redo(), Redo()):
        conversation.add(entry)
    assert (conversation.context(), conversation.spent.input_tokens) == (before, 2)
    conversation.add(Undo())
    conversation.add(UserMessage.from_text("three"))
    assert not conversation.can_redo


def test_a_paused_reply_is_sent_back_last_and_then_joined_with_the_rest():
    conversation = Conversation()
    conversation.add(UserMessage.from_text("go"))
    conversation.add(AssistantMessage((TextPart("One, "),), paused=True))
    assert conversation.context()[-1].text == "One, "
    conversation.add(AssistantMessage.from_text("two."))
    assert [message.text for message in conversation.context()] == ["go", "One, two."]
