"""Describes what turns did to files: as a list with line counts, and as a unified diff."""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher, unified_diff
from typing import Literal, NamedTuple

from agent_cli.undo import worktree
from agent_cli.undo.change_log import ChangeLog, Origin
from agent_cli.undo.worktree import FileState
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import pluralize, printable

MAX_DIFF_LINES = 10_000  # Past this, difflib may take minutes.
MAX_RENAME_COMPARISONS = 400
MIN_RENAME_SIMILARITY = 0.5

Kind = Literal["added", "changed", "deleted", "renamed"]


@quick_dataclass
class ChangedFile:
    """A file that one or more turns changed. Paths in the project start from its root."""

    path: str
    kind: Kind
    lines_added: int | None
    """None if the file is binary or too long to compare, as is `lines_removed`."""
    lines_removed: int | None
    old_path: str | None = None
    """The former path of a renamed file."""
    diff: str = ""
    """The unified diff of this file."""


class _Edit(NamedTuple):
    """A run of changes to a file, with no edit by the user among them."""

    old_path: bytes
    path: bytes
    old: FileState
    new: FileState


def changed_files(
    log: ChangeLog, turns: Sequence[str], name: Callable[[bytes], str], under: bytes | None
) -> list[ChangedFile]:
    """Compare the files of these turns, given oldest first, or only those at or under a path."""
    files: dict[bytes, ChangedFile] = {}
    for edit in _pair_renames(log, _edits(log, turns)):
        if under and not (_is_under(edit.path, under) or _is_under(edit.old_path, under)):
            continue
        file = _compare(log, edit, name)
        files[edit.path] = _merge(files[edit.path], file) if edit.path in files else file
    return [files[path] for path in sorted(files)]


def summary(files: Sequence[ChangedFile]) -> str:
    """A line with the totals, and then a line for each file."""
    added = sum(file.lines_added or 0 for file in files)
    removed = sum(file.lines_removed or 0 for file in files)
    lines = [f"{pluralize(len(files), 'file')} changed, +{added:,} -{removed:,}"]
    for file in files:
        name = display_name(file.path)
        if file.old_path:
            name = f"{display_name(file.old_path)} -> {name}"
        if file.lines_added or file.lines_removed:
            name += f"  +{file.lines_added:,} -{file.lines_removed:,}"
        lines.append(f"  {file.kind:<8} {name}")
    return "\n".join(lines)


def display_name(name: str) -> str:
    """A file name on one printable line, so that it cannot pass for another file's."""
    return printable(name.replace("\n", "\\n"))


def _is_under(path: bytes, directory: bytes) -> bool:
    return path == directory or directory in worktree.ancestors(path)


def _edits(log: ChangeLog, turns: Sequence[str]) -> list[_Edit]:
    """Join the changes that follow on from each other. A gap between two is the user's work."""
    history: dict[bytes, list[_Edit]] = {}
    for turn in turns:
        for path, old, new, origin in (*log.earlier_changes(turn), *log.changes(turn)):
            if origin not in (Origin.TOOL, Origin.MOVED_IN):
                continue
            edit = _Edit(path, path, _without_directory(old), _without_directory(new))
            edits = history.setdefault(path, [])
            if edits and edits[-1].new == edit.old:
                edit = edit._replace(old=edits.pop().old)
            if edit.old != edit.new:
                edits.append(edit)
    return [edit for edits in history.values() for edit in edits]


def _without_directory(state: FileState) -> FileState:
    return FileState() if state.is_directory else state


def _pair_renames(log: ChangeLog, edits: list[_Edit]) -> list[_Edit]:
    """Replace each deletion and addition of the same or similar content with one rename."""
    deleted = [edit for edit in edits if not edit.new.exists]
    added = [edit for edit in edits if not edit.old.exists]
    sources = _identical_sources(deleted, added)
    paired = set(sources.values())
    deleted = [edit for edit in deleted if edit not in paired]
    added = [edit for edit in added if edit not in sources]
    if 0 < len(deleted) * len(added) <= MAX_RENAME_COMPARISONS:
        sources |= _similar_sources(log, deleted, added)
    paired = set(sources.values())
    result = []
    for edit in edits:
        if edit in sources:
            result.append(edit._replace(old_path=sources[edit].path, old=sources[edit].old))
        elif edit not in paired:
            result.append(edit)
    return result


def _identical_sources(deleted: list[_Edit], added: list[_Edit]) -> dict[_Edit, _Edit]:
    by_digest: dict[bytes, list[_Edit]] = {}
    for edit in deleted:
        by_digest.setdefault(edit.old.digest, []).append(edit)
    sources = {}
    for edit in added:
        candidates = by_digest.get(edit.new.digest)
        if candidates and candidates[0].path != edit.path:
            sources[edit] = candidates.pop(0)
    return sources


def _similar_sources(
    log: ChangeLog, deleted: list[_Edit], added: list[_Edit]
) -> dict[_Edit, _Edit]:
    candidates = {edit: _lines(log, edit.old) or [] for edit in deleted}
    sources = {}
    for edit in added:
        lines = _lines(log, edit.new)
        if not lines:
            continue
        similarity = {
            source: SequenceMatcher(None, old_lines, lines).quick_ratio()
            for source, old_lines in candidates.items()
            if source.path != edit.path
        }
        best = max(similarity, key=similarity.__getitem__, default=None)
        if best and similarity[best] >= MIN_RENAME_SIMILARITY:
            sources[edit] = best
            del candidates[best]
    return sources


def _compare(log: ChangeLog, edit: _Edit, name: Callable[[bytes], str]) -> ChangedFile:
    kind = _kind(edit)
    path = name(edit.path)
    old_path = name(edit.old_path) if kind == "renamed" else None
    new_name = display_name(path)
    old_name = display_name(old_path or path)
    header = f"Renamed {old_name} to {new_name}\n" if old_path else ""
    if edit.old.exists and edit.new.exists and edit.old.mode != edit.new.mode:
        modes = f"{stat.filemode(edit.old.mode)} to {stat.filemode(edit.new.mode)}"
        header += f"Mode of {new_name}: {modes}\n"
    if edit.old.digest == edit.new.digest:
        return ChangedFile(path, kind, 0, 0, old_path, header)

    old_label = f"a/{old_name}" if edit.old.exists else os.devnull
    new_label = f"b/{new_name}" if edit.new.exists else os.devnull
    old_lines = _lines(log, edit.old)
    new_lines = _lines(log, edit.new)
    if old_lines is None or new_lines is None:
        header += f"Binary or long files {old_label} and {new_label} differ\n"
        return ChangedFile(path, kind, None, None, old_path, header)

    header += f"--- {old_label}\n+++ {new_label}\n"
    hunks = list(unified_diff(old_lines, new_lines))[2:]
    added = sum(line.startswith("+") for line in hunks)
    removed = sum(line.startswith("-") for line in hunks)
    return ChangedFile(path, kind, added, removed, old_path, header + "".join(hunks))


def _kind(edit: _Edit) -> Kind:
    if edit.old_path != edit.path:
        return "renamed"
    if not edit.old.exists:
        return "added"
    return "changed" if edit.new.exists else "deleted"


def _merge(first: ChangedFile, second: ChangedFile) -> ChangedFile:
    """One entry for a file that the user edited between two of the model's edits."""
    base = second if second.kind == "deleted" or first.kind == "deleted" else first
    return replace(
        base,
        lines_added=_add(first.lines_added, second.lines_added),
        lines_removed=_add(first.lines_removed, second.lines_removed),
        diff=first.diff + second.diff,
    )


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def _lines(log: ChangeLog, state: FileState) -> list[str] | None:
    """The lines of a stored file, or None if it is missing from the store, binary or too long."""
    content = log.contents.load(state)
    if content is None or b"\0" in content or content.count(b"\n") > MAX_DIFF_LINES:
        return None
    *complete, rest = content.decode(errors="backslashreplace").split("\n")
    lines = [f"{line}\n" for line in complete]
    if rest:
        lines.append(f"{rest}\n\\ No newline at end of file\n")
    return lines
