import asyncio
import dataclasses
import json
import stat
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from agent_cli import File, Image, ToolResult, tool
from agent_cli.tooling import saved_results, values
from agent_cli.tooling.tool import Tool
from agent_cli.util import secrets
from tests.support.running import run_tool

LIMIT = 90_000
PNG = b"\x89PNG\r\n\x1a\n"
RECORDS = [{"at": n, "tags": ["calm"]} for n in range(9000)]
LOG = "".join(f"line {n}\n" for n in range(20_000))


@dataclasses.dataclass
class Shot:
    picture: Image


class Report(BaseModel):
    picture: Image


def message_of(value, **context):
    whole = asyncio.run(run_tool([tool(name="give")(lambda: value)], "give", {}, **context))
    return saved_results.cut_to_fit(whole, LIMIT, context.get("saved_results"))


def result_of(value, **context):
    """What the model reads, parsed, and the images of a tool that returns this."""
    message = message_of(value, **context)
    return json.loads(message.text), message.images


@pytest.mark.parametrize(
    ("value", "line"),
    [
        (RECORDS, '{"at": 4500, "tags": ["calm"]},'),
        ({"page": {"items": RECORDS}}, '{"at": 4500, "tags": ["calm"]},'),
        ({"stdout": json.dumps(RECORDS)}, '{"at": 4500, "tags": ["calm"]},'),
        (json.dumps(RECORDS), '{"at": 4500, "tags": ["calm"]},'),
        (LOG, "line 9000"),
        ({"exit_code": 0, "stdout": LOG}, "line 9000"),
    ],
    ids=range(6),
)
def test_a_long_result_is_saved_by_line(tmp_path, value, line):
    cut, _ = result_of(value, saved_results=tmp_path / "results")
    file = Path(cut["saved_to"])
    assert line in map(str.strip, file.read_text().splitlines())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]


def test_saved_records_are_still_json(tmp_path):
    cut, _ = result_of({"items": RECORDS, "next": None}, saved_results=tmp_path)
    assert json.loads(Path(cut["saved_to"]).read_text()) == {"items": RECORDS, "next": None}


def test_saved_results_are_limited_in_size(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_results, "MAX_SAVED_BYTES", 100_000)
    monkeypatch.setattr(saved_results, "MAX_DIRECTORY_BYTES", 250_000)
    for _ in range(3):
        cut, _ = result_of(LOG, saved_results=tmp_path)
    assert "first 100,000 bytes" in cut["note"]
    assert [file.read_text() for file in tmp_path.iterdir()] == [LOG[:100_000]] * 2
    cut, _ = result_of(LOG, saved_results=Path(cut["saved_to"]))
    assert ("could not be saved" in cut["note"], "saved_to" in cut) == (True, False)


@pytest.mark.parametrize("key", [123456789012, 'quote"and\\slash', "two\nlines of it"])
def test_a_key_is_masked_in_keys_values_and_saved_files(tmp_path, monkeypatch, key):
    monkeypatch.setattr(secrets, "_values", {str(key)})
    masked = {secrets.MASK: [secrets.MASK]}
    assert result_of({key: [key]})[0] == masked
    cut, _ = result_of([*RECORDS, {key: [key]}], saved_results=tmp_path)
    assert json.loads(Path(cut["saved_to"]).read_text())[-1] == masked


@pytest.mark.parametrize(
    "wrap",
    [lambda i: i, lambda i: {"a": [i, i]}, lambda i: iter([i]), Shot, lambda i: Report(picture=i)],
)
def test_an_image_is_lifted_out_of_any_result(wrap):
    result, (image,) = result_of(wrap(Image(PNG)))
    assert "[image: image/png, 8 bytes]" in str(result)
    assert image.url == "data:image/png;base64,iVBORw0KGgo="


def test_images_past_the_limits_are_only_described():
    large = Image(PNG + bytes(4_000_000))
    result, images = result_of([large, *(Image(PNG, str(n)) for n in range(9))])
    assert [n for n, text in enumerate(result) if "left out" in text] == [0, 9]
    assert [image.name for image in images] == list("01234567")


@pytest.mark.parametrize(
    "form", [bytes, bytearray, memoryview, lambda b: b.decode(errors="replace")]
)
def test_binary_data_is_only_described(form):
    assert result_of([form(bytes(range(256)))])[0][0].endswith(
        "256 bytes of binary data, left out]"
    )


def test_bytes_that_hold_text_arrive_as_text():
    assert result_of({"output": "Köln\n".encode()})[0] == {"output": "Köln\n"}


def test_a_result_that_cannot_be_written_is_an_error():
    class UnprintableError(Exception):
        def __str__(self):
            raise ValueError

    def failing():
        yield 1
        raise UnprintableError

    circle = []
    circle.append(circle)
    assert "contains itself" in result_of(circle)[0]["error"]
    assert result_of(failing())[0] == {"error": "UnprintableError"}


def test_a_schema_that_cannot_be_compiled_is_left_to_its_server():
    parameters = {"properties": {"key": {"pattern": "(", "type": "text"}}}
    served = Tool(name="served", description="", parameters=parameters, function=dict)
    assert asyncio.run(run_tool([served], "served", {"key": "a"})).text == '{"key": "a"}'


def test_a_truncated_result_keeps_its_exit_code():
    cut, _ = result_of({"exit_code": 3, "stdout": LOG, "stderr": ""})
    assert cut["exit_code"] == 3 and "start" in cut


@pytest.mark.parametrize(
    ("value", "is_complete"),
    [
        ({"stdout": LOG}, True),
        ({"exit_code": 0, "stdout": LOG, "stderr": "", "dropped_bytes": 5}, False),
        ({"rows": iter(range(values.MAX_ITEMS + 1))}, False),
    ],
    ids=["complete", "dropped output", "dropped items"],
)
def test_a_saved_result_is_called_complete_only_if_it_is(tmp_path, value, is_complete):
    cut, _ = result_of(value, saved_results=tmp_path)
    assert ("All of it" in cut["note"]) == is_complete


def test_the_model_reads_the_text_and_the_value_keeps_its_shape():
    message = message_of(ToolResult([1], 'a "b"\n', notes=["One."], partial="Go on at 2."))
    assert (message.value, message.partial) == ([1], True)
    assert message.text == 'a "b"\n[note]\nGo on at 2.\nOne.'


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ({"a": 1}, {"a": 1, "note": "Mind."}),
        ([1], {"result": [1], "note": "Mind."}),
        ({"note": "own"}, {"result": {"note": "own"}, "note": "Mind."}),
    ],
)
def test_json_with_a_note_is_still_json(value, read):
    message = message_of(ToolResult(value, notes=["Mind."]))
    assert (message.value, json.loads(message.text)) == (value, read)


@pytest.mark.parametrize("padding", range(3))
def test_a_cut_text_has_the_texts_own_start_and_end(tmp_path, padding):
    text = ("\\" * 61 + "t é\n") * 3000 + "x" * padding + "END"
    message = message_of(ToolResult({"stdout": text}, text), saved_results=tmp_path)
    start, end = message.value["start"], message.value["end"]
    assert text.startswith(start) and text.endswith(end) and len(message.text.encode()) <= LIMIT
    assert message.text.startswith(start) and f"{end}\n[note: " in message.text
    assert Path(message.value["saved_to"]).read_text() == text


def test_a_cut_result_with_a_note_still_names_its_file(tmp_path):
    cut, _ = result_of(ToolResult(RECORDS, notes=["Mind."]), saved_results=tmp_path)
    assert Path(cut["saved_to"]).exists() and cut["note"].endswith("Mind.")


def test_a_key_is_masked_in_text_and_notes(monkeypatch):
    monkeypatch.setattr(secrets, "_values", {"a-key-of-my-own"})
    result = ToolResult(
        None, "a-key-of-my-own", notes=["a-key-of-my-own"], screen="a-key-of-my-own"
    )
    assert "of-my-own" not in repr(message_of(result))


def test_decimals_are_numbers_with_all_their_digits():
    numbers = [Decimal(digits) for digits in ("90.24", "7", "12345678901234567.89", "NaN")]
    assert message_of(numbers).text == "[90.24, 7, 12345678901234567.89, null]"


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("birds.xlsx", "birds.xlsx"),
        ("../../.bashrc", "bashrc"),
        ("/etc/x y;$(z).txt", "x_y_z_.txt"),
        ("..", "file"),
        ("é" * 300 + ".pdf", "é" * 50 + ".pdf"),
    ],
)
def test_a_files_name_chooses_no_directory_and_replaces_nothing(tmp_path, name, saved):
    message = message_of([File(b"\0one", name), File(b"\0two", name)], saved_files=tmp_path)
    files = list(map(Path, message.files))
    assert [file.read_bytes() for file in files] == [b"\0one", b"\0two"]
    assert {(file.parent.parent, file.name) for file in files} == {(tmp_path, saved)}
    assert "one" not in message.text


def test_an_image_is_saved_once_with_its_suffix(tmp_path):
    message = message_of([Image(PNG), Image(PNG)], saved_files=tmp_path)
    assert [Path(file).name for file in message.files] == ["image.png"]


def test_what_a_plugin_makes_from_a_path_is_saved(tmp_path):
    convert = tool(name="convert", reads="path")(lambda path: [File("x", "a.txt"), Image(PNG)])
    message = asyncio.run(run_tool([convert], "convert", {"path": "a.csv"}, saved_files=tmp_path))
    assert [Path(file).name for file in message.files] == ["a.txt", "image.png"]


def test_a_path_among_the_files_starts_from_the_working_directory():
    message = message_of(ToolResult("Done.", files=[Path("out/report.pdf")]))
    assert message.files == (str(Path.cwd() / "out/report.pdf"),)


def test_a_file_that_cannot_be_saved_is_an_error(tmp_path):
    (tmp_path / "taken").touch()
    assert "was not saved" in message_of(File("x", "a"), saved_files=tmp_path / "taken").error
