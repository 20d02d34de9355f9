"""Walks a directory tree, without following links, and says what it leaves out."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.git import run_git
from agent_cli.system.environment import Environment
from agent_cli.system.placeholders import is_placeholder, really_exists

GENERATED_DIRECTORIES = frozenset(
    {".venv", "venv", ".tox", "node_modules"}
    | {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
"""Installed packages and caches, which count as ignored unless git tracks them."""
_REPOSITORY_DIRECTORIES = frozenset({".git", ".hg", ".svn"})
# This reads no file's content, so it runs no filter. A tracked file is never among the `others`.
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")

Entry = os.DirEntry[str]


class LeftOut(StrEnum):
    IGNORED = "ignored"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class GitIgnore:
    """Asks git which files it ignores."""

    environment: Environment
    writable: Sequence[Path]
    """Git is never run from these directories."""
    seconds: float = 5

    def ignored_in(self, root: Path, below: Path | None = None) -> set[str]:
        """The files and whole directories that git ignores, by absolute path. Raises AgentError."""
        return self._ask(root, below or root, [])

    def clutter_in(self, root: Path, below: Path) -> set[str] | None:
        """Those and the generated directories. `root` needs no repository. None if git fails."""
        generated = [f"--exclude={name}/" for name in GENERATED_DIRECTORIES]
        try:
            if really_exists(root / ".git"):
                return self._ask(root, below, generated)
            with tempfile.TemporaryDirectory() as empty_repository:
                Path(empty_repository, "objects").mkdir()
                Path(empty_repository, "refs").mkdir()
                Path(empty_repository, "HEAD").write_text("ref: refs/heads/main\n")
                return self._ask(root, below, generated, f"--git-dir={empty_repository}")
        except AgentError:
            return None

    def _ask(self, root: Path, below: Path, options: Sequence[str], *git_options: str) -> set[str]:
        arguments = [*git_options, "--literal-pathspecs", *_LIST_IGNORED, *options]
        arguments += ["--", str(below.relative_to(root))]
        listing = run_git(root, arguments, self.environment, self.writable, timeout=self.seconds)
        names = {name.rstrip("/") for name in os.fsdecode(listing).split("\0") if name}
        # A directory that is listed along with its files is not ignored; only they are.
        names -= {name.rpartition("/")[0] for name in names}
        return {f"{str(root).rstrip('/')}/{name}" for name in names}


def walk(
    top: Path,
    *,
    ignore: GitIgnore | None = None,
    skip: Callable[[Entry], bool] = lambda entry: False,
    on_left_out: Callable[[str, LeftOut], None] = lambda path, reason: None,
) -> Iterator[Entry]:
    """The files, links and directories below `top`, breadth first and by name.

    Args:
        ignore: Leaves out what git ignores, generated directories and git's own. What is in an
            ignored `top` is wanted, since it was named.
        skip: An entry for which this is true is neither given nor entered.
        on_left_out: Is told of what was ignored, and of a directory that cannot be listed.

    Raises:
        OSError: `top` itself cannot be listed.
    """
    clutter = _clutter_below(top, ignore) if ignore else None
    return _walk(top, clutter, ignore, skip, on_left_out)


def _walk(
    top: Path,
    clutter: set[str] | None,
    ignore: GitIgnore | None,
    skip: Callable[[Entry], bool],
    on_left_out: Callable[[str, LeftOut], None],
) -> Iterator[Entry]:
    pending = deque([(str(top), clutter)])
    while pending:
        directory, clutter = pending.popleft()
        is_top = directory == str(top)
        try:
            with os.scandir(directory) as scan:
                entries = sorted(scan, key=attrgetter("name"))
        except OSError:
            if is_top:
                raise
            on_left_out(directory, LeftOut.UNREADABLE)
            continue
        if ignore and not is_top and _has_own_rules(entries, clutter):
            clutter = ignore.clutter_in(Path(directory), Path(directory))
        for entry in entries:
            is_directory = entry.is_dir(follow_symlinks=False)
            if skip(entry) or (ignore and is_directory and _is_not_the_users(entry)):
                continue
            if clutter is None:
                is_ignored = ignore and is_directory and entry.name in GENERATED_DIRECTORIES
            else:
                is_ignored = entry.path in clutter
            if is_ignored:
                on_left_out(entry.path, LeftOut.IGNORED)
                continue
            if is_directory:
                pending.append((entry.path, clutter))
            yield entry


def _is_not_the_users(directory: Entry) -> bool:
    return directory.name in _REPOSITORY_DIRECTORIES or is_placeholder(Path(directory))


def _has_own_rules(entries: list[Entry], clutter: set[str] | None) -> bool:
    marks = (".git", ".gitignore") if clutter is None else (".git",)
    return any(entry.name in marks and really_exists(Path(entry)) for entry in entries)


def _clutter_below(top: Path, ignore: GitIgnore) -> set[str] | None:
    """None where no rules apply."""
    root = _find_rules_root(top)
    clutter = ignore.clutter_in(root, top) if root else None
    if clutter is None or really_exists(top / ".git"):
        return clutter
    if any(str(directory) in clutter for directory in (top, *top.parents)):
        return None
    # Whoever names a directory in which all but a `.gitkeep` is ignored wants what is in it.
    visible = _walk(top, clutter, ignore, lambda entry: entry.name[0] == ".", lambda *left: None)
    has_ordinary_file = any(not entry.is_dir(follow_symlinks=False) for entry in visible)
    return clutter if has_ordinary_file else None


def _find_rules_root(top: Path) -> Path | None:
    """The repository that holds `top`, or else the highest directory with a `.gitignore`."""
    highest = None
    for directory in [top, *top.parents]:
        if really_exists(directory / ".git"):
            return directory
        if os.path.lexists(directory / ".gitignore"):
            highest = directory
    return highest
