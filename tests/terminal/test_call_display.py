"""Calls, their output and their results, as the transcript shows them."""

import io

import pytest

from agent_cli import events
from agent_cli.core.call_events import result_event
from agent_cli.messages import Call, ToolMessage, UserMessage
from agent_cli.permissions.approval import ApprovalRequest
from agent_cli.terminal import formatting
from agent_cli.terminal.render.transcript import Transcript
from agent_cli.tooling.saved_results import cut_to_fit

CALL = events.ToolCall(id="a", name="run", arguments={})
TEN = "".join(f"\x1b[31mline {number}\x1b[0m\x1b[K\r\n" for number in range(10))


@pytest.fixture
def transcript():
    transcript = Transcript(io.StringIO())
    transcript.calls = []
    transcript.show(CALL)
    return transcript


def result(value, status="ok", call="a", **parts):
    return result_event(
        Call(call, "run", ""), ToolMessage(call, value=value, status=status, **parts)
    )


def displayed(name="run", arguments=None, **display):
    return events.ToolCall(
        id="a", name=name, arguments=arguments or {}, display=events.Display(**display)
    )


def shown(transcript):
    return [row.strip() for row in transcript.take().splitlines()]


def command(exit_code, stdout="", stderr=""):
    return {"exit_code": exit_code, "stdout": stdout, "stderr": stderr}


@pytest.mark.parametrize("nested", [False, True])
def test_the_last_lines_of_output_are_live(transcript, nested):
    def show(event):
        transcript.show(events.Subagent(id="a", event=event) if nested else event)

    show(CALL)
    show(events.ToolOutput(id="a", text="x" * 1_000_000 + "\n"))
    for character in TEN + "10%\r90%\x1b[3":
        show(events.ToolOutput(id="a", text=character))
    rows = [row.strip() for row in transcript.unfinished(20)][2 + nested :]
    assert rows == ["│ line 6", "│ line 7", "│ line 8", "│ line 9", "│ 90%"]
    transcript.settle()
    assert "line 9" in transcript.take()
    assert all(len(view.output) < 10_000 for view in transcript.calls)


@pytest.mark.parametrize(
    ("value", "lines"),
    [
        (command(0), ["✓ run()  0 ms", "└ no output"]),
        (command(0, "\x1b]0;title\x07ding\x07"), ["✓ run()  0 ms", "└ ding\\x07"]),
        (
            command(2, TEN, "broken\n"),
            [
                *("✗ run()  failed (exit 2) 0 ms", "└ … 6 earlier lines /result 1"),
                *("line 6", "line 7", "line 8", "line 9", "broken"),
            ],
        ),
        ("a\r\n" * 7, ["✓ run()  0 ms", "└ a", *"aaaa", "… 2 more lines /result 1"]),
        ("a\n" * 6, ["✓ run()  0 ms", "└ a", *"aaaaa"]),
        ({"error": "No such order."}, ["✗ run()  failed 0 ms", '└ {"error": "No such order."}']),
        ({"files": [{"id": 1}]}, ["✓ run()  0 ms", '└ {"files": [{"id": 1}]}']),
    ],
)
def test_results_are_shown_as_lines(transcript, value, lines):
    transcript.show(result(value))
    transcript.show(events.ToolOutput(id="a", text="late"))
    assert shown(transcript) == lines


def test_a_whole_result_has_every_line(transcript):
    transcript.show(result(command(1, TEN)))
    transcript.take()
    transcript.add(transcript.calls[0].in_full(80))
    assert shown(transcript)[3:] == [*(f"line {n}" for n in range(10)), "failed (exit 1)"]


@pytest.mark.parametrize(("code", "mark"), [(0, "✓"), (3, "✗")])
def test_a_cut_command_shows_its_outcome_and_last_lines(transcript, code, mark):
    text = f"{TEN * 100}[exit_code: {code}]"
    whole = ToolMessage("a", value=command(code, TEN * 100), rendered=text)
    transcript.show(result_event(Call("a", "run", ""), cut_to_fit(whole, 1000, None)))
    lines = shown(transcript)
    assert (lines[0][0], lines[1], lines[-1]) == (mark, "└ … more lines /result 1", "line 9")


def test_a_tools_own_text_notes_and_files_are_shown(transcript):
    parts = {"rendered": "Two rows.", "notes": {"note": "One is a total."}, "files": ("/a b.csv",)}
    transcript.show(result([1, 2], **parts))
    assert shown(transcript)[1:] == ["└ Two rows.", "One is a total.", "Saved /a b.csv"]


def test_a_brief_result_takes_one_line_unless_it_failed(transcript):
    transcript.show(displayed(brief=True))
    transcript.show(result("a\n" * 9, summary="9 lines"))
    transcript.show(displayed(brief=True))
    transcript.show(result({"error": "KeyError: 'usd'"}, "error", location="/rates.py:12"))
    assert shown(transcript) == [
        "✓ run()  9 lines",
        *("✗ run()  error 0 ms", "└ KeyError: 'usd'", "at /rates.py:12"),
    ]


def test_a_query_shows_as_code(transcript):
    transcript.show(displayed(arguments={"sql": "SELECT 1\nFROM t"}, code="sql", language="sql"))
    transcript.show(result(1))
    assert shown(transcript) == ["✓ run()  0 ms", "SELECT 1", "FROM t", "└ 1"]


def test_long_work_shows_a_bar_until_it_ends(transcript):
    transcript.show(events.Progress(id="a", label="Indexing", done=500, total=2000, unit="files"))
    assert transcript.unfinished(20)[-1] == f"  Indexing {'█' * 5}{'░' * 15} 500 of 2,000 files"
    transcript.show(result("Found."))
    assert "Indexing" not in transcript.take()


def test_cited_sources_stand_under_the_answer_as_text(transcript):
    transcript.show(events.Text(text="They wade."))
    cited = [
        events.Citation("https://a.test", "Herons\n\x1b[2J"),
        events.Citation("https://b.test"),
    ]
    transcript.show(events.Citations(citations=cited))
    assert shown(transcript) == [
        *("They wade.", "", "Sources"),
        *("1. Herons \\x1b[2J https://a.test", "2. https://b.test"),
    ]


def test_a_script_is_shown_once_before_the_first_question_about_its_calls(transcript):
    transcript.show(displayed("run_code", {"code": "my_script"}, code="code", is_script=True))

    def ask(call_id):
        transcript.approval(ApprovalRequest(call_id=call_id, tool="erase", arguments={}))
        return transcript.take()

    assert "my_script" not in ask("b")
    first = ask("a.1")
    assert first.index("my_script") < first.index("needs your approval")
    assert "my_script" not in ask("a.2")


def test_in_a_replay_a_checks_feedback_is_not_the_users_message(transcript):
    transcript.replay([UserMessage.from_text("go"), UserMessage.from_text("It fails.", "loop")])
    assert shown(transcript)[:3] == ["> go", "", "The model was told: It fails."]


def test_a_long_diff_is_shortened_and_that_of_a_failed_edit_is_not_shown(transcript):
    diff = "@@ -0,0 +1,100 @@\n" + "+new\n" * 100
    transcript.show(events.ToolPreview(id="a", text=diff))
    transcript.show(result("Done."))
    assert shown(transcript)[-3:] == ["40 +new", "… 60 more lines /result 1", "└ Done."]
    transcript.show(CALL)
    transcript.show(events.ToolPreview(id="a", text=diff))
    transcript.show(result({"error": "The disk is full."}, "error"))
    assert "+new" not in transcript.take()


def run_inner_call(transcript, name, status="ok", value="fine", preview=""):
    inner = [events.ToolCall(id="inner", name=name, arguments={})]
    if preview:
        inner.append(events.ToolPreview(id="inner", text=preview))
    if status:
        inner.append(result(value, status, "inner"))
    for event in inner:
        transcript.show(events.Subagent(id="a", event=event))


def test_a_script_shows_as_code_with_its_calls_counted_and_its_edits(transcript):
    code = "for n in range(3000):\n\tawait get_page(n=n)"
    transcript.show(displayed("run_code", {"code": code}, code="code", is_script=True))
    for status in ["ok"] * 2997 + ["error", "error", "denied"]:
        run_inner_call(transcript, "get_page", status)
    run_inner_call(transcript, "run_shell", value=command(1))
    run_inner_call(transcript, "edit_file", preview="@@ -1 +1 @@\n-old\n+new\n")
    run_inner_call(transcript, "slow", status=None)
    assert transcript.unfinished(20)[-1] == "  ↳ slow ×1, 1 running"
    transcript.settle()
    assert transcript.take().splitlines() == [
        "⊘ run_code()  interrupted",
        "  for n in range(3000):",
        "      await get_page(n=n)",
        "  ↳ get_page ×3,000, 2 failed, 1 denied",
        "  ↳ run_shell ×1, 1 failed",
        "  ↳ edit_file ×1",
        "  ↳ slow ×1, 1 interrupted",
        "  ✓ edit_file()  0 ms",
        "    1 -old",
        "    1 +new",
        "    └ fine",
    ]


def test_a_subagents_edit_shows_its_diff(transcript):
    run_inner_call(transcript, "edit_file", preview="@@ -1 +1 @@\n-old\n+new\n")
    transcript.show(result("Done."))
    assert shown(transcript)[1:4] == ["✓ edit_file()  0 ms", "1 -old", "1 +new"]


def test_usage_gives_the_share_that_was_cached():
    usage = events.Usage(input_tokens=1200, cached_tokens=900)
    assert formatting.usage_text(usage) == "1,200 in (900 cached, 75%)"


def test_a_table_wraps_within_its_last_column():
    table = formatting.columns(
        [["/new", "Start another one, and keep this one"], ["/exit", "Leave"]]
    )
    assert formatting.fit_columns(table, 32).splitlines() == [
        "/new   Start another one, and",
        "       keep this one",
        "/exit  Leave",
    ]
    assert formatting.fit_columns(table, 26).splitlines()[-2:] == ["/exit", "    Leave"]
    prose = "It is long.  Very long indeed.\nSo is this line here."
    assert formatting.fit_columns(prose, 10) == prose
