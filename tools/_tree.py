"""Walks a directory, and leaves out what git ignores."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import translate
from itertools import groupby, islice, product
from pathlib import Path
from typing import Annotated

from _reading import Deadline, first_bytes, marked, plain
from pydantic import StringConstraints, TypeAdapter

from agent_cli import ToolError

NOT_ENTERED = {".git", ".hg", ".svn", ".venv", "venv", ".tox", "node_modules", "__pycache__"}
NOT_ENTERED |= {".mypy_cache", ".pytest_cache", ".ruff_cache"}
MOST_CHOICES = 100

Filter = Callable[[str], bool]
Rules = list[tuple[str, Filter, bool]]
"""A directory, what fits below it, and whether that is ignored. The first that fits decides."""


def regex_filter(regex: str) -> Filter:
    """Raises ValueError for a pattern that cannot be used."""
    # Python's `re` can backtrack for years. Pydantic has ripgrep's engine, which takes linear time.
    text = Annotated[str, StringConstraints(pattern=regex)]
    try:
        return TypeAdapter(text, config={"regex_engine": "rust-regex"}).validator.isinstance_python
    except Exception as error:  # Pydantic does not export the class.
        raise ValueError(str(error).splitlines()[-1].strip().removeprefix("error: ")) from None


def glob_filter(glob: str, top: Path) -> Filter:
    """Tries a full path's name, its path from the top, and its path from the working directory."""
    if glob.startswith("!"):
        unwanted = glob_filter(glob.lstrip("!"), top)
        return lambda path: not unwanted(path)
    # In fnmatch a single star already crosses directories.
    glob = glob.removeprefix("./").replace("**/", "*")
    if not glob.strip("*"):
        return lambda path: True
    if len(choices := list(islice(_choices(glob), MOST_CHOICES + 1))) > MOST_CHOICES:
        raise ToolError(f"The glob has over {MOST_CHOICES} choices. Use a * for some.")
    fits = re.compile("|".join(map(translate, choices)), re.IGNORECASE).match
    starts = f"{top}/", f"{Path.cwd()}/"
    return lambda path: any(map(fits, [path.rpartition("/")[2], *map(path.removeprefix, starts)]))


def _choices(glob: str) -> Iterator[str]:
    """`*.{ts,js}` stands for `*.ts` and `*.js`."""
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", glob)
    options = (part.split(",") if n % 2 else [part] for n, part in enumerate(parts))
    return map("".join, product(*options))


def walk(top: Path, deadline: Deadline) -> Iterator[os.DirEntry[str]]:
    """Nearest first. A link, or a directory that is ignored, is given but not entered."""
    rules: Rules = _rules(Path("/"), _global_ignore_file())
    for directory in reversed(top.parents):
        rules = _rules_in(directory, rules)
    kept = (entry for entry in _walk(top, rules, deadline) if entry.is_file(follow_symlinks=False))
    # Whoever names a directory in which all is ignored, save a `.gitkeep`, means what is in it.
    has_files = os.path.lexists(top / ".git") or any(entry.name[0] != "." for entry in kept)
    return _walk(top, rules if has_files else None, deadline)


def _walk(top: Path, inherited: Rules | None, deadline: Deadline) -> Iterator[os.DirEntry[str]]:
    waiting = deque([(str(top), inherited)])
    while waiting:
        directory, rules = waiting.popleft()
        try:
            with os.scandir(directory) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            if directory == str(top):
                raise
            continue
        if rules is not None and (".gitignore" in entries or ".git" in entries):
            rules = _rules_in(Path(directory), rules)
        for name, entry in sorted(entries.items()):
            deadline.check()
            is_directory = entry.is_dir(follow_symlinks=False)
            ignored = rules and _is_ignored(entry.path, is_directory, rules)
            if is_directory and not ignored and name not in NOT_ENTERED:
                waiting.append((entry.path, rules))
            if is_directory or not ignored:
                yield entry


def _is_ignored(path: str, is_directory: bool, rules: Rules) -> bool:
    path += "/\0d" if is_directory else "/\0f"
    for base, fits, ignored in rules:
        if fits(marked(path.removeprefix(base))):
            return ignored
    return False


def _rules_in(directory: Path, inherited: Rules) -> Rules:
    if os.path.lexists(git := directory / ".git"):
        if link := _text(git):  # A worktree or a submodule.
            git = directory / link.removeprefix("gitdir:").strip()
        exclude = git / _text(git / "commondir").strip() / "info/exclude"
        inherited = _rules(directory, exclude) + _rules(directory, _global_ignore_file())
    return _rules(directory, directory / ".gitignore") + inherited


def _rules(directory: Path, file: Path) -> Rules:
    base, rules = f"{directory}/", []
    lines = [line for line in _text(file).split("\n") if line.strip() and line[0] != "#"]
    # One expression for many lines is many times faster, but its size has a limit.
    for (negated, _), run in groupby(enumerate(lines), lambda x: (x[1][0] == "!", x[0] // 200)):
        regexes = list(filter(None, (_regex(line.removeprefix("!")) for _, line in run)))
        rules += [(base, fits, not negated) for fits in _filters(regexes)]
    return rules[::-1]


def _filters(regexes: list[str]) -> list[Filter]:
    """As few as can be, without the expressions that do not compile."""
    try:
        return [regex_filter(f"(?s){'|'.join(regexes)}")] if regexes else []
    except ValueError:
        half = len(regexes) // 2
        return _filters(regexes[:half]) + _filters(regexes[half:]) if half else []


def _regex(line: str) -> str | None:
    """None for a malformed line, which git passes over too."""
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    line = line.rstrip(" ") + " " * line.rstrip(" ").endswith("\\")
    glob = ("/" if "/" in line.rstrip("/") else "**/") + line.strip("/")
    glob += "/*" * glob.endswith("/**")
    # To pathspec a line also covers all below what it names, so `!logs/` would undo `*.log`.
    # A last part that no file can have ties the line to the entry itself, and tells its kind.
    glob += "/\0d" if line.endswith("/") else "/\0?"
    with suppress(ValueError):
        if line.strip("/") and (regex := GitIgnoreBasicPattern.pattern_to_regex(glob)[0]):
            return str(regex)
    return None


def _global_ignore_file() -> Path:
    git = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    config = f"{_text(git / 'config')}\n{_text(Path.home() / '.gitconfig')}"
    names = re.findall(r'(?im)^[ \t]*excludesfile *= *"?([^"\n#;]+)', config)
    return Path(os.path.expanduser(names[-1].strip())) if names else git / "ignore"  # noqa: PTH111


def _text(file: Path) -> str:
    with suppress(OSError, ToolError):
        return plain(first_bytes(file, 1_000_000).decode(errors="replace"))
    return ""
