"""Reads the AGENTS.md files that tell the model how to work in a directory."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import Warn
from agent_cli.files.secret_files import looks_secret
from agent_cli.project.files import follow_inside, is_file, read_start
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

MAX_FILE_CHARACTERS = 32_000
MAX_TOTAL_CHARACTERS = 64_000

_NAMES = ("agents.md", "claude.md")
_LOCAL_NAME = "claude.local.md"
_MAX_IMPORT_DEPTH = 4
_CODE = r"^ {0,3}```.*?(?:^ {0,3}```|\Z)|`[^`\n]*`"
_IMPORT = r"(?<!\S)@([\w.~/][^\s`]*)"


@quick_dataclass
class Section:
    """One file's instructions under a heading, as the model gets them."""

    file: Path
    text: str


class _WaitingFile(NamedTuple):
    file: Path
    import_depth: int
    is_users: bool
    """Whether it is the user's own file or one that it imports, and not the project's."""


@quick_dataclass(kw_only=True)
class Instructions:
    """The instruction files of one project."""

    environment: Environment
    root: Path
    may_read: Callable[[Path], bool]
    warn: Warn

    def for_start(self) -> list[Section]:
        """The user's own file, and then the project's from its root to the working directory."""
        directories = [paths.config_dir(), self.root, *self._below_root(self.environment.cwd)]
        return self._read(dict.fromkeys(directories), ())

    def for_path(self, real_path: Path, shown: Collection[object]) -> list[Section]:
        """The files of the subdirectories down to this path, except those in `shown`."""
        return self._read(self._below_root(real_path), shown)

    def _below_root(self, path: Path) -> list[Path]:
        downwards = [*reversed(path.parents), path]
        return [directory for directory in downwards if self.root in directory.parents]

    def _read(self, directories: Iterable[Path], shown: Collection[object]) -> list[Section]:
        waiting = [
            _WaitingFile(file, import_depth=0, is_users=directory == paths.config_dir())
            for directory in directories
            for file in _instruction_files(directory)
        ]
        sections: list[Section] = []
        visited = set(shown)
        characters_left = MAX_TOTAL_CHARACTERS
        while waiting:
            file, depth, is_users = waiting.pop(0)
            if file in visited:
                continue
            visited.add(file)
            text = self._text_of(file, min(characters_left, MAX_FILE_CHARACTERS), is_users=is_users)
            if not text:
                continue
            characters_left = max(characters_left - len(text), 0)
            heading = self._heading(file, is_users=is_users, is_imported=depth > 0)
            sections.append(Section(file, redact(fix_surrogates(f"{heading}\n{text}"))))
            if depth < _MAX_IMPORT_DEPTH:
                imported = self._imports(text, file.parent)
                waiting[:0] = [_WaitingFile(each, depth + 1, is_users) for each in imported]
        return sections

    def _heading(self, file: Path, *, is_users: bool, is_imported: bool) -> str:
        if is_users:
            return f"The user's {file.name}:" if is_imported else "The user's instructions:"
        name = os.path.relpath(file, self.environment.cwd)
        if is_imported:
            return f"Instructions from {name}, which those above include:"
        if file.parent.name == ".claude":
            return f"Instructions from {name}, for work in the directory above it:"
        return f"Instructions from {name}, for work in its directory:"

    def _text_of(self, file: Path, limit: int, *, is_users: bool) -> str:
        """The file's text, or "" if it may not or cannot be read."""
        try:
            real = file if is_users else follow_inside(file, self.root)
            if looks_secret(Path(file.name) if is_users else real.relative_to(self.root)):
                raise OSError(None, "it may hold secrets")
            if not is_users and not (self.may_read(real) and self.may_read(file)):
                return ""
            text = read_start(real, limit + 1)
        except OSError as error:
            self.warn(f"{file} was not read: {error.strerror}.")
            return ""
        if len(text) > limit:
            self.warn(f"{file} was cut after {limit:,} characters. Shorten it.")
            text = f"{text[:limit]}\n[This file was cut after {limit:,} characters.]"
        return text.strip()

    def _imports(self, text: str, directory: Path) -> list[Path]:
        """The files that the text names as `@path`, outside code."""
        if "@" not in text:
            return []
        prose = re.sub(_CODE, "", text, flags=re.MULTILINE | re.DOTALL)
        files = []
        for name in re.findall(_IMPORT, prose):
            path = self.environment.path(name.rstrip(".,;:!?)"), directory)
            if is_file(path):
                files.append(Path(os.path.normpath(path)))
        return files


def _instruction_files(directory: Path) -> list[Path]:
    """The directory's AGENTS.md or else its CLAUDE.md, and then its CLAUDE.local.md."""
    try:
        # Reversed, so that of two names that differ only in case, the one in capitals stays.
        files = {path.name.lower(): path for path in sorted(directory.iterdir(), reverse=True)}
    except OSError:
        return []
    shared = [files[name] for name in _NAMES if name in files]
    if ".claude" in files and is_file(directory / ".claude/CLAUDE.md"):
        shared.append(directory / ".claude/CLAUDE.md")
    local = [files[_LOCAL_NAME]] if _LOCAL_NAME in files else []
    return shared[:1] + local
