import os
from pathlib import Path

import pytest

from tests.toolbox.calls import Caller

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
    assert call("search_files", pattern="^A$") == {"matches": ["f:1: a"]}


def test_an_empty_file_is_no_error(call: Caller, work: Path) -> None:
    (work / "empty").touch()
    assert call("read_file", path="empty") == {"text": ""}


def test_a_huge_line_is_cut_but_searched(call: Caller, work: Path) -> None:
    (work / "f").write_text("語" * 1_000_500 + "needle\nnext\n")
    assert "Line 1 is too long" in call("read_file", path="f")["note"]
    assert call("read_file", path="f", start_line=2) == {"text": "next\n"}
    (match,) = call("search_files", pattern="needle")["matches"]
    assert match.startswith("f:1: …") and "needle" in match and len(match) < 400


@pytest.mark.parametrize(
    ("path", "cause"),
    [("pipe", "pipe"), ("binary", "binary"), (".", "directory"), ("gone", "does not exist")],
)
def test_what_is_no_text_file_is_named(call: Caller, work: Path, path: str, cause: str) -> None:
    os.mkfifo(work / "pipe")
    (work / "binary").write_bytes(b"\x89PNG\0")
    assert cause in call("read_file", path=path)["error"].removeprefix(path)


@pytest.mark.parametrize("name", [".env", ".ENV.Local", "site.PEM", ".ssh/work", ".git/config"])
def test_secrets_need_consent_and_are_not_searched(call: Caller, work: Path, name: str) -> None:
    (work / name).parent.mkdir(exist_ok=True)
    (work / name).write_text("hunter2")
    (work / "notes.txt").symlink_to(name)
    for path in ".", name, "notes.txt":
        found = call("search_files", pattern="hunter", path=path)
        assert found["matches"] == [] and "Secret" in found["skipped"]
    assert call("read_file", path=name) == {"text": "hunter2"}
    call.allowed = False
    assert call("read_file", path="notes.txt") == {"error": "The user refused this call."}
    assert len(call.questions) == 2


def test_a_template_needs_no_consent(call: Caller, work: Path) -> None:
    (work / ".env.example").write_text("KEY=")
    assert (call("read_file", path=".env.example"), call.questions) == ({"text": "KEY="}, [])


def test_walking_passes_over_links_pipes_and_caches(call: Caller, work: Path) -> None:
    for name in "src/deep/a.py", "node_modules/b.py", "../other.py":
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("word")
    for link, target in {"up": "..", "loop": "loop", "out.py": "../other.py"}.items():
        (work / link).symlink_to(target)
    os.mkfifo(work / "pipe")
    assert call("search_files", pattern="word")["matches"] == ["src/deep/a.py:1: word"]
    listed = "loop node_modules/ out.py pipe src/ src/deep/ src/deep/a.py up/"
    assert call("list_files") == {"files": listed.split()}
    assert call("list_files", path="node_modules") == {"files": ["node_modules/b.py"]}
    for glob in "A.*", "**/a.py", "src/**/*.py":
        assert call("list_files", glob=glob) == {"files": ["src/deep/a.py"]}


def test_long_results_stop_with_a_note(call: Caller, work: Path) -> None:
    for number in range(301):
        (work / str(number)).write_text("word")
    listed, found = call("list_files"), call("search_files", pattern="word")
    assert (len(listed["files"]), len(found["matches"])) == (300, 100)
    assert "There are more" in listed["note"] and "There are more" in found["note"]


@pytest.mark.parametrize("limit", ["SECONDS", "MOST_ENTRIES"])
def test_a_walk_is_bounded(
    call: Caller, work: Path, monkeypatch: pytest.MonkeyPatch, limit: str
) -> None:
    (work / "f").write_text("word")
    monkeypatch.setattr(f"_workdir.{limit}", 0)
    assert "Stopped after 0" in call("search_files", pattern="word")["note"]


def test_no_pattern_hangs_the_search(call: Caller, work: Path) -> None:
    (work / "f").write_text("a" * 5000 + "!")
    assert call("search_files", pattern="^(a+)+$") == {"matches": []}
    assert "size limit" in call("search_files", pattern="((a{999}){999}){999}")["error"]
    assert "unclosed group" in call("search_files", pattern="print(")["error"]
