"""Disarms what a command has created although it may not, once the command has ended.

A mount cannot keep a name from appearing at any depth. Nothing is deleted here, since the user
may have made the same file meanwhile: it gets another name.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.sandbox.mounts import Access, View, access_to
from agent_cli.sandbox.protection import git_directories
from agent_cli.sandbox.scan import Scan, covers
from agent_cli.util.text import one_line

_SUFFIX = ".refused"
_MAX_NAMED = 10
# The lines that `git init` and `git clone` write. None of them names a program.
_PLAIN_GIT_CONFIG = re.compile(
    r"""(?:[ \t]*(?: \[(?:core|user|extensions|(?:remote|branch)[ ]"[\w./-]+")\]
      | (?: repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks
          | precomposeunicode|objectformat|refstorage|name|email|url|fetch|remote|merge|tagopt
        ) [ ]=[ ] [^\\\n]* )? \n)*+""",
    re.VERBOSE | re.IGNORECASE,
)


@contextmanager
def disarming(scan: Scan, view: View, *, only_repositories: bool) -> Iterator[None]:
    """After the block, rename new files that rules forbid, and repositories that would run code.

    Raises ToolError if there were any, unless the block was interrupted or has failed.
    """
    try:
        yield
    finally:
        sentences = _disarm(scan, view, only_repositories)
    if sentences:
        raise ToolError(" ".join(["The command ran, but created what it may not.", *sentences]))


def _disarm(scan: Scan, view: View, only_repositories: bool) -> list[str]:
    repositories = []
    forbidden = []
    for entry in scan.created():
        if entry.name == ".git":
            if _can_run_code(Path(entry), view):
                repositories.append(Path(entry))
        elif scan.unwritable and not only_repositories and not entry.name.endswith(_SUFFIX):
            is_file = not entry.is_dir(follow_symlinks=False)
            is_open = is_file and access_to(Path(entry), view.mounts) is Access.WRITABLE
            if is_open and covers(scan.unwritable, entry.path, is_directory=False):
                forbidden.append(Path(entry))
    sentences = []
    if forbidden:
        sentences.append(f"A rule forbids writing these files: {_rename(forbidden)}.")
    if repositories:
        sentences.append(
            "These repositories have hooks or settings with which git would run code outside the "
            f"sandbox: {_rename(repositories)}."
        )
    return sentences


def _can_run_code(dot_git: Path, view: View) -> bool:
    if dot_git.is_symlink():
        return True
    for repository in git_directories(dot_git.parent):
        if access_to(repository, view.mounts) is Access.WRITABLE:
            try:
                if repository != dot_git or any(_signs_of_code(repository)):
                    return True
            except (OSError, ValueError):
                return True
    return False


def _signs_of_code(repository: Path) -> Iterator[bool]:
    yield any(path.is_symlink() for path in repository.iterdir())
    yield any(os.path.lexists(repository / name) for name in ("commondir", "modules"))
    if (repository / "hooks").is_dir():
        yield any(hook.suffix != ".sample" for hook in (repository / "hooks").iterdir())
    if (repository / "config").is_file():
        yield not _PLAIN_GIT_CONFIG.fullmatch((repository / "config").read_text())


def _rename(paths: list[Path]) -> str:
    """Give each path an unused name that ends in the suffix, and say what became of it."""
    outcomes = []
    for path in paths:
        target = path.with_name(path.name + _SUFFIX)
        if os.path.lexists(target):
            target = path.with_name(f"{path.name}.{os.urandom(4).hex()}{_SUFFIX}")
        try:
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(path.parent.stat().st_mode | 0o700)
            path.rename(target)
            outcomes.append(f"{one_line(str(path), 200)} (renamed to {one_line(target.name, 80)})")
        except OSError as error:
            outcomes.append(f"{one_line(str(path), 200)} (not renamed: {error.strerror})")
    unnamed = len(outcomes) - _MAX_NAMED
    return ", ".join(outcomes[:_MAX_NAMED]) + (f" and {unnamed:,} more" if unnamed > 0 else "")
