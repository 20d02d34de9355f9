import gzip
import os
from pathlib import Path

import pytest

from agent_cli import Image, ToolError
from agent_cli.system.environment import Environment
from tests.toolbox.calls import Caller
from tests.toolbox.samples import LOCK, PNG, pdf

FILE_TOOLS = {
    "read_file": {},
    "list_files": {},
    "search_files": {"pattern": "private"},
    "edit_file": {"old_text": "private", "new_text": "changed"},
    "write_file": {"content": "changed"},
}


@pytest.mark.parametrize("name", FILE_TOOLS)
@pytest.mark.parametrize("path", ["../other.txt", "link", "up/other.txt", "loop/../link"])
def test_paths_stay_inside(call: Caller, work: Path, name: str, path: str) -> None:
    (other := work.parent / "other.txt").write_text("private")
    for link, target in {"link": other, "up": work.parent, "loop": work / "loop"}.items():
        (work / link).symlink_to(target)
    error = call(name, path=path, **FILE_TOOLS[name])["error"]
    assert "outside the working directory" in error or "loop of symbolic links" in error
    assert (other.read_text(), call.questions) == ("private", [])


def test_a_range_says_where_to_continue(call: Caller, work: Path) -> None:
    (work / "a").write_text("1\n2\n3\n4")
    part = call("read_file", path="a", start_line=2, line_count=2)
    assert part == {"text": "2\n3\n", "note": "There is more. Continue with start_line=4."}
    assert call("read_file", path=str(work / "a"), start_line=4) == {"text": "4"}
    assert "ends at line 4" in call("read_file", path="a", start_line=5)["error"]


@pytest.mark.parametrize("content", [b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb\r"])
def test_bom_and_line_ends_do_not_show(call: Caller, work: Path, content: bytes) -> None:
    (work / "f").write_bytes(content)
    assert call("read_file", path="f") == {"text": "a\nb\n"}
    assert call("search_files", pattern="^B$")["matches"] == ["f:2: b"]


def test_an_empty_file_is_no_error(call: Caller, work: Path) -> None:
    (work / "empty").touch()
    assert call("read_file", path="empty") == {"text": ""}


def test_a_huge_line_is_cut_but_files_found(call: Caller, work: Path) -> None:
    (work / "f").write_text("語" * 1_000_500 + "needle\nnext\n")
    assert "Line 1 is too long" in call("read_file", path="f")["note"]
    assert call("read_file", path="f", start_line=2) == {"text": "next\n"}
    call("search_files", pattern="needle")
    match = call.last.text.split("\n")[0]
    assert match.startswith("f:1: …") and "needle" in match and len(match) < 400


@pytest.mark.parametrize(
    ("path", "cause"),
    [("pipe", "pipe"), ("binary", "binary"), (".", "directory"), ("gone", "does not exist")],
)
def test_an_unreadable_path_gets_an_error_with_the_cause(
    call: Caller, work: Path, path: str, cause: str
) -> None:
    os.mkfifo(work / "pipe")
    (work / "binary").write_bytes(b"\x89PNG\0")
    assert cause in call("read_file", path=path)["error"].removeprefix(path)


@pytest.mark.parametrize(
    "name", [".env", ".ENV.Local", "site.PEM", ".ssh/work", ".git/config", "id_rsa", "a.key.gz"]
)
def test_secrets_need_approval_and_are_not_files_found(call: Caller, work: Path, name: str) -> None:
    (work / name).parent.mkdir(exist_ok=True)
    (work / name).write_bytes(gzip.compress(b"hunter2") if "gz" in name else b"hunter2")
    (work / "notes.txt").symlink_to(name)
    assert call("search_files", pattern="hunter") == call("search_files", pattern="no such word")
    for path in str(Path(name).parent), name, "notes.txt":
        found = call("search_files", pattern="hunter", path=path)
        assert found["matches"] == [] and "(secret)" in found["skipped"]
    assert call("read_file", path=name) == {"text": "hunter2"}
    call.allowed = False
    assert call("read_file", path="notes.txt") == {"error": "The user refused this call."}
    assert len(call.questions) == 2


def test_a_template_needs_no_approval(call: Caller, work: Path) -> None:
    (work / ".env.example").write_text("KEY=")
    assert (call("read_file", path=".env.example"), call.questions) == ({"text": "KEY="}, [])


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_negative_start_reads_from_the_end(call, work, ending):
    (work / "log").write_text("\n".join(map(str, range(1, 200_001))) + ending)
    assert call("read_file", path="log", start_line=-2) == {
        "text": f"199999\n200000{ending}",
        "note": "This starts at line 199999 of 200000.",
    }
    assert call("read_file", path="log", start_line=-999_999, line_count=1)["text"] == "1\n"


def test_a_gzipped_file_is_read_as_its_text(call, work):
    packed = gzip.compress(b"one\r\ntwo\r\n")
    (work / "log.gz").write_bytes(packed)
    (work / "cut.gz").write_bytes(packed[:-6])
    (work / "a.tar.gz").write_bytes(gzip.compress(b"two\0\0"))
    assert call("read_file", path="log.gz", start_line=-1)["text"] == "two\n"
    assert "unfinished gzip" in call("read_file", path="cut.gz")["error"]
    assert "binary" in call("read_file", path="a.tar.gz")["error"]
    found = call("search_files", pattern="two")
    skipped = "a.tar.gz (binary), cut.gz (unreadable)"
    assert found["matches"] == ["log.gz:2: two"] and found["skipped"] == skipped
    assert "binary" in call("edit_file", path="log.gz", old_text="one", new_text="1")["error"]


def test_a_pdf_is_read_and_searched_as_its_pages(call, work):
    (work / "bill").write_bytes(pdf("Dear reader\nTotal: 42", ""))
    assert call("read_file", path="bill")["text"] == (
        "[Page 1 of 2]\nDear reader\nTotal: 42\n\n[Page 2 of 2]\n[This page is blank.]\n"
    )
    assert call("search_files", pattern="total", path="bill")["matches"] == ["bill:3: Total: 42"]


def test_a_pdf_that_gives_no_text_says_why(call, work):
    (work / "a.pdf").write_bytes(pdf("a", trailer=LOCK))
    assert "is locked" in call("read_file", path="a.pdf")["error"]
    assert "is locked" in call("search_files", pattern="a", path="a.pdf")["error"]


def test_an_image_is_returned_as_one(call, work):
    (work / "shot").write_bytes(PNG)
    with call.directly() as tools:
        assert tools["read_file"]("shot") == Image(PNG, "shot")
    os.truncate(work / "shot", 50_000_001)
    assert "over 50,000,000 bytes" in call("read_file", path="shot")["error"]


@pytest.mark.parametrize("name", ["~notes.txt", "~$report.txt", "~root", "~drafts/a", "-n"])
def test_a_leading_tilde_or_dash_is_part_of_the_name(call, work, name):
    call("write_file", path=name, content="heron")
    assert (work / name).read_text() == call("read_file", path=name)["text"] == "heron"
    assert call("search_files", pattern="heron", path=name)["total"] == 1


def test_a_tilde_alone_is_the_home_directory(call, work, monkeypatch):
    monkeypatch.setenv("HOME", str(work.parent))
    (work / "a").write_text("heron")
    assert call("read_file", path="~/work/a") == {"text": "heron"}


@pytest.mark.parametrize(
    ("stored", "typed", "character"),
    [
        ("9.15\u202fAM.txt", "9.15 AM.txt", "U+202F"),
        ("Ann’s/a – b", "Ann's/a - b", "U+2019"),
        ("plain name", "plain\u00a0name", "U+00A0"),
        ("a\u200bb", "ab", "U+200B"),
    ],
)
def test_a_lookalike_name_is_read_but_only_offered_for_a_change(
    call, work, stored, typed, character
):
    (work / stored).parent.mkdir(exist_ok=True)
    (work / stored).write_text("heron")
    assert call("read_file", path=typed) == {"text": "heron"}
    assert call("list_files", path=typed)["files"] == [stored]
    for name in "edit_file", "write_file":
        error = call(name, path=typed, **FILE_TOOLS[name])["error"]
        assert ascii(stored) in error and character in error
    assert not (work / typed).exists()


def test_a_name_is_found_in_either_normal_form(call, work):
    (work / "cafe\u0301").write_text("heron")
    assert call("read_file", path="caf\xe9") == {"text": "heron"}
    assert "does not exist" in call("read_file", path="cafe")["error"]


def test_of_two_lookalike_names_none_is_chosen(call, work):
    (work / "a\u00a0b").touch()
    (work / "a\u202fb").touch()
    error = call("read_file", path="a b")["error"]
    assert "U+00A0" in error and "U+202F" in error


def test_a_lookalike_name_does_not_bypass_the_guards(call, work):
    (work / ".env").write_text("hunter2")
    (work.parent / "other").write_text("hunter2")
    (work / "a\u00a0b").symlink_to("../other")
    call.allowed = False
    assert call("read_file", path=".e\u200bnv")["error"].count("look-alike") == 1
    assert "outside" in call("read_file", path="a b")["error"]


def test_another_root_is_open_to_all_file_tools(call, work):
    (other := work.parent / "other").mkdir()
    call.context = {"directories": (other,)}
    call("write_file", path="../other/a", content="heron")
    assert call("read_file", path=f"{other}/a") == {"text": "heron"}
    assert call("list_files", path=str(other))["files"] == [f"{other}/a"]
    assert call("search_files", pattern="h", path=str(other))["matches"] == [f"{other}/a:1: heron"]
    assert str(other) in call("list_files", path="..")["error"]


@pytest.mark.parametrize("place", ["saved", "../saved"])
def test_saved_results_can_only_be_read(call, work, place):
    (work / place).mkdir()
    (file := work / place / "1.json").write_text("private")
    call.context = {"saved_results": work / place}
    assert call("read_file", path=str(file)) == {"text": "private"}
    assert call("search_files", pattern="private", path=str(file))["total"] == 1
    for name in "edit_file", "write_file":
        assert "only be read" in call(name, path=str(file), **FILE_TOOLS[name])["error"]


def test_a_denied_file_is_not_listed_counted_or_changed(call, work):
    for name in "plan", "plan.key", "plan.pdf", "open":
        (work / name).write_text("private")
    with call.directly(may_read=lambda path: path.stem != "plan") as tools:
        found, listed = tools["search_files"]("private"), tools["list_files"]()
        assert found.value == {"matches": ["open:1: private"], "total": 1}
        assert listed.value == {"files": ["open"], "bytes": {"open": 7}}
        assert found.notes == listed.notes and "rules" in found.notes[0]
        assert tools["search_files"]("private", count=True).value["counts"] == {"open": 1}
        assert tools["search_files"]("no such word").notes == found.notes
        (work / "link").symlink_to("plan")
        for name, arguments in FILE_TOOLS.items():
            with pytest.raises(ToolError, match="A rule"):
                tools[name](path="link", **arguments)


def test_line_numbers_are_given_on_request(call, work):
    (work / "f").write_text(f"a\n{'b' * 25_000}\n\nd")
    text = call("read_file", path="f", start_line=2, line_numbers=True)["text"]
    assert text == f"2\t{'b' * 25_000}\n3\t\n4\td"


def test_the_tools_use_the_calls_directory_and_not_the_processes(call, work):
    other = work.parent / "other"
    other.mkdir()
    (work / "a").write_text("heron")
    with call.directly(environment=Environment(other, os.environ)) as tools:
        tools["write_file"]("b", "heron")
        assert tools["list_files"](glob="./b").value["files"] == ["b"]
        assert tools["search_files"]("heron").value["matches"] == ["b:1: heron"]
        with pytest.raises(ToolError, match="outside the working directory"):
            tools["read_file"](str(work / "a"))
