import os
import random
import subprocess
from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter


def write_files(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


def files_found(call, **arguments):
    found = call("search_files", pattern="word", **arguments)
    return [match.partition(":")[0] for match in found["matches"]]


@pytest.fixture(autouse=True)
def no_global_ignores(tmp_path, monkeypatch):
    for name in "HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))


def test_the_walk_skips_links_pipes_and_caches(call, work):
    write_files(work, dict.fromkeys(["src/deep/a.py", "node_modules/b.py", "../other.py"], "word"))
    for link, target in {"up": "..", "loop": "loop", "out.py": "../other.py"}.items():
        (work / link).symlink_to(target)
    os.mkfifo(work / "pipe")
    assert files_found(call) == ["src/deep/a.py"]
    listed = "loop out.py pipe src/ src/deep/ src/deep/a.py up/"
    assert call("list_files") == {
        "files": listed.split(),
        "bytes": {"src/deep/a.py": 4},
        "note": "Not listed, as ignored: node_modules/.",
    }
    skipped = "loop (link), out.py (link), up (link), node_modules (ignored)"
    assert call("search_files", pattern="word")["skipped"] == skipped
    assert call("list_files", path="node_modules")["files"] == ["node_modules/b.py"]


@pytest.mark.parametrize("glob", ["A.*", "**/a.py", "src/**/*.py", "*.PY", "./src/deep/a.py"])
def test_a_glob_means_the_same_in_listing_and_search(call, work, glob):
    write_files(work, dict.fromkeys(["src/deep/a.py", "src/b.md", "src/ignored.py"], "word"))
    write_files(work, {".gitignore": "ignored.py"})
    assert (
        call("list_files", glob=glob)["files"] == files_found(call, glob=glob) == ["src/deep/a.py"]
    )


@pytest.mark.parametrize("seed", range(10))
def test_what_is_ignored_is_what_git_ignores(call, work, monkeypatch, seed):
    rng = random.Random(seed)
    rules = [
        "*.log",
        "!x.log",
        "gen/",
        "!gen/",
        "/y.py",
        "b/*.py",
        "a/b/y.py",
        "**/gen/*",
        "# y.py",
        *("gen/**", "!*/", "!a/b", "!b", "a/**/x.log", "[x-y].???  ", "y.py/", "*/gen/", "!\\y.py"),
    ]
    directories = ["", "a/", "a/b/", "a/gen/", "a/b/gen/", "gen/"]
    git("init", "-q")
    write_files(work, {d + name: "word" for d in directories for name in ("x.log", "y.py", "kept")})
    for name in ".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude":
        write_files(work, {name: rng.choice(["\n", "\r\n"]).join(rng.sample(rules, 3))})
    write_files(work, {"../.gitignore": "*"})
    for start in work, work / "a":
        monkeypatch.chdir(start)
        expected = sorted(git("ls-files", "--others", "--exclude-standard").split())
        assert list(call("list_files")["bytes"]) == expected
        assert files_found(call) == [name for name in expected if "gitignore" not in name]


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("rule", ["build/", "build/*\n!build/.gitkeep", "build/**", "*.o"])
def test_an_ignored_path_is_searched_when_it_is_named(call, work, rule, in_git):
    write_files(
        work, {".gitignore": rule, "a": "word", "build/.gitkeep": "", "build/deep/b.o": "word"}
    )
    if in_git:
        git("init", "-q")
    assert files_found(call) == ["a"]
    for path in "build", "build/deep", "build/deep/b.o":
        assert files_found(call, path=path) == ["build/deep/b.o"]
        assert "build/deep/b.o" in call("list_files", path=path)["files"]


def test_a_long_listing_gives_the_nearest(call, work):
    write_files(work, {"z": "", **{f"a/{number}": "" for number in range(301)}})
    listed = call("list_files")
    assert len(listed["files"]) == 300 and "z" in listed["files"]
    assert "There are more" in listed["note"]


@pytest.mark.parametrize("context", [0, 2])
@pytest.mark.parametrize(("files", "lines"), [(1, 4321), (301, 1), (40, 7), (2, 51), (2, 50)])
def test_all_matches_count_and_the_first_and_last_show(call, work, files, lines, context):
    write_files(work, {f"{number:03}": "word\n.\n.\n.\n.\n.\n" * lines for number in range(files)})
    every = [f"{file:03}:{6 * line + 1}: word" for file in range(files) for line in range(lines)]
    found, each = call("search_files", pattern="word", context=context), 50 // (context + 1)
    shown = [line for line in found["matches"] if "word" in line]
    assert (found["total"], shown) == (len(every), every[:each] + every[-each:])
    assert ("note" in found) == (shown != every)


def test_context_stays_in_its_file(call, work):
    write_files(work, {"a": "1\n2\n3:4:\nword", "b": "1\n2\nword\n4\n5\n", "c": "word\n"})
    assert call("search_files", pattern="word", context=1) == {
        "matches": ["a-3- 3:4:", "a:4: word", "b-2- 2", "b:3: word", "b-4- 4", "c:1: word"],
        "total": 3,
    }


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("^$", [2]),
        ("$", [1, 2, 3]),
        ("", [1, 2, 3]),
        ("--flag", [1]),
        ("ärger", [3]),
        ("(?-i)ä", []),
    ],
)
def test_odd_patterns(call, work, pattern, numbers):
    lines = ["--flag", "", "ÄRGER"]
    write_files(work, {"f": "\n".join(lines)})
    assert call("search_files", pattern=pattern)["matches"] == [
        f"f:{number}: {lines[number - 1]}" for number in numbers
    ]


@pytest.mark.parametrize("pattern", ["k\xf6ln", "Ko\u0308ln$"])
def test_a_word_is_found_in_either_normal_form(call, work, pattern):
    write_files(work, {"a": "K\xf6ln", "b": "Ko\u0308ln", "c": "Koln"})
    assert call("search_files", pattern=pattern)["total"] == 2


def test_binary_files_are_never_shown(call, work):
    (work / "program").write_bytes(b"word\n\0")
    assert call("search_files", pattern="word")["skipped"] == "program (binary)"
    assert "binary" in call("search_files", pattern="word", path="program")["error"]


@pytest.mark.parametrize("name", ["search_files", "list_files"])
def test_a_walk_is_bounded(call, work, monkeypatch, name):
    write_files(work, {"f": "word"})
    monkeypatch.setattr("agent_cli.files.streaming.MAX_SECONDS", 0)
    arguments = {"pattern": "word"} if name == "search_files" else {}
    assert "Stopped after 0" in call(name, **arguments)["note"]


def test_no_pattern_hangs_the_search(call, work):
    write_files(work, {"f": "a" * 5000 + "!"})
    assert call("search_files", pattern="^(a+)+$") == {"matches": [], "total": 0}
    assert "size limit" in call("search_files", pattern="((a{999}){999}){999}")["error"]
    assert "unclosed group" in call("search_files", pattern="print(")["error"]


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"^\w+$", r"\bärger\b", r"\d", "ΟΔΟΣ", r"\p{Greek}", r"\<ab\>", "(?x) a b", "(?-i)Ä"),
        *("^$", "b$", "^a", r"\Aab", r"ab\z", "(?-m)^ab", r"\s$", r"b\sa", "(?s)b.a", "[^a-z]$"),
        *("", "a.b", r"b\n", r"\r", r"\x00", r"\W", "^.{2}$", r"\bab|\B1"),
    ],
)
def test_a_tree_gives_what_its_lines_give_one_by_one(call, work, pattern):
    rng = random.Random(pattern)
    words = ["ab", "ab ", "", "Ärger", "verärgert", "٣", "οδος", "aéb", "x ab 1"]
    fits = TypeAdapter(Annotated[str, Field(pattern=f"(?i){pattern}")]).validator.isinstance_python
    every = []
    for number in range(200):
        lines, end = (
            rng.choices(words, k=5) + ["9" * 200] * (number % 4),
            rng.choice(["\n", "\r\n"]),
        )
        text = rng.choice(["", "\ufeff"]) + end.join(lines)
        text += rng.choice([end, ""]) if lines[-1] else end
        (work / f"{number:03}").write_bytes(text.encode())
        every += [f"{number:03}:{n}: {line}" for n, line in enumerate(lines, 1) if fits(line)]
    found = call("search_files", pattern=pattern)
    assert (found["total"], found["matches"]) == (len(every), every[:50] + every[50:][-50:])


def test_context_holds_anywhere_in_a_long_file(call, work):
    lines = [f"{number}{'.' * 9000}" for number in range(1, 61)]
    write_files(work, {"f": "\n".join(lines)})
    for number in range(1, 61):
        call("search_files", pattern=rf"^{number}\.", context=9)
        assert call.last.text.split("\n")[:-1] == [
            f"f{':-'[n != number]}{n}{':-'[n != number]} …{line[:300]}…"
            for n, line in enumerate(lines, 1)
            if abs(n - number) <= 9
        ]


def test_the_more_a_pattern_repeats_the_shorter_a_line_must_be(call, work):
    write_files(work, {"f": "word" * 100_000})
    assert call("search_files", pattern=r"\x{9999}|.{0,300}d$", path="f")["total"] == 1
    assert "too long" in call("search_files", pattern="(.{0,99}){30}x", path="f")["error"]
    assert "over 5,000 times" in call("search_files", pattern="(.{0,99}){99}x")["error"]


def test_a_link_to_a_file_is_searched_as_read_file_would_read_it(call, work):
    write_files(
        work, dict.fromkeys(["node_modules/a", "node_modules/plan", "node_modules/.env"], "word")
    )
    for link, target in {"a": "a", "b": "plan", "c": ".env", "d": "gone", "e": "."}.items():
        (work / link).symlink_to(f"node_modules/{target}")
    with call.directly(may_read=lambda path: path.name != "plan") as tools:
        found = tools["search_files"]("word").value
    assert (found["matches"], found["total"]) == (["a:1: word"], 1)
    assert found["skipped"] == "c (secret), d (link), e (link), node_modules (ignored)"


def test_the_global_ignore_file_and_a_worktrees_exclude_file_count(call, work, monkeypatch):
    config = "[user]\nname=a\nemail=a@example.com\n[core]\n\texcludesFile = ~/ignored\n"
    write_files(work.parent, {"home/.gitconfig": config, "home/ignored": "/a"})
    git("init", "-q")
    git("commit", "--allow-empty", "-m", "Start")
    git("worktree", "add", "tree")
    write_files(work, {".git/info/exclude": "b", ".gitignore": "c"})
    write_files(work / "tree", dict.fromkeys("abc", "word"))
    assert files_found(call) == ["tree/c"]
    monkeypatch.chdir(work / "tree")
    assert files_found(call) == ["c"]


def test_malformed_ignore_rules_are_skipped(call, work):
    rules = ["[z-a]", "!", "/", "x\\", "{c,d}", *(f"*.{n}*" for n in range(3000))]
    write_files(work, {".gitignore": "\ufeff" + "\n".join(rules)})
    write_files(work, dict.fromkeys(["c", "f.2999"], "word"))
    assert files_found(call) == ["c"]


@pytest.mark.parametrize("glob", ["*.{ts,tsx}", "**/{a,b}.{ts,tsx}", "!*.md"])
def test_a_glob_can_have_braces_or_be_negated(call, work, glob):
    for name in ("a.ts", "b.tsx", "c.md"):
        (work / name).write_text("heron")
    found = call("search_files", pattern="heron", glob=glob)
    assert found["matches"] == ["a.ts:1: heron", "b.tsx:1: heron"]


def write_program(path, marker):
    write_files(path.parent, {path.name: f"#!/bin/sh\n: > '{marker}'\nexit 2"})
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("place", "runs"), [("bin", False), ("../linked", False), ("../cache", False), ("../bin", True)]
)
def test_git_is_never_taken_from_a_writable_directory(call, work, monkeypatch, place, runs):
    write_files(work, {"f": "word", ".gitignore": "", "../linked/other": ""})
    for directory in "bin", "../bin", "../cache":
        write_program(work / directory / "git", work.parent / "ran")
    (work / "../linked/git").symlink_to(work / "bin/git")
    monkeypatch.setenv("PATH", f"bin:{(work / place).resolve()}")
    call.context = {"writable": (work.parent / "cache",)}
    assert files_found(call, glob="f") == ["f"]
    assert (work.parent / "ran").exists() == runs


def test_a_repositorys_config_starts_no_program(call, work):
    git("init", "-q")
    write_program(work / "monitor", work.parent / "ran")
    git("config", "core.fsmonitor", str(work / "monitor"))
    write_files(work, {"a": "word", "b": "word", ".gitignore": "b"})
    assert files_found(call) == ["a"]
    assert not (work.parent / "ran").exists()


def test_each_project_below_a_plain_directory_has_its_own_rules(call, work):
    write_files(work, dict.fromkeys(["one/a", "one/b", "two/a", "two/b", "a"], "word"))
    write_files(work, {"one/.gitignore": "a", "two/.gitignore": "b"})
    git("init", "-q", "two")
    assert files_found(call) == ["a", "one/b", "two/a"]


def test_an_ignore_file_that_blocks_git_does_not_block_the_search(call, work):
    os.mkfifo(work / ".gitignore")
    write_files(work, {"a": "word"})
    assert files_found(call) == ["a"]


def test_count_gives_the_files_with_the_most_matches(call, work):
    write_files(work, {f"{number:03}": "word\n" for number in range(300)})
    write_files(work, {"large": "word word\n.\n" * 20_000, "none": "."})
    found = call("search_files", pattern="word", count=True)
    assert list(found["counts"].items())[:2] == [("large", 20_000), ("000", 1)]
    assert (len(found["counts"]), found["total"]) == (300, 20_300)
    assert "301 files match" in found["note"] and "matches" not in found


def test_a_tracked_file_is_searched_though_a_rule_matches_it(call, work):
    write_files(work, dict.fromkeys(["lib/a", "venv/b"], "word"))
    git("init", "-q")
    git("add", ".")
    write_files(work, {".gitignore": "lib/", "lib/new": "word", "node_modules/c": "word"})
    assert files_found(call) == ["lib/a", "venv/b"]


def test_no_matches_is_said_plainly_only_if_nothing_was_left_out(call, work):
    write_files(work, {".gitignore": "*.log", "a.py": "", "app.log": "word"})
    call("search_files", pattern="word", glob="*.py")
    assert call.last.text == "[No matches.]\n[total: 0]"
    assert call("search_files", pattern="word", glob="*.log")["skipped"] == "app.log (ignored)"
    assert call.last.text.startswith("[No matches in what was searched.]")


def test_what_is_too_much_to_name_is_counted(call, work):
    write_files(work, {f"{number}.key": "" for number in range(13)} | {"z.pdf": ""})
    skipped = call("search_files", pattern="word")["skipped"]
    assert skipped.endswith("and 4 more (3 secret, 1 document)")


def test_a_reader_with_room_gets_every_match_whole(call, work):
    write_files(work, {"f": f"word {'.' * 400}\n" * 600})
    assert call("search_files", pattern="word") and call.last.partial
    with call.directly(result_bytes=50_000_000) as tools:
        found, read = tools["search_files"]("word"), tools["read_file"]("f")
    assert found.value["matches"] == [f"f:{n}: word {'.' * 400}" for n in range(1, 601)]
    assert read.value["text"] == (work / "f").read_text()
    assert not found.partial and not read.partial
