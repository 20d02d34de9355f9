"""`--each --output`: what the user types into the file stays, and so do paid answers."""

import csv
import json
import tracemalloc

import pytest

from agent_cli.errors import UsageError
from agent_cli.frontends.batch.inputs import Inputs
from agent_cli.frontends.batch.output import OutputFile
from tests.support.replies import failure, text

BOTH_FORMATS = pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])


def last_line(body):
    return body["messages"][-1]["content"].split("\n")[-1]


def answer(body):
    return text(f"answer-{last_line(body)}")


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        if path.suffix != ".csv":
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
            return
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)


def edit(path, *changes):
    """Each of `changes` holds new cells for one row, from the first on."""
    rows = read_rows(path)
    for row, cells in zip(rows, changes, strict=False):
        row.update(cells)
    write_rows(path, rows)


def column(path, key):
    return [row.get(key) or "" for row in read_rows(path)]


@pytest.fixture
def batch(agent, endpoint):
    endpoint.play(answer)

    def run(name, letters, *flags):
        lines = "\n".join(letters).encode()
        return agent("ask", "--each", "-j", "1", "--output", name, *flags, "label", stdin=lines)

    return run


@pytest.fixture
def records(agent, endpoint):
    endpoint.play(answer)

    def run(name, data):
        flags = ("--each", "-j", "1", "--input", "csv", "--output", name)
        return agent("ask", *flags, "{text}", stdin=data.encode())

    return run


@BOTH_FORMATS
def test_a_failed_row_keeps_its_note_and_a_typed_answer(agent, endpoint, batch, name):
    path = agent.cwd / name
    endpoint.play(text("Half an", "length"))
    batch(name, "abc")
    edit(path, {"answer": "Typed."}, {"note": "Check."})
    endpoint.play(failure(402, "Insufficient credits."))
    assert batch(name, "abc").code == 1
    endpoint.play(answer)
    assert batch(name, "abc").code == 0
    assert list(map(last_line, endpoint.bodies)) == ["b", "c"]
    assert column(path, "answer") == ["Typed.", "answer-b", "answer-c"]
    assert column(path, "note") == ["", "Check.", ""]
    assert list(agent.cwd.iterdir()) == [path]


def test_the_fields_that_were_not_typed_are_asked_for(agent, endpoint, batch):
    path = agent.cwd / "out.csv"
    endpoint.play(failure(400, "No."))
    batch(path.name, "a", "--schema", "mood, reason")
    edit(path, {"mood": "typed"})
    endpoint.play(text('{"mood": "asked", "reason": "asked"}'))
    assert batch(path.name, "a", "--schema", "mood, reason").code == 0
    assert column(path, "mood") + column(path, "reason") == ["typed", "asked"]


def test_a_failed_row_with_a_note_is_set_aside_when_its_input_goes(agent, endpoint, batch):
    endpoint.play(failure(400, "No."))
    batch("out.csv", "ab")
    edit(agent.cwd / "out.csv", {"note": "Check."})
    assert "out.unused.csv" in batch("out.csv", "").err
    assert column(agent.cwd / "out.unused.csv", "note") == ["Check."]


@BOTH_FORMATS
@pytest.mark.parametrize("by_rename", [True, False])
def test_a_stale_copy_saved_in_mid_run_loses_nothing(agent, endpoint, batch, name, by_rename):
    path = agent.cwd / name

    def model(body):
        if last_line(body) == "c":
            saved = path.with_stem("saved") if by_rename else path
            write_rows(saved, [read_rows(path)[0] | {"answer": "Typed.", "note": "Seen."}])
            saved.replace(path)
        return answer(body)

    endpoint.play(model)
    assert batch(name, "abcd").code == 0
    assert column(path, "answer") == ["Typed.", "answer-b", "answer-c", "answer-d"]
    assert column(path, "note") == ["Seen.", "", "", ""]


def test_a_file_that_becomes_unreadable_in_mid_run_is_left_alone(agent, endpoint, batch):
    path = agent.cwd / "out.csv"

    def model(body):
        if last_line(body) == "b":
            path.write_text("my notes\n")
        return answer(body)

    endpoint.play(model)
    outcome = batch(path.name, "abc")
    assert (outcome.code, path.read_text()) == (1, "my notes\n")
    assert "out.unused.csv" in outcome.err
    assert outcome.json["answer"] == "answer-b"
    path.unlink()
    endpoint.play(answer)
    assert batch(path.name, "abc").code == 0
    assert list(map(last_line, endpoint.bodies)) == ["b", "c"]


@BOTH_FORMATS
def test_a_column_that_is_not_sent_may_come_change_and_go(agent, endpoint, records, name):
    path = agent.cwd / name
    records(name, "id,text\n1,a\n2,a\n")
    edit(path, {"note": "First."}, {"note": "Second."})
    for data in (
        "id,text,owner\n2,a,Ann\n1,a,Bo\n",
        "id,text,owner\n2,a,Ann\n1,a,Cy\n",
        "id,text\n2,a\n1,a\n",
    ):
        assert records(name, data).err == ""
        assert column(path, "note") == ["Second.", "First."]
        assert ("Bo" in path.read_text()) == ("Bo" in data)
    assert len(endpoint.bodies) == 2
    records(name, "id,text\n2,a\n1,b\n")
    assert column(path, "answer") == ["answer-a", "answer-b"]


def test_an_edited_input_cell_is_not_overwritten(agent, endpoint, records):
    path = agent.cwd / "out.csv"
    records(path.name, "owner,text\nAnn,a\n")
    edit(path, {"owner": "Typed"})
    assert "differs from the input" in records(path.name, "owner,text\nBo,a\n").err
    assert (column(path, "owner"), len(endpoint.bodies)) == (["Typed"], 1)


@pytest.mark.parametrize(
    ("name", "start"),
    [("big.jsonl", b"[{"), ("big.jsonl", b'{"a": "'), ("big.csv", b""), ("big.csv", b'"a\n')],
)
def test_a_huge_wrong_file_is_not_read_whole(tmp_path, name, start):
    path = tmp_path / name
    with path.open("wb") as file:
        file.write(start)
        file.truncate(500_000_000)
    output = OutputFile(str(path), "job", None, print)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="Line 1 of"):
            output.resume(Inputs("", ()), None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        output.close()
    assert peak < 20_000_000


@BOTH_FORMATS
def test_rows_with_a_warning_are_asked_again_once_it_is_gone(agent, endpoint, batch, name):
    path = agent.cwd / name
    plugin = agent.home / "tools/broken.py"
    plugin.write_text("import not_installed")
    assert "broken.py" in batch(name, "ab", "--quiet").err
    assert all("broken.py" in str(warnings) for warnings in column(path, "warnings"))
    batch(name, "ab")
    assert len(endpoint.bodies) == 2
    edit(path, {"answer": "Typed."}, {"note": "Check."})
    plugin.unlink()
    assert "Asking again for 1 row" in batch(name, "ab").err
    assert list(map(last_line, endpoint.bodies)) == ["a", "b", "b"]
    assert column(path, "answer") + column(path, "note") == ["Typed.", "answer-b", "", "Check."]
    assert column(path, "warnings")[1] == ""
