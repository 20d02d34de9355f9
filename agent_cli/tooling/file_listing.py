"""Lists the files below a directory that a glob names and the rules let be read."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import translate
from itertools import islice, product
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.files.streaming import Deadline, LimitError
from agent_cli.files.tree import GitIgnore, LeftOut, walk
from agent_cli.tooling.context import current_call, working_directory
from agent_cli.tooling.file_paths import display_path, may_read, roots
from agent_cli.tooling.file_reading import page_size
from agent_cli.tooling.results import ToolResult
from agent_cli.util.text import pluralize

MAX_FILES = 300
MAX_FILES_FOR_A_SCRIPT = 100_000
MAX_GLOB_CHOICES = 100
RULES_NOTE = "Files that the user's rules keep from being read are left out."

_MAX_NAMED = 5

Filter = Callable[[str], bool]


def listing(top: Path, glob: str = "*") -> ToolResult:
    """What list_files gives for a real path that has been checked."""
    found = _Listing(top, glob)
    partial = ""
    try:
        found.fill()
    except LimitError as limit:
        partial = str(limit)
    except OSError as error:
        raise ToolError(f"Cannot list {display_path(top)}: {error.strerror}.") from None
    names = sorted(found.names)
    sizes = dict(sorted(found.sizes.items()))
    lines = [f"{name} ({sizes[name]} bytes)" if name in sizes else name for name in names]
    notes = [RULES_NOTE] if found.hides_some else []
    for reason, left_out in found.left_out.items():
        more = f" and {len(left_out) - _MAX_NAMED:,} more" if len(left_out) > _MAX_NAMED else ""
        notes.append(f"Not listed, as {reason}: {', '.join(left_out[:_MAX_NAMED])}{more}.")
    return ToolResult(
        {"files": names, "bytes": sizes},
        "\n".join(lines) or "[No files.]",
        notes=notes,
        partial=partial,
        summary=pluralize(len(names), "name"),
    )


def git_ignore() -> GitIgnore:
    """Takes git from no place that the model can write."""
    call = current_call()
    return GitIgnore(call.environment, [*roots(), *call.writable])


class _Listing:
    def __init__(self, top: Path, glob: str) -> None:
        self.names: list[str] = []
        self.sizes: dict[str, int] = {}
        self.left_out: dict[LeftOut, list[str]] = {}
        self.hides_some = False
        self._top = top
        self._matches = glob_filter(glob, top)
        self._max_names = min(page_size(MAX_FILES), MAX_FILES_FOR_A_SCRIPT)

    def fill(self) -> None:
        if not self._top.is_dir():
            self._add(str(self._top))
            return
        deadline = Deadline()
        for entry in walk(self._top, ignore=git_ignore(), on_left_out=self._leave_out):
            deadline.check()
            self._add(entry.path)

    def _add(self, path: str) -> None:
        if not self._matches(path) or not self._may_name(path):
            return
        if len(self.names) == self._max_names:
            raise LimitError("There are more. Choose a subdirectory or a glob.")
        self.names.append(name := _name(path))
        with suppress(OSError):
            if (file := Path(path)).is_file() and not file.is_symlink():
                self.sizes[name] = file.stat().st_size

    def _leave_out(self, path: str, reason: LeftOut) -> None:
        name = _name(path)
        if (name.endswith("/") or self._matches(path)) and self._may_name(path):
            self.left_out.setdefault(reason, []).append(name)

    def _may_name(self, path: str) -> bool:
        is_allowed = may_read(Path(path))
        self.hides_some |= not is_allowed
        return is_allowed


def _name(path: str) -> str:
    # Path.is_dir would raise in a directory that may be listed but not entered.
    return display_path(Path(path)) + ("/" if os.path.isdir(path) else "")  # noqa: PTH112


def glob_filter(glob: str, top: Path) -> Filter:
    """Matches a path by its name, or by its path from `top` or from the working directory."""
    if glob.startswith("!"):
        is_unwanted = glob_filter(glob.lstrip("!"), top)
        return lambda path: not is_unwanted(path)
    # In fnmatch a single star already crosses directories.
    glob = glob.removeprefix("./").replace("**/", "*")
    if not glob.strip("*"):
        return lambda path: True
    choices = list(islice(_expand_braces(glob), MAX_GLOB_CHOICES + 1))
    if len(choices) > MAX_GLOB_CHOICES:
        raise ToolError(f"The glob has over {MAX_GLOB_CHOICES} choices. Use a * for some.")
    regex = re.compile("|".join(map(translate, choices)), re.IGNORECASE)
    top_prefix = f"{top}/"
    cwd_prefix = f"{working_directory()}/"

    def matches(path: str) -> bool:
        name = path.rpartition("/")[2]
        spellings = [name, path.removeprefix(top_prefix), path.removeprefix(cwd_prefix)]
        return any(map(regex.match, spellings))

    return matches


def _expand_braces(glob: str) -> Iterator[str]:
    """Expands `*.{ts,js}` to `*.ts` and `*.js`."""
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", glob)
    # The parts at odd indexes were in braces.
    options = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    return map("".join, product(*options))
