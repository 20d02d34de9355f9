import os
import random
import subprocess

import pytest


def lay(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


def searched(call, **arguments):
    found = call("search_files", pattern="word", **arguments)
    return [match.partition(":")[0] for match in found["matches"]]


@pytest.fixture(autouse=True)
def no_global_ignores(tmp_path, monkeypatch):
    for name in "HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))


def test_walking_passes_over_links_pipes_and_caches(call, work):
    lay(work, dict.fromkeys(["src/deep/a.py", "node_modules/b.py", "../other.py"], "word"))
    for link, target in {"up": "..", "loop": "loop", "out.py": "../other.py"}.items():
        (work / link).symlink_to(target)
    os.mkfifo(work / "pipe")
    assert searched(call) == ["src/deep/a.py"]
    listed = "loop node_modules/ out.py pipe src/ src/deep/ src/deep/a.py up/"
    assert call("list_files") == {"files": listed.split(), "bytes": {"src/deep/a.py": 4}}
    assert call("list_files", path="node_modules")["files"] == ["node_modules/b.py"]


@pytest.mark.parametrize("glob", ["A.*", "**/a.py", "src/**/*.py", "*.PY", "./src/deep/a.py"])
def test_a_glob_means_the_same_to_both(call, work, glob):
    lay(work, dict.fromkeys(["src/deep/a.py", "src/b.md", "src/ignored.py"], "word"))
    lay(work, {".gitignore": "ignored.py"})
    assert call("list_files", glob=glob)["files"] == searched(call, glob=glob) == ["src/deep/a.py"]


@pytest.mark.parametrize("seed", range(12))
def test_what_is_ignored_is_what_git_ignores(call, work, monkeypatch, seed):
    chance = random.Random(seed)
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
    ]
    directories = ["", "a/", "a/b/", "a/gen/", "a/b/gen/", "gen/"]
    git("init", "-q")
    lay(work, {d + name: "word" for d in directories for name in ("x.log", "y.py", "kept")})
    for name in ".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude":
        lay(work, {name: chance.choice(["\n", "\r\n"]).join(chance.sample(rules, 2))})
    lay(work, {"../.gitignore": "*"})
    for start in work, work / "a":
        monkeypatch.chdir(start)
        expected = sorted(git("ls-files", "--others", "--exclude-standard").split())
        assert list(call("list_files")["bytes"]) == expected
        assert searched(call) == [name for name in expected if "gitignore" not in name]


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("rule", ["build/", "build/*\n!build/.gitkeep", "build/**", "*.o"])
def test_what_is_named_is_searched_though_ignored(call, work, rule, in_git):
    lay(work, {".gitignore": rule, "a": "word", "build/.gitkeep": "", "build/deep/b.o": "word"})
    if in_git:
        git("init", "-q")
    assert searched(call) == ["a"]
    for path in "build", "build/deep", "build/deep/b.o":
        assert searched(call, path=path) == ["build/deep/b.o"]
        assert "build/deep/b.o" in call("list_files", path=path)["files"]


def test_a_long_listing_gives_the_nearest(call, work):
    lay(work, {"z": "", **{f"a/{number}": "" for number in range(301)}})
    listed = call("list_files")
    assert len(listed["files"]) == 300 and "z" in listed["files"]
    assert "There are more" in listed["note"]


@pytest.mark.parametrize("context", [0, 2])
@pytest.mark.parametrize(("files", "lines"), [(1, 4321), (301, 1), (40, 7), (2, 51), (2, 50)])
def test_all_matches_count_and_the_first_and_last_show(call, work, files, lines, context):
    lay(work, {f"{number:03}": "word\n.\n.\n.\n.\n.\n" * lines for number in range(files)})
    every = [f"{file:03}:{6 * line + 1}: word" for file in range(files) for line in range(lines)]
    found, each = call("search_files", pattern="word", context=context), 50 // (context + 1)
    shown = [line for line in found["matches"] if "word" in line]
    assert (found["total"], shown) == (len(every), every[:each] + every[-each:])
    assert ("note" in found) == (shown != every)


def test_context_stays_in_its_file(call, work):
    lay(work, {"a": "1\n2\n3:4:\nword", "b": "1\n2\nword\n4\n5\n", "c": "word\n"})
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
    lay(work, {"f": "\n".join(lines)})
    assert call("search_files", pattern=pattern)["matches"] == [
        f"f:{number}: {lines[number - 1]}" for number in numbers
    ]


@pytest.mark.parametrize("pattern", ["k\xf6ln", "Ko\u0308ln$"])
def test_a_word_is_found_in_either_normal_form(call, work, pattern):
    lay(work, {"a": "K\xf6ln", "b": "Ko\u0308ln", "c": "Koln"})
    assert call("search_files", pattern=pattern)["total"] == 2


def test_binary_files_are_never_shown(call, work):
    (work / "program").write_bytes(b"word\n\0")
    (work / "wide").write_text("word\n", "utf-16")
    assert searched(call) == []
    assert "binary" in call("search_files", pattern="word", path="program")["note"]


@pytest.mark.parametrize("name", ["search_files", "list_files"])
def test_a_walk_is_bounded(call, work, monkeypatch, name):
    lay(work, {"f": "word"})
    monkeypatch.setattr("_reading.SECONDS", 0)
    arguments = {"pattern": "word"} if name == "search_files" else {}
    assert "Stopped after 0" in call(name, **arguments)["note"]


def test_no_pattern_hangs_the_search(call, work):
    lay(work, {"f": "a" * 5000 + "!"})
    assert call("search_files", pattern="^(a+)+$") == {"matches": [], "total": 0}
    assert "size limit" in call("search_files", pattern="((a{999}){999}){999}")["error"]
    assert "unclosed group" in call("search_files", pattern="print(")["error"]
