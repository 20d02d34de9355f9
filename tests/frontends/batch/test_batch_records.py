"""`--each --input`: records as people save them, and the prompts that they fill in."""

import json

import pytest

from tests.support.replies import text


@pytest.fixture
def ask(agent, endpoint):
    endpoint.play(lambda body: text(body["messages"][-1]["content"]))

    def run(form, data, prompt):
        data = data.encode() if isinstance(data, str) else data
        return agent("ask", "--each", "--input", form, prompt, stdin=data)

    return run


@pytest.mark.parametrize(
    ("form", "data"),
    [
        ("csv", 'id,text\n1,"é, b;\nc"\n2,\n'),
        ("csv", '\ufeff\r\nid;text\r\n1;"é, b;\r\nc"\r\n;\r\n\r\n2'),
        ("csv", 'id\ttext\t\r1\t"é, b;\rc"\t\t\r2\t\t\r'),
        ("csv", '\ufeffsep=|\n id |text\n1|"é, b;\nc"\n2|\n'),
        ("csv", 'id, text\n1, "é, b;\nc"\n\ufeffid, text\n2,\n'),
        ("JSONL", '\ufeff{"id": "1", "text": "é, b;\\nc"}\r\n\r\n{"text": "", "id": "2"}'),
    ],
)
def test_the_same_records_however_they_are_saved(ask, form, data):
    assert [(row["input"], row["answer"]) for row in ask(form, data, "{ID}: <{text}>").rows] == [
        ({"id": "1", "text": "é, b;\nc"}, "1: <é, b;\nc>"),
        ({"id": "2", "text": ""}, "2: <>"),
    ]


@pytest.mark.parametrize(
    ("data", "record"),
    [
        (",a,a,,\n1,2,3,,5\n", {"column_1": "1", "a": "2", "a_2": "3", "column_5": "5"}),
        ("Last, first, title;n\nA, B;1\n", {"Last, first, title": "A, B", "n": "1"}),
        ("text\na; b\n", {"text": "a; b"}),
    ],
)
def test_a_prompt_with_no_column_gets_the_whole_record(ask, data, record):
    (row,) = ask("csv", data, "Look:").rows
    assert (row["input"], row["answer"]) == (record, f"Look:\n\n{json.dumps(record)}")


def test_columns_are_filled_in_once_and_other_braces_stay(ask):
    record = {"a": "{b} {{b}} \\1", "b": [1, None], "c": None, "price, net": 2}
    prompt = '{a}|{c}|{price, net}|{{a}} {} {3} {x, y} {"k": {"v": {b}}}'
    (row,) = ask("jsonl", json.dumps(record), prompt).rows
    assert row["answer"] == '{b} {{b}} \\1||2|{a} {} {3} {x, y} {"k": {"v": [1, null]}}'


@pytest.mark.parametrize(
    ("form", "data", "words"),
    [
        ("csv", "id,txet\n", "Line 1 of stdin has no column 'text'. Did you mean txet?"),
        ("csv", 'id,text\n1,"a\nb"\n2,a,b\n', "Line 4 of stdin has more cells"),
        ("csv", 'id,text\n1,a\n2,"b\n3,c\n', "Line 3 of stdin is not CSV"),
        ("csv", "text,,\nid,text,n\n1,a,2\n", "title"),
        ("csv", "a,b;text\n1,5;c\n", "sep=,"),
        ("csv", "text\nid;text\n1;a\n", "title"),
        ("csv", "id,text\n1,a\n2,\n", "Line 3 of stdin gives an empty prompt"),
        ("csv", "text\na\0\n", "stdin is binary"),
        ("csv", "Report\n\nid,text\n1,a\n", "title"),
        pytest.param("csv", "text\n" + "x" * 1_100_000, "Line 2 of stdin is over 1 MB", id="long"),
        ("jsonl", '{"text": "a"}\n\n{"id": 2}\n', "Line 3 of stdin has no column 'text'"),
        ("jsonl", '{"text": "a"}\n{"text": \n', "Line 2 of stdin is not JSON"),
        ("jsonl", '[{"text": "a"}]\n', "Line 1 of stdin is not an object"),
        ("reviews.csv", "", "takes csv or jsonl"),
    ],
)
def test_invalid_records_are_refused_before_any_request(ask, endpoint, form, data, words):
    outcome = ask(form, data, "{text}")
    assert (outcome.code, outcome.out, endpoint.bodies) == (2, "", [])
    assert words in outcome.err


def test_each_row_attaches_the_file_that_it_names(agent, endpoint):
    endpoint.play(lambda body: text(body["messages"][-1]["content"]))
    for name in ("a.txt", "shared.txt", ".env"):
        (agent.cwd / name).write_text(f"Inside {name}")
    (agent.cwd / "link.txt").symlink_to(".env")
    flags = ("--each", "--input", "csv", "--attach", "{file}", "--attach", "shared.txt")
    data = b"id,file\n1,a.txt\n2,\n3,gone.txt\n4,.env\n5,link.txt\n"
    rows = agent("ask", *flags, "Read {id}", stdin=data).rows
    assert [row["status"] for row in rows] == ["done", "done", "error", "error", "error"]
    assert [row["answer"].count("Inside") for row in rows[:2]] == [2, 1]
    assert "There is no file gone.txt" in rows[2]["error"]["message"]
    assert len(endpoint.bodies) == 2
    unknown = agent("ask", *flags, "Read {id}", stdin=b"id,path\n1,a.txt\n")
    assert (unknown.code, "has no column 'file'" in unknown.err) == (2, True)


def test_a_row_is_asked_again_when_its_file_has_changed(agent, endpoint):
    endpoint.play(text("Hi."))
    flags = ("--each", "--attach", "{input}", "--output", "out.jsonl", "Read")
    (agent.cwd / "a.txt").write_text("Same.")
    for content in ("Old.", "Old.", "New."):
        (agent.cwd / "b.txt").write_text(content)
        assert agent("ask", *flags, stdin=b"a.txt\nb.txt\n").code == 0
    assert len(endpoint.bodies) == 3
    assert "New." in endpoint.contents("user")[0]


@pytest.mark.parametrize("name", ["../tax.txt", "link.txt", "denied.txt"])
def test_a_row_attaches_nothing_outside_its_folder_or_against_a_rule(agent, endpoint, name):
    endpoint.play(text("Hi."))
    (agent.cwd / "scans").mkdir()
    for path in ("tax.txt", "scans/denied.txt"):
        (agent.cwd / path).write_text("PRIVATE")
    (agent.cwd / "scans/link.txt").symlink_to("../tax.txt")
    flags = ("--each", "--attach", "scans/{input}", "--deny", "read_file(denied.txt)")
    (row,) = agent("ask", *flags, "Read", stdin=name.encode()).rows
    assert "not sent" in row["error"]["message"] and not endpoint.bodies


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_and_named(ask, encoding):
    outcome = ask("csv", "id,text\n1,Le café est déjà prêt à côté\n".encode(encoding), "{text}")
    assert [row["answer"] for row in outcome.rows] == ["Le café est déjà prêt à côté"]
    assert "stdin was read as" in outcome.err
