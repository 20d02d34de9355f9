"""`--each --output`: a batch that can be killed, and pays for no answer twice."""

import csv
import json
import os
import random
import subprocess
import time

import pytest

from tests.support.command import wait_until
from tests.support.replies import Raw, calls, failure, text

BOTH_FORMATS = pytest.mark.parametrize("name", ["out.jsonl", "out.CSV"])


def line_of(body):
    return body["messages"][-1]["content"].split("\n")[-1]


def shout(body):
    return text(f'{line_of(body).upper()}, "é"\nend')


def asked(endpoint):
    """The lines that were sent since the last call, sorted and joined."""
    lines = sorted(map(line_of, endpoint.bodies))
    endpoint.play(shout)
    return "".join(lines)


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file))


def answered(path):
    rows = read(path)
    assert all(row["answer"] == f'{row["input"].upper()}, "é"\nend' for row in rows)
    return "".join(row["input"] for row in rows)


@pytest.fixture
def batch(agent, endpoint):
    endpoint.play(shout)

    def run(name, letters, *more):
        lines = "\n".join(letters).encode()
        return agent("ask", "--each", "--output", name, *(more or ["shout"]), stdin=lines)

    return run


@BOTH_FORMATS
def test_only_what_is_not_done_is_asked_again(agent, endpoint, batch, name):
    endpoint.play(lambda body: failure(400, "No.") if line_of(body) == "b" else shout(body))
    assert (batch(name, "abac").code, asked(endpoint)) == (1, "aabc")
    assert [bool(row["error"]) for row in read(agent.cwd / name)] == [False, True, False, False]
    outcome = batch(name, "dcabaa")
    assert (outcome.code, outcome.out, outcome.err, asked(endpoint)) == (0, "", "", "abd")
    assert answered(agent.cwd / name) == "dcabaa"
    assert [path.name for path in agent.cwd.iterdir()] == [name]


@BOTH_FORMATS
def test_answers_whose_input_is_gone_are_set_aside_and_come_back(agent, endpoint, batch, name):
    unused = agent.cwd / name.replace(".", ".unused.")
    batch(name, "abca")
    assert unused.name in batch(name, "ca", "-q", "shout").err
    assert (answered(agent.cwd / name), sorted(answered(unused))) == ("ca", ["a", "b"])
    batch(name, "")
    batch(name, "abca")
    assert (answered(agent.cwd / name), asked(endpoint), unused.exists()) == ("abca", "aabc", False)


@BOTH_FORMATS
def test_an_unfinished_last_row_is_asked_again(agent, endpoint, batch, name):
    batch(name, "ab")
    path = agent.cwd / name
    whole = path.read_bytes()
    accent = whole.rindex("é".encode())
    for end, again in ((accent + 1, "b"), (accent + 5, "b"), (-8, "b"), (-1, "")):
        asked(endpoint)
        path.write_bytes(whole[:end])
        assert (batch(name, "ab").code, asked(endpoint), path.read_bytes()) == (0, again, whole)


@pytest.mark.parametrize(
    "other",
    [
        ["whisper"],
        ["shout", "--system", "Be brief."],
        ["shout", "--model", "other"],
        ["shout", "--schema", "a, b"],
        ["shout", "--attach", "notes.txt"],
    ],
)
def test_the_file_of_another_job_is_left_alone(agent, endpoint, batch, other):
    (agent.cwd / "notes.txt").write_text("Notes.")
    batch("out.jsonl", "a")
    before = (agent.cwd / "out.jsonl").read_bytes()
    outcome = batch("out.jsonl", "ab", *other)
    assert (outcome.code, asked(endpoint)) == (2, "a") and "another prompt" in outcome.err
    assert (agent.cwd / "out.jsonl").read_bytes() == before


def test_another_directory_is_the_same_job(agent, endpoint, batch):
    path = str(agent.cwd / "out.jsonl")
    batch(path, "a")
    project = agent.cwd / "project"
    project.mkdir()
    (project / "AGENTS.md").write_text("Be kind.")
    agent.cwd = project
    assert (batch(path, "ab").code, asked(endpoint)) == (0, "ab")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.jsonl", b"my notes"),
        ("out.jsonl", b'{"input": "a", "status": "done"}'),
        ("out.jsonl", b"\xff\x00\n"),
        ("out.csv", b"input,answer\n"),
        ("out.csv", b"input,answer,error,batch\na,b,,7\n"),
        ("out.csv", b'input,answer,error,batch\n"a,b,,01234567-0123456789abcdef\n'),
    ],
)
def test_a_file_that_is_not_an_output_is_left_alone(agent, endpoint, batch, name, content):
    (agent.cwd / name).write_bytes(content)
    assert (batch(name, "a").code, asked(endpoint)) == (2, "")
    assert (agent.cwd / name).read_bytes() == content


@pytest.mark.parametrize("name", [".", "-", "missing/out.jsonl", "/dev/stdout"])
def test_a_path_that_cannot_hold_rows(endpoint, batch, name):
    outcome = batch(name, "a")
    assert (outcome.code, asked(endpoint)) == (2, "") and name in outcome.err


def test_a_link_and_the_mode_stay(agent, batch):
    real = agent.cwd / "real.jsonl"
    real.touch(0o600)
    (agent.cwd / "out.jsonl").symlink_to(real)
    batch("out.jsonl", "a")
    assert (answered(real), real.stat().st_mode & 0o777) == ("a", 0o600)


def test_a_slow_row_delays_no_other_and_a_second_batch_is_refused(agent, endpoint, batch):
    endpoint.play(lambda body: Raw([endpoint.hold]) if line_of(body) == "s" else shout(body))
    command = ("ask", "--each", "-j", "2", "--output", "out.jsonl", "shout")
    process = agent.start(*command, stdin=subprocess.PIPE)
    path = agent.cwd / "out.jsonl"
    process.stdin.write(b"s\n" + b"q\n" * 50)
    process.stdin.flush()
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") == 50)
    second = batch("out.jsonl", "s")
    assert second.code == 2 and "Another batch" in second.err
    process.kill()
    process.wait()
    asked(endpoint)
    assert (batch("out.jsonl", "s" + "q" * 50).code, asked(endpoint)) == (0, "s")


@BOTH_FORMATS
def test_a_batch_that_is_killed_at_random_ends_with_every_row_once(agent, endpoint, name):
    chance = random.Random(14)
    path = agent.cwd / name
    kills = 0
    lines = [f"{chance.randrange(80)};" for _ in range(100)]
    source = agent.cwd / "lines"
    source.write_text("\n".join(lines))
    endpoint.play(shout)
    while True:
        enough = len(endpoint.bodies) + chance.randrange(1, 35)
        with source.open() as stdin:
            process = agent.start("ask", "--each", "--output", name, "shout", stdin=stdin)
        wait_until(lambda: len(endpoint.bodies) >= enough or process.poll() is not None)  # noqa: B023
        time.sleep(chance.random() / 100)
        process.kill()
        if process.wait() == 0:
            break
        assert process.returncode == -9
        kills += 1
    assert kills and answered(path) == "".join(lines)
    assert len(endpoint.bodies) <= len(lines) + 4 * kills  # A kill costs the four under way.


def test_a_full_disk_stops_the_batch_and_loses_no_answer(agent, endpoint, batch):
    flags = "--each -j 1 --output out.jsonl shout"
    command = ["sh", "-c", f"ulimit -f 16; seq 100 | {agent.program} ask {flags}"]
    full = subprocess.run(command, env=agent.env, cwd=agent.cwd, capture_output=True, text=True)
    last = len(endpoint.bodies)
    assert (full.returncode, json.loads(full.stdout)["input"]) == (1, str(last))
    assert "Cannot write out.jsonl" in full.stderr and last < 100
    assert batch("out.jsonl", map(str, range(1, 101))).code == 0
    assert len(endpoint.bodies) == 101


def test_a_spent_budget_stops_the_batch_and_the_next_run_resumes(agent, endpoint, batch):
    outcome = batch("out.jsonl", "abcde", "-j", "1", "--max-total-tokens", "100", "shout")
    assert (outcome.code, outcome.err.count("--max-total-tokens"), asked(endpoint)) == (1, 1, "ab")
    assert (batch("out.jsonl", "abcde").code, asked(endpoint)) == (0, "cde")


def test_a_mistyped_model_leaves_a_file_that_the_right_one_can_use(agent, endpoint, batch):
    endpoint.play(failure(404, "The model `n` does not exist.", "model_not_found"))
    assert batch("out.csv", "abcdef", "--model", "n", "shout").code == 1
    asked(endpoint)
    assert (batch("out.csv", "abcdef").code, answered(agent.cwd / "out.csv")) == (0, "abcdef")


def test_a_terminal_shows_the_time_left_and_the_cost(agent, endpoint, batch):
    agent.configure("price_input = 1000\nprice_output = 1000")
    batch("out.jsonl", "a")
    endpoint.play(text("Hi."), Raw([endpoint.hold]))
    (agent.cwd / "lines").write_text("a\n\nb\nc\n")
    command = f"exec {agent.program} ask --each -j 1 --output out.jsonl shout < lines"
    terminal = agent.on_terminal("-c", command, program="sh")
    terminal.wait("left · 50 in · 5 out · $0.0550")
    assert terminal.text.startswith("2 of 3 rows · ")


def test_a_batch_outlives_its_terminal(agent, endpoint):
    endpoint.play(lambda body: Raw([endpoint.hold, *shout(body).parts]))
    source = agent.cwd / "lines"
    source.write_text("a\nb\n")
    screen, err = os.openpty()
    command = [agent.program, "ask", "--each", "--output", "out.jsonl", "shout"]
    with source.open() as stdin:
        process = subprocess.Popen(command, stdin=stdin, stderr=err, env=agent.env, cwd=agent.cwd)
    agent.callback(process.kill)
    wait_until(lambda: endpoint.bodies)
    os.close(screen)
    os.close(err)
    endpoint.released.set()
    assert (process.wait(60), answered(agent.cwd / "out.jsonl")) == (0, "ab")


def table(agent, data, *more):
    return agent("ask", "--each", "--input", "csv", "--output", "out.csv", *more, stdin=data)


def test_a_table_has_the_fields_of_the_schema_and_no_formula(agent, endpoint):
    endpoint.play(text(json.dumps({"id": -1.5, "note": " =1+1", "tags": ["a"]})))
    data = b"id,@x\n-2,-2+cmd|'x'!A1\n+3,\"\t1\"\n"
    assert table(agent, data, "--schema", "id: number, note, tags: string[], more?").code == 0
    with (agent.cwd / "out.csv").open(newline="") as file:
        assert [row[:-1] for row in csv.reader(file)] == [
            ["id", "'@x", "id_2", "note", "tags", "more", "error"],
            ["-2", "'-2+cmd|'x'!A1", "-1.5", "' =1+1", '["a"]', "", ""],
            ["+3", "'\t1", "-1.5", "' =1+1", '["a"]', "", ""],
        ]
    assert table(agent, data, "--schema", "id: number, note, tags: string[], more?").code == 0
    assert len(endpoint.bodies) == 2


def test_a_table_keeps_the_dialect_of_its_input_and_the_edits_of_its_user(agent, endpoint):
    endpoint.play(text("Hi."))
    table(agent, "\ufeffid;text\r\n1;a\r\n".encode())
    path = agent.cwd / "out.csv"
    header, row = path.read_text().splitlines()
    assert header == "\ufeffid;text;answer;error;batch"
    path.write_text(f"{header};note\n{row.replace('Hi.', 'Corrected.')};seen\n;;;;;\n")
    table(agent, b"id,text\n1,a\n2,b\n")
    found = [(row["answer"], row["note"]) for row in read(path)]
    assert (found, len(endpoint.bodies)) == ([("Corrected.", "seen"), ("Hi.", "")], 2)


def test_an_error_column_of_the_input_is_never_taken_for_ours(agent, endpoint):
    endpoint.play(text("Hi."))
    assert [table(agent, b"id,error\n1,Disk full\n").code for _ in range(2)] == [0, 0]
    assert (table(agent, b"id\n1\n").code, len(endpoint.bodies)) == (2, 1)
    assert read(agent.cwd / "out.csv")[0]["answer"] == "Hi."


def test_phone_numbers_and_negative_numbers_stay_as_they_are(agent, endpoint):
    numbers = ["+4712345678", "+1 (555) 010-4477", "+47 123 45 678 ext. 9", "-3.5"]
    endpoint.play(text("+4712345678"))
    data = "\n".join(["text", *numbers, "+1+cmd|' /c calc'!A0"]).encode()
    agent("ask", "--each", "--input", "csv", "--output", "out.csv", "{text}", stdin=data)
    *rows, formula = read(agent.cwd / "out.csv")
    assert [(row["text"], row["answer"]) for row in rows] == [(n, "+4712345678") for n in numbers]
    assert formula["text"].startswith("'+")


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_row_with_a_refused_change_is_asked_again(agent, endpoint, name):
    touch = calls(("touch", {"file": "made"}))
    command = ("ask", "--each", "--output", name, "Make it.")
    endpoint.play(touch, text("I tried."))
    refused = agent(*command, stdin=b"a\n")
    assert (refused.code, "Row 1 (a): A call needed approval" in refused.err) == (7, True)
    endpoint.play(touch, text("Done."))
    assert agent(*command, "--allow", "touch", stdin=b"a\n").code == 0
    (row,) = read(agent.cwd / name)
    assert row["answer"] == "Done." and "earlier_answer" not in row
    assert (agent.cwd / "made").exists()
