"""Notices when a hook, such as a formatter, rewrites a file that the model has just written.

A write is refused if the file has changed since the model saw it. A hook's change is no reason for
that, so the model is shown the change, and it counts as seen.
"""

import difflib
import os
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from agent_cli.files.secret_files import is_secret
from agent_cli.tooling.context import CallContext
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact

_MAX_FILE_BYTES = 20_000_000
_MAX_COMPARED_LINES = 5_000
_MAX_DIFF_CHARACTERS = 4_000


@quick_dataclass
class Rewrite:
    path: str
    record: str
    """The file's new entry in `ToolMessage.files_seen`."""
    note: str


class WrittenFiles:
    """The files that a call has written, as they are before the hooks run. Its methods block."""

    def __init__(self, files_seen: Mapping[str, str], context: CallContext) -> None:
        self._records = files_seen
        self._context = context
        self._before: dict[str, bytes] = {}
        for path, record in files_seen.items():
            content = _read(Path(path))
            # If they differ already, someone else has changed the file, which must not be excused.
            if content is not None and record.startswith(_digest(content)):
                self._before[path] = content

    def rewrites(self) -> list[Rewrite]:
        found = []
        for path, before in self._before.items():
            after = _read(Path(path))
            if after is not None and after != before:
                record = self._records[path].replace(_digest(before), _digest(after))
                found.append(Rewrite(path, record, self._describe(Path(path), before, after)))
        return found

    def _describe(self, path: Path, before: bytes, after: bytes) -> str:
        name = os.path.relpath(path, self._context.environment.cwd)
        may_show = self._context.restrictions.may_read(path) and not is_secret(
            path, self._context.environment
        )
        if may_show and (diff := _short_diff(before, after)):
            return f"A hook then changed {name}:\n{diff}"
        return f"A hook then changed {name}. Read it again before you rely on its exact text."


def _short_diff(before: bytes, after: bytes) -> str:
    """The change as a unified diff, or "" if that would be long."""
    old_lines = before.decode(errors="replace").splitlines()
    new_lines = after.decode(errors="replace").splitlines()
    if max(len(old_lines), len(new_lines)) > _MAX_COMPARED_LINES:
        return ""
    lines = list(difflib.unified_diff(old_lines, new_lines, lineterm="", n=1))
    diff = "\n".join(lines[2:])  # The first two would name the files.
    return redact(diff) if len(diff) <= _MAX_DIFF_CHARACTERS else ""


def _read(path: Path) -> bytes | None:
    try:
        is_readable = path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES
        return path.read_bytes() if is_readable else None
    except OSError:
        return None


def _digest(content: bytes) -> str:
    """The digest that the bundled file tools record."""
    return sha256(content).hexdigest()[:32]
