import base64
import json
import os
import select
import subprocess

import pytest

from tests.support.command import wait_until
from tests.support.replies import Raw, calls, delta, failure, text

PNG = b"\x89PNG\r\n\x1a\n rest"


def test_stdout_is_the_answer_alone(agent, endpoint):
    answer = "  [/b] **x** \x1b[1m\ttab"
    endpoint.play(calls(("echo", {"text": "hi"}), content="Let me see."), text(answer + "\n\n"))
    outcome = agent("ask", "two", "words")
    assert (outcome.code, outcome.out) == (0, answer + "\n")
    assert all(
        line in outcome.err for line in ('call echo(text="hi")', "printed hi", "from a child")
    )
    assert endpoint.contents("user") == ["two words"]


def test_quiet_leaves_only_errors(agent, endpoint):
    endpoint.play(calls(("echo", {"text": "hi"})), failure(400, "Refused."))
    assert agent("ask", "-q", "go").err.count("\n") == 1


@pytest.mark.parametrize(
    ("reply", "code", "status"),
    [
        (failure(400, "No."), 1, "error"),
        (calls(("double", {"number": 1})), 3, "step_limit"),
        (text("Half", "length"), 4, "truncated"),
    ],
)
def test_a_failure_has_its_code_and_no_answer(agent, endpoint, reply, code, status):
    endpoint.play(reply)
    plain, as_json = (agent("ask", "--max-steps", "2", *flag, "go") for flag in ([], ["--json"]))
    assert (plain.code, plain.out, as_json.code, as_json.json["status"]) == (code, "", code, status)
    assert as_json.json["error"]["message"] in plain.err


def test_a_narrow_encoding(agent, endpoint):
    agent.env["PYTHONIOENCODING"] = "gbk"
    endpoint.play(text("Hi 😀"))
    assert agent("ask", "go").out == "Hi ?\n"
    assert agent("ask", "--json", "go").json["answer"] == "Hi 😀"


def test_stdin_joins_the_prompt(agent, endpoint):
    endpoint.play(text("Hi."))
    agent("ask", "explain", stdin=b"\xef\xbb\xbf  one\r\ncaf\xc3\xa9\r\n")
    assert endpoint.contents("user") == ["explain\n\n  one\ncafé"]


def test_the_model_is_told_of_bytes_that_were_lost(agent, endpoint):
    endpoint.play(text("Hi."))
    agent("ask", "explain", stdin=b"\xef\xbb\xbfcaf\xe9\n")
    (prompt,) = endpoint.contents("user")
    assert prompt.startswith("explain\n\ncaf\ufffd\n") and "do not fit" in prompt


def test_each_takes_utf16(agent, endpoint):
    endpoint.play(text("Hi."))
    outcome = agent("ask", "--each", "go", stdin="café\r\n".encode("utf-16"))
    assert (outcome.code, endpoint.contents("user")) == (0, ["go\n\ncafé"])
    assert "read as UTF-16" in outcome.err


def test_an_idle_stdin_names_the_flag(agent, endpoint):
    endpoint.play(text("Hi."))
    assert b"--no-stdin" in agent.start("ask", "go", stdin=subprocess.PIPE).stderr.readline()
    assert agent.start("ask", "--no-stdin", "go", stdin=subprocess.PIPE).wait(20) == 0


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected"),
    [
        ([" "], b"\n", "empty"),
        (["go"], b"\x7fELF\0", "binary"),
        (["--no-tools", "go"], b"x" * 10_000_001, "10 MB"),
        (["--each", "go"], b"x" * 1_100_000, "1 MB"),
        (["--json", "--live", "go"], b"", "--json and --live"),
        (["--each", "--continue", "go"], b"a", "--each and --continue"),
        (["--no-tools", "--toolbox", "run_shell", "go"], b"", "--no-tools and --toolbox"),
        (["--schema", "name", "go"], b"", "write 'name: string'"),
        (["--jobs", "2", "go"], b"", "--jobs goes with --each"),
        (["--continue", "go"], b"", "no saved conversation"),
        (["--attach", "missing.png", "go"], b"", "missing.png"),
        (["--schema", "missing.json", "go"], b"", "missing.json"),
        (["--schema", '{"type": "colour"}', "go"], b"", "not a valid JSON Schema"),
        (["--schema", "age: intger", "go"], b"", "Did you mean integer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_before_any_request(agent, endpoint, arguments, stdin, expected):
    outcome = agent("ask", *arguments, stdin=stdin)
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert expected in outcome.err


@pytest.mark.parametrize("flag", ["--json", "--jsonl"])
def test_bad_input_is_json_too(agent, flag):
    outcome = agent("ask", flag, "")
    assert (outcome.code, outcome.json["status"]) == (2, "error")


def test_events_come_as_they_happen(agent, endpoint):
    endpoint.play(calls(("wait_for", {"file": "go"})), text("a\u2028b"))
    process = agent.start("ask", "--jsonl", "go")
    early = [json.loads(process.stdout.readline())["type"] for _ in range(3)]
    (agent.cwd / "go").touch()
    late = [json.loads(line) for line in process.stdout.read().decode().splitlines()]
    assert early == ["step", "reply_end", "tool_call"]
    assert [event["type"] for event in late] == [
        "tool_result",
        "step",
        "text",
        "reply_end",
        "result",
    ]


@pytest.mark.parametrize("flags", [[], ["--live"], ["--jsonl"]])
def test_a_reader_that_leaves_ends_the_request(agent, endpoint, flags):
    endpoint.play(Raw([delta(content="line\n"), endpoint.hold]))
    process = agent.start("ask", *flags, "go")
    wait_until(lambda: endpoint.bodies)
    process.stdout.close()
    assert (process.wait(20), process.stderr.read()) == (141, b"")


def test_live_text_is_never_repeated(agent, endpoint):
    endpoint.play(Raw([delta(content="Half")]), text("Half and whole."))
    outcome = agent("ask", "--live", "go")
    assert (outcome.code, outcome.out) == (1, "Half\n")


@pytest.mark.parametrize(
    ("flags", "runs"), [([], False), (["--allow", "touch"], True), (["-y"], True)]
)
def test_consent_with_no_terminal(agent, endpoint, flags, runs):
    endpoint.play(calls(("touch", {"file": "made"})), text("Done."))
    outcome = agent("ask", *flags, "go")
    assert ((agent.cwd / "made").exists(), "--allow touch" in outcome.err) == (runs, not runs)


def test_a_signal_ends_a_shell_commands_children(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "mkfifo f; sleep 60 > f"})))
    process = agent.start("ask", "--toolbox", "run_shell", "--yes", "go")
    wait_until((agent.cwd / "f").exists)
    with (agent.cwd / "f").open() as held_by_the_child:
        process.terminate()
        assert (process.wait(20), held_by_the_child.read()) == (143, "")


def test_attachments_and_a_system_file(agent, endpoint):
    (agent.cwd / "Photo.JPG").write_bytes(PNG)
    (agent.cwd / "a.txt").write_bytes(b"\xef\xbb\xbfwords\r\n")
    endpoint.play(text("Hi."))
    agent("ask", "-a", "Photo.JPG", "-a", "a.txt", "--system-file", "a.txt", "go")
    words, image = endpoint.contents("user")[0]
    assert words["text"] == 'go\n\n<file name="a.txt">\nwords\n</file>'
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert endpoint.contents("system") == ["words"]


def test_an_image_needs_vision_and_a_sane_size(agent, endpoint):
    (agent.cwd / "small.png").write_bytes(PNG)
    (agent.cwd / "big.png").write_bytes(PNG + bytes(50_000_000))
    assert "big.png is too large a picture" in agent("ask", "-a", "big.png", "go").err
    endpoint.models = [{"id": "m", "input_modalities": ["text"]}]
    agent("models")
    assert "cannot see images" in agent("ask", "-a", "small.png", "go").err
    assert endpoint.bodies == []


def test_closed_descriptors(agent, endpoint):
    endpoint.play(text("Hi."))
    script = (
        f"echo kept > in; {agent.program} ask go <> in >&-; {agent.program} ask go <&- 2>&-; cat in"
    )
    assert (
        subprocess.check_output(["sh", "-c", script], env=agent.env, cwd=agent.cwd)
        == b"Hi.\nkept\n"
    )


def test_a_non_blocking_stdout_gets_all_of_a_long_answer(agent, endpoint):
    endpoint.play(text("x" * 1_000_000))
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    command = [agent.program, "ask", "--no-stdin", "go"]
    with subprocess.Popen(command, stdout=sink, env=agent.env), os.fdopen(source) as pipe:
        wait_until(lambda: not select.select([], [sink], [], 0)[1])
        os.close(sink)
        assert len(pipe.read()) == 1_000_001


@pytest.mark.parametrize("flags", [[], ["--attach", "w.txt"], ["--system-file", "w.txt"]])
def test_input_that_is_not_utf8_gets_a_warning(agent, endpoint, flags):
    (agent.cwd / "w.txt").write_bytes(data := "Müller".encode("cp1252"))
    endpoint.play(text("Hi."))
    assert "read as Windows-1252" in agent("ask", *flags, "go", stdin=b"" if flags else data).err
    assert agent("ask", "go", stdin="A real \ufffd".encode()).err == ""
