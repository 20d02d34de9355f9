import os
import subprocess
from pathlib import Path

import pytest

from tests.toolbox.calls import Caller

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc", b"x\n\\1\ny\nc"),
        (BOM + b"a\r\nb\r\nc\r\n", BOM + b"x\r\n\\1\r\ny\r\nc\r\n"),
        (b"0\na\r\nb\r\nc\n", b"0\nx\n\\1\ny\r\nc\n"),
    ],
)
def test_an_edit_keeps_the_files_format(
    call: Caller, work: Path, before: bytes, after: bytes
) -> None:
    (file := work / "f").write_bytes(before)
    file.chmod(0o750)
    (work / "link").symlink_to("f")
    assert call("edit_file", path="link", old_text="a\nb", new_text="x\n\\1\ny") == "Edited link."
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o750)
    assert {entry.name for entry in work.iterdir()} == {"f", "link"}


def test_the_question_shows_the_diff_and_a_refusal_changes_nothing(
    call: Caller, work: Path
) -> None:
    before = "0\n" * 100_000 + "old\n" + "1\n" * 100_000
    (work / "f").write_text(before)
    call.allowed = False
    assert call("edit_file", path="f", old_text="old", new_text="new") == {
        "error": "The user refused this call."
    }
    diff = "--- f\n+++ f\n@@ -99998,7 +99998,7 @@\n 0\n 0\n 0\n-old\n+new\n 1\n 1\n 1\n"
    assert call.questions[0].preview == diff
    assert (work / "f").read_text() == before


@pytest.mark.parametrize(
    ("content", "old_text", "cause"),
    [
        (b"abc", "x", "is not in f"),
        (b"aaa", "aa", "more than once"),
        ("a\u00a0b a\u2009b".encode(), "a b", "U+00A0 NO-BREAK SPACE"),
        ("café".encode(), "cafe", "is not in f"),
        ("wait…".encode(), "wait.", "is not in f"),
        (b"abc", "\u200b", "is not in f"),
        (b"abc", "", "is empty"),
        pytest.param(b"a" * 5_000_001, "a", "over 5,000,000 bytes", id="huge"),
    ],
)
def test_an_edit_that_will_fail_asks_no_question(
    call: Caller, work: Path, content: bytes, old_text: str, cause: str
) -> None:
    (work / "f").write_bytes(content)
    assert cause in call("edit_file", path="f", old_text=old_text, new_text="y")["error"]
    assert call.questions == []


@pytest.mark.parametrize(
    ("before", "old_text", "new_text", "after"),
    [
        ("Soup: 4\u00a0euros.", "Soup: 4 euros", "Sold out", "Sold out."),
        ("Soup: 4\u00a0euros.", "4 euros", "5 euros", "Soup: 5\u00a0euros."),
        ("1\n“a” – b…\n2", '1\n"a" - b...\n2', '3\n"a" - b...\n4', "3\n“a” – b…\n4"),
        ("it's\r\nso", "it’s\nso", "it’s\nnot", "it's\r\nnot"),
        ("é cafe\u0301 x", "caf\xe9 x", "caf\xe9 y", "é cafe\u0301 y"),
        ("한글 x", "\u1112\u1161\u11ab글", "y", "y x"),
        ("soft\xadware.", "software", "code", "code."),
    ],
)
def test_an_edit_matches_lookalikes_and_keeps_those_it_does_not_change(
    call, work, before, old_text, new_text, after
):
    (work / "f").write_bytes(before.encode())
    assert "differs in U+" in call("edit_file", path="f", old_text=old_text, new_text=new_text)
    assert (work / "f").read_bytes().decode() == after


@pytest.mark.parametrize(
    ("stored", "typed", "told"),
    [
        ("a\uff0cb", "a,b", "U+FF0C"),
        ("\ufb01le", "file", "U+FB01"),
        ("\tif a: \n", "    if a:\n", "other whitespace"),
        ("x\u00b2", "x2", "is not in"),
    ],
)
def test_a_near_miss_is_explained(call, work, stored, typed, told):
    (work / "f").write_text(stored)
    assert told in str(call("edit_file", path="f", old_text=typed, new_text="new"))


def test_an_exact_match_beats_a_lookalike(call, work):
    (work / "f").write_text("a\u00a0b a b")
    assert call("edit_file", path="f", old_text="a b", new_text="c") == "Edited f."
    assert (work / "f").read_text() == "a\u00a0b c"


def test_a_refused_edit_tells_nothing_of_a_secret(call: Caller, work: Path) -> None:
    (work / ".env").write_text("KEY=abc")
    call.allowed = False
    for guess in "KEY=a", "KEY=b":
        assert call("edit_file", path=".env", old_text=guess, new_text="") == {
            "error": "The user refused this call."
        }


def test_writing_creates_directories(call: Caller, work: Path) -> None:
    call("write_file", path="new/f", content="a")
    assert (work / "new/f").read_text() == "a"
    assert call.questions[0].preview.endswith("@@ -0,0 +1 @@\n+a\n\\ No newline at end of file\n")


def test_overwriting_keeps_the_files_format(call: Caller, work: Path) -> None:
    (work / "f").write_bytes(BOM + b"old\r\nlines\r\n")
    call("write_file", path="f", content="a\nb\nc\n")
    assert (work / "f").read_bytes() == BOM + b"a\r\nb\r\nc\r\n"


def test_a_pipe_is_not_overwritten(call: Caller, work: Path) -> None:
    os.mkfifo(work / "f")
    assert "regular file" in call("write_file", path="f", content="a")["error"]


def test_replace_all_changes_every_match_and_keeps_line_endings(call, work):
    (work / "f").write_bytes(b"n = n\r\nx\nlog(n)\r\n")
    assert "replace_all" in call("edit_file", path="f", old_text="n", new_text="nn")["error"]
    result = call("edit_file", path="f", old_text="n", new_text="nn", replace_all=True)
    assert result == "Edited f. Replaced 3 matches."
    assert (work / "f").read_bytes() == b"nn = nn\r\nx\nlog(nn)\r\n"


def test_an_edit_that_misses_quotes_the_nearest_lines(call, work):
    text = "import os\n\ndef total(items):\n    return sum(items)\n\ndef other():\n    return 1\n"
    edit = {"old_text": "def total(item):\n    return sum(item)", "new_text": ""}
    for name in "f", ".env":
        (work / name).write_text(text)
    error = call("edit_file", path="f", **edit)["error"]
    assert error.endswith("The nearest lines:\n3: def total(items):\n4:     return sum(items)")
    assert "nearest" not in call("edit_file", path="f", old_text="heron", new_text="")["error"]
    assert "items" not in call("edit_file", path=".env", **edit)["error"]


def test_breaking_a_hard_link_is_reported(call, work):
    (work / "a").write_text("one")
    os.link(work / "a", work / "b")
    assert "hard link with 2 names" in call("edit_file", path="a", old_text="one", new_text="two")
    assert (work / "b").read_text() == "one"


@pytest.mark.parametrize(("old_text", "new_text"), [("f(", "g("), ("x7)\n", ""), ("x7)", "\n\n")])
def test_the_diff_of_a_long_repetitive_file_is_the_change_made(call, work, old_text, new_text):
    before = "".join(f"f(x{number % 200})\nreturn {number % 170}\n" for number in range(5000))
    (work / "f").write_text(before)
    call("edit_file", path="f", old_text=old_text, new_text=new_text, replace_all=True)
    assert (work / "f").read_text() == before.replace(old_text, new_text)
    revert = ["git", "apply", "--reverse", "--unidiff-zero", "-p0"]
    subprocess.run(revert, input=call.questions[0].preview, text=True, check=True)
    assert (work / "f").read_text() == before
