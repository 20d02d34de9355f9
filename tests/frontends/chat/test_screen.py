"""What the chat shows."""

import re
import time

import pytest

from tests.support.replies import Raw, calls, delta, ending, text

MARKDOWN = """\
# Title

Some **bold** words and Vec<String> in [/tmp/x].

1. one
2. two

| Town | Name |
|---|---|
| 東京 | Tokyo |

```python
def f():
    return "code"
```
"""

SLOW_TOOL = """\
import os
import time

from agent_cli import tool


@tool(mutates=False)
def slow() -> None:
    "Wait for a file."
    while not os.path.exists("finish"):
        time.sleep(0.01)
"""


def test_a_whole_turn(agent, endpoint):
    agent.env["HOME"] = str(agent.cwd)
    agent.configure("context_window = 10000\nprice_input = 1\nprice_output = 1")
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, "cached_tokens": 640}
    endpoint.play(
        calls(("double", {"number": 21}), reasoning_content="Pondering"),
        text(MARKDOWN, usage=usage),
    )
    chat = agent.chat()
    chat.send("Hello", until="tok/s")
    chat.wait("context 10%")
    shown = re.sub(r"\d+ ms|[\d,]+ tok/s", "N", chat.text).split("\n", 2)[2]
    assert (
        shown.replace("─", "-")
        == """\
> Hello

│ Pondering

✓ double(number=21)  N
  └ 42

Title

Some bold words and Vec<String> in [/tmp/x].

1. one
2. two

Town  Name
-----------
東京  Tokyo

-- python ------------------------------
def f():
    return "code"
----------------------------------------

1,050 in (640 cached, 60%) · 25 out · N · $0.0011

>
~ · sandbox off · ask mode
test · m · context 10%"""
    )
    assert chat.cell_at("bold").bold
    assert chat.cell_at("def f").fg != chat.cell_at('"code"').fg
    chat.type("\x04")
    assert chat.exit_code() == 0
    assert chat.text.endswith(f"--resume {agent.saved()[0].stem}")


def test_parallel_calls_spin_side_by_side(agent, endpoint):
    endpoint.play(calls(("wait_for", {"file": "a"}), ("wait_for", {"file": "b"})), text("Both."))
    chat = agent.chat()
    chat.send("go")
    chat.wait(lambda: len(re.findall("[⠀-⣿] wait_for", chat.text)) == 2)
    (agent.cwd / "b").touch()
    chat.wait('✓ wait_for(file="b")')
    assert re.search('[⠀-⣿] wait_for\\(file="a"', chat.text)


def test_subagents_are_nested_and_stop_together(agent, endpoint):
    spawn = calls(("spawn_subagent", {"task": "a"}), ("spawn_subagent", {"task": "b"}))
    endpoint.play(spawn, calls(("wait_for", {"file": "never"})))
    chat = agent.chat("--subagents")
    chat.send("go")
    chat.wait(lambda: len(re.findall("\n  [⠀-⣿] wait_for", chat.text)) == 2)
    chat.type("\x03")
    chat.wait("Stopped.")
    assert chat.text.count("interrupted") == 4


def test_a_long_answer_is_shown_once_even_across_a_resize(agent, endpoint):
    def part(numbers):
        return [delta(content=f"Paragraph {number} ends.\n\n") for number in numbers]

    endpoint.play(Raw([*part(range(60)), endpoint.hold, *part(range(60, 90)), ending()]))
    chat = agent.chat()
    chat.send("go", until="Paragraph 59")
    chat.resize(60)
    endpoint.released.set()
    chat.wait("tok/s")
    assert re.findall(r"Paragraph (\d+)", chat.text) == [str(number) for number in range(90)]


def test_escapes_from_anywhere_stay_text(agent, endpoint):
    evil = "\x1b]0;owned\x07\x9b2J[/red]"
    answer = f"{evil} <http://a.test/%1b]0;owned%07> &#27; \n```{evil}\n{evil}\n```\nEnd."
    endpoint.play(calls(("echo", {"text": evil}), (evil, {}), reasoning_content=evil), text(answer))
    chat = agent.chat()
    chat.send("go", until="tok/s")
    chat.send("/result 2", until="> /result")
    assert "\\x1b]0;owned\\x07\\x9b2J[/red]" in chat.text
    assert b"\x1b]0" not in chat.received
    assert "\x9b".encode() + b"2J" not in chat.received


def test_no_color(agent, endpoint):
    agent.env["NO_COLOR"] = "1"
    endpoint.play(calls(("double", {"number": 1})), text(MARKDOWN))
    chat = agent.chat()
    chat.send("go", until="tok/s")
    assert {(cell.fg, cell.bg) for row in chat.rows for cell in row} == {("default", "default")}


def test_a_narrow_terminal_loses_no_text(agent, endpoint):
    endpoint.play(
        text("日本語のとても長いテキストです" * 3 + "\n\n|a|b|\n|-|-|\n|unbreakableword|x|")
    )
    chat = agent.chat(columns=16, rows=8)
    chat.send("go", until="tok/s")
    assert "日本語のとても長いテキストです" * 3 in chat.text.replace("\n", "")
    assert "…" not in chat.text.partition("tok/s")[0]


def test_a_dumb_terminal_gets_no_escapes(agent, endpoint):
    agent.env["TERM"] = "dumb"
    endpoint.play(calls(("touch", {"file": "made"})), text(MARKDOWN))
    chat = agent.chat()
    chat.send("go", until="Allow?")
    chat.send("y", until="tok/s")
    chat.type("\x04")
    assert (chat.exit_code(), (agent.cwd / "made").exists()) == (0, True)
    assert b"\x1b" not in chat.received


@pytest.mark.parametrize("after", ["", " > answer"])
def test_ask_on_a_terminal(agent, endpoint, after):
    endpoint.play(
        calls(("touch", {"file": "made"}), reasoning_content="Hm."), text("It is **made**.")
    )
    terminal = agent.on_terminal("-c", f"echo go | {agent.program} ask{after}", program="sh")
    terminal.wait("Allow?")
    terminal.send("y")
    assert terminal.exit_code() == 0
    assert all(part in terminal.text for part in ("│ Hm.", '✓ touch(file="made")', "100 in"))
    assert terminal.text.count("It is made.") == (not after)
    assert not after or (agent.cwd / "answer").read_text() == "It is **made**.\n"


def test_a_piped_ask_imports_neither_rich_nor_prompt_toolkit(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "seq 50000; exit 3"})), text("Hi."))
    agent.env["PYTHONPROFILEIMPORTTIME"] = "1"
    report = agent("ask", "--toolbox", "work", "--yes", "go").err
    assert re.search(r"failed \(exit 3\) run_shell in .*: 50000\n", report)
    assert re.search(r"\| +agent_cli\.terminal\.streams\n", report)
    assert not re.search(r"\| +(rich|prompt_toolkit)\b", report)


def test_a_long_call_shows_progress_while_it_streams(agent, endpoint):
    def piece(arguments, **fields):
        function = {"arguments": arguments, **fields}
        return delta(tool_calls=[{"index": 0, "id": "a", "function": function}])

    start = [piece('{"text": "', name="echo"), *[piece("x" * 100)] * 200]
    endpoint.play(Raw([*start, endpoint.hold, piece('"}'), ending("tool_calls")]), text("Hi."))
    chat = agent.chat()
    chat.send("go")
    chat.wait(lambda: re.search(r"echo  writing, [\d,]+ characters", chat.text))
    endpoint.released.set()
    chat.wait("tok/s")
    assert "writing," not in chat.text


def test_a_progress_bar_redraws_its_line(agent, endpoint):
    bar = "printf '%s%%\\r' 10 $((6 * 7)); sleep 60"
    endpoint.play(calls(("run_shell", {"command": bar})))
    chat = agent.chat("--toolbox", "work", "--yes")
    chat.send("go", until="│ 42%\n")
    assert "10%" not in chat.text


def test_the_model_can_ask_a_question_with_choices(agent, endpoint):
    question = {"question": "Which bird?", "choices": ["Heron", "Egret"]}
    endpoint.play(calls(("ask_user", question)), text("Hi."))
    chat = agent.chat("--toolbox", "work")
    chat.send("go", until="  2. Egret")
    chat.wait("A number")
    chat.send("2", until="tok/s")
    assert endpoint.results == [{"answer": "Egret"}]


def test_a_call_that_ends_during_a_question_is_shown_after_the_answer(agent, endpoint):
    question = {"question": "Which bird?", "choices": ["Heron", "Egret"]}
    (agent.cwd / "slow.py").write_text(SLOW_TOOL)
    endpoint.play(calls(("slow", {}), ("ask_user", question)), text("Hi."))
    chat = agent.chat("--toolbox", "work", "--tools", "slow.py")
    chat.send("go", until="A number")
    (agent.cwd / "finish").touch()
    time.sleep(0.5)  # Several frames, in which the result could be drawn.
    chat.type("my own")
    chat.wait("answer: my own")
    assert "✓ slow" not in chat.text
    chat.send("", until="tok/s")
    assert "✓ slow" in chat.text


def test_the_bell(agent, endpoint):
    agent.configure("[chat]\nbell_after = 0.000001")
    endpoint.play(text("Hi."))
    chat = agent.chat()
    chat.send("go", until="tok/s")
    assert chat.received.count(b"\a") == 1
