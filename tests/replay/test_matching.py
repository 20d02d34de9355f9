"""What counts as a difference from a recording."""

import asyncio
from pathlib import Path

import pytest

from agent_cli.errors import AgentError
from agent_cli.llm.request import Request
from agent_cli.messages import TextPart, ToolMessage, UserMessage
from agent_cli.replay.matching import align
from agent_cli.replay.messages import RecordedRequest, RunContext
from agent_cli.replay.recording import Recorder, Replay
from agent_cli.util.json_values import LongDecimal
from tests.support.replies import text

OPENING = "You are a helpful assistant in a terminal."
JOB = "Background job 1 (make) exited with code 0."


def request_of(*messages, system="Hi.", default_prompt=False):
    return RecordedRequest(Request(system, messages), RunContext(Path("/"), default_prompt))


def matches(recorded, message):
    return align([recorded], request_of(message), start=1)[0] is recorded


def ours(value, **fields):
    return ToolMessage("1", value=value, own_words=True, **fields)


def users(value, **fields):
    return ToolMessage("1", value=value, **fields)


def failed(message, kind="failed", **fields):
    status = "denied" if kind == "denied" else "error"
    return ToolMessage("1", value={"error": message}, status=status, error_kind=kind, **fields)


def cut(start, end):
    return {"note": "Cut.", "start": start, "end": end}


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ({"text": "a"}, ours({"text": "a", "lines": 1})),
        ({"text": "a", "note": "More."}, ours({"text": "a"}, notes={"note": "Reworded."})),
        ({"matches": [], "skipped": "Secret: .env"}, ours({"matches": []})),
        ("Edited a.", ours("a has been edited.")),
        ({"error": "Old."}, failed("New.", own_words=True)),
        ({"error": "It needs consent."}, failed("It needs approval.", "denied")),
        ({"error": "No JSON."}, failed("Not JSON.", "invalid_call")),
        ({"text": "a", "jobs": JOB}, ours({"text": "a"})),
        ({"result": "a", "jobs": JOB}, users("a")),
        ({"result": 1, "jobs": JOB}, users({"result": 1})),
        ({"result": {"jobs": [1]}, "jobs": JOB}, users({"jobs": [1]})),
        ("a", users("a", notes={"jobs": JOB})),
        ({"result": "a", "hook": "Mind."}, users("a", notes={"hook": "Mind."})),
        ({"total": "1.50"}, users({"total": 1.5})),
        ({"rows": [["412"]]}, ours({"rows": [[412]], "types": ["numeric"]})),
        (1.1234567890123457, users(LongDecimal("1.123456789012345678"))),
        (cut("abc", "z"), users(cut("ab", "yz"))),
        (cut('{"stdout": "a\\nb', 'z"}'), ours(cut("a\nb", "z"))),
    ],
)
def test_our_own_words_and_shapes_are_no_difference(recorded, now):
    assert matches({"result": recorded}, now)


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ({"text": "a"}, ours({"text": "b"})),
        ({"text": "a"}, ours({"text": "a"}, notes={"instructions": "New."})),
        ({"text": "a", "instructions": "Old."}, ours({"text": "a"})),
        ({"text": "a"}, failed("Gone.", own_words=True)),
        ({"error": "Gone."}, ours({"text": "a"})),
        ({"error": "Not there."}, ours("Edited a.")),
        ({"text": "a"}, users({"text": "a", "lines": 1})),
        ({"error": "Old."}, failed("New.")),
        ({"result": "a", "jobs": JOB}, users("b")),
        ({"jobs": "three"}, users({"jobs": "four"})),
        ("4", users(4)),
        (1, users(True)),
        ([1], users([1], rendered="one")),
        (LongDecimal("1.123456789012345679"), users(LongDecimal("1.123456789012345678"))),
        (cut("abc", "z"), users(cut("ax", "z"))),
        (cut("abc", "z"), users(cut("abc", "y"))),
    ],
)
def test_what_is_the_users_is_a_difference(recorded, now):
    assert not matches({"result": recorded}, now)


def test_a_refusal_is_not_another_failure():
    assert not matches({"result": {"error": "No."}, "denied": True}, failed("No.", own_words=True))
    assert not matches(
        {"result": {"error": "No."}, "error_kind": "failed"}, failed("No.", "denied")
    )


def test_what_the_loop_and_its_notices_say_is_no_difference():
    notice = TextPart("(Plan mode, in new words.)", commentary=True, topic="plan", value="on")
    assert matches({"user": "Old words."}, UserMessage.from_text("New words.", "loop"))
    assert matches({"user": "(Plan mode.)\n\ngo"}, UserMessage((notice, TextPart("go"))))
    assert not matches({"user": "(Plan mode.)\n\ngo"}, UserMessage.from_text("go"))


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("Be kind.", True),
        ("About the tools of shop:\nAway.\n\nBe kind.", True),
        ("Be rude.", False),
    ],
)
def test_a_source_that_is_away_takes_its_instructions_along(rest, expected):
    recorded = {"system": f"{OPENING} Old.\n\nAbout the tools of shop:\nOne.\n\nTwo.\n\nBe kind."}
    request = request_of(system=f"{OPENING} New.\n\n{rest}", default_prompt=True)
    assert (align([recorded], request)[0] is recorded) == expected


def test_other_requests_are_recorded_beside_the_replies(run, endpoint, tmp_path):
    async def embed():
        return [0.5]

    endpoint.play(text("Hi."))
    run(record=tmp_path / "replies")
    recorder = Recorder(tmp_path / "replies")
    recorder.start_appending(resumed=True)
    assert asyncio.run(recorder.outcome("heron", embed)) == [0.5]
    replay = Replay(tmp_path / "replies")
    assert asyncio.run(replay.outcome("heron", pytest.fail)) == [0.5]
    with pytest.raises(AgentError, match="record it again"):
        asyncio.run(replay.outcome("egret", embed))
