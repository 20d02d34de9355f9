"""One table of files, which every way to read one must give the same text for."""

import asyncio
import gzip
import os

import pytest

from agent_cli.assistant.attachments import as_text, read_attachment
from agent_cli.errors import UsageError
from agent_cli.files import streaming
from agent_cli.files.decoding import NotTextError, decode, language_of
from agent_cli.system.environment import Environment
from agent_cli.terminal import stdin

WESTERN = "Müller owes £50, Sørensen €55"
RUSSIAN = "Билеты на паром оплачивает бухгалтерия в конце каждого месяца."
JAPANESE = "フェリーの切符は毎月末に経理部が支払います。"
COLOURS = "\x1b[31mERROR\x1b(B\x1b[m disk full"
# The line, how it is saved, and the name to tell.
CASES = [
    ("plain words", "ascii", None),
    (COLOURS, "ascii", None),
    (WESTERN, "utf-8", None),
    (WESTERN, "utf-8-sig", None),
    (WESTERN, "cp1252", "Windows-1252"),
    ("Müller", "cp1252", "Windows-1252"),
    ("tea,£5", "cp1252", "Windows-1252"),
    ("Zoë’s “crème brûlée” for Müller & Söhne, Köln", "cp1252", "Windows-1252"),
    ("Dvořák dluží částku za měsíc", "cp1250", "Windows-1250"),
    ("Łódź i Kraków płacą później", "cp1250", "Windows-1250"),
    (WESTERN, "utf-16", "UTF-16"),
    (f"\ufeff{WESTERN}", "utf-16-be", "UTF-16"),
    (RUSSIAN, "cp1251", "Windows-1251"),
    (JAPANESE, "cp932", "932"),
]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[1]} {case[0][:5]!a}")
def saved(request, work):
    """The file's first line and the name of its encoding. It is saved as `f`."""
    line, encoding, name = request.param
    (work / "f").write_bytes(f"{line}\r\nStatus: open\r\n".encode(encoding))
    return line.removeprefix("\ufeff"), name


def assert_named(name, notes):
    assert name.lower() in str(notes).lower() if name else not notes


@pytest.mark.parametrize("is_large", [False, True])
def test_read_file(call, saved, monkeypatch, is_large, work):
    line, name = saved
    if is_large:
        monkeypatch.setattr(streaming, "SAMPLE_BYTES", (work / "f").stat().st_size - 3)
    result = call("read_file", path="f")
    assert result["text"] == f"{line}\nStatus: open\n"
    assert_named(name, result.get("note"))


@pytest.mark.parametrize("path", [".", "f"])
def test_search_files(call, saved, path):
    line, name = saved
    result = call("search_files", pattern=f"{line[-4:]}$", path=path)
    assert result["matches"] == [f"f:1: {line}"]
    assert_named(name, result.get("note"))


def test_bytes_that_do_not_fit_a_large_files_start_are_named(call, work, monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_BYTES", 20)
    (work / "f").write_bytes(b"plain\n" * 10 + b"M\xfcller\n")
    assert "do not fit" in call("search_files", pattern="Müller", path="f")["note"]
    assert "do not fit" in call("read_file", path="f")["note"]


def test_a_search_for_plain_words_takes_a_no_break_space_for_a_space(call, work):
    (work / "f").write_text("Pay 50\xa0EUR\n")
    assert call("search_files", pattern="50 EUR")["total"] == 1


def test_an_edit_keeps_every_other_byte(call, saved, work):
    before = (work / "f").read_bytes()
    call("edit_file", path="f", old_text="open", new_text="paid")
    assert call("read_file", path="f")["text"] == f"{saved[0]}\nStatus: paid\n"
    call("edit_file", path="f", old_text="paid", new_text="open")
    assert (work / "f").read_bytes() == before


@pytest.mark.parametrize("way", ["attached", "gzipped", "piped", "setting", "each", "records"])
def test_what_goes_into_a_prompt(saved, work, way):
    line, name = saved
    notes = []
    (work / "f.gz").write_bytes(gzip.compress((work / "f").read_bytes()))

    async def each(descriptor):
        return "\n".join([text async for text in stdin.read_lines(descriptor, notes.append)])

    with (work / "f").open("rb") as file:
        text = {
            "attached": lambda: read_attachment("f", Environment.of_process(), notes.append).text,
            "gzipped": lambda: read_attachment("f.gz", Environment.of_process(), notes.append).text,
            "piped": lambda: stdin.read_piped(file.fileno(), notes.append).text,
            "setting": lambda: as_text(file.read(), "f", notes.append),
            "each": lambda: asyncio.run(each(file.fileno())),
            "records": lambda: "".join(stdin.checked_lines(file.fileno(), notes.append)),
        }[way]()
    assert text.removeprefix("\ufeff").startswith(f"{line}\nStatus: open")
    assert_named(name, notes)


def test_what_is_added_to_an_ascii_file_is_utf8(call, work):
    (work / "f").write_text("cafe\n")
    call("edit_file", path="f", old_text="cafe", new_text="café")
    assert (work / "f").read_bytes() == "café\n".encode()


def test_a_letter_that_the_files_encoding_lacks_is_refused(call, work):
    (work / "f").write_bytes(before := WESTERN.encode("cp1252"))
    error = call("edit_file", path="f", old_text="owes", new_text="должен")["error"]
    assert "Windows-1252" in error and (work / "f").read_bytes() == before


def test_a_later_line_that_does_not_fit_a_pipes_start_is_named():
    reading, writing = os.pipe()
    os.write(writing, b"plain\n")
    lines = stdin.checked_lines(reading)
    assert next(lines) == "plain\n"
    os.write(writing, b"caf\xe9\n")
    with pytest.raises(UsageError, match="Line 2 of stdin is not UTF-8"):
        next(lines)
    os.close(writing)
    os.close(reading)


def test_binary_data_is_no_text():
    with pytest.raises(NotTextError):
        decode(bytes(range(256)))


@pytest.mark.parametrize(
    ("encoding", "declared"),
    [("iso-8859-2", "ISO-8859-2"), ("utf-8", "ISO-8859-2"), ("utf-8", "latin1"), ("utf-8", "x\0")],
)
def test_a_declared_encoding_counts_unless_the_text_is_unicode(encoding, declared):
    assert decode("žluť".encode(encoding), declared).text == "žluť"


def test_the_language_is_named():
    assert language_of(RUSSIAN) == "ru"


def test_a_byte_order_mark_outweighs_a_stray_byte():
    decoded = decode("\ufeffKöln ".encode() + b"\xa9 2026")
    assert decoded.text == "Köln \ufffd 2026" and "do not fit" in decoded.note("f")


def test_a_stray_byte_leaves_the_rest_of_utf8_as_it_is():
    decoded = decode(WESTERN.encode() + b" \xa9 2026")
    assert decoded.text == f"{WESTERN} \ufffd 2026" and "do not fit" in decoded.note("f")
