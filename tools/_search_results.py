"""Runs a search, and words what it found and what it left out."""

from collections import Counter
from pathlib import Path

from _search import Search

from agent_cli import ToolError, ToolResult
from agent_cli.files.streaming import LimitError
from agent_cli.files.tree import GENERATED_DIRECTORIES
from agent_cli.messages import labelled
from agent_cli.tooling.file_listing import RULES_NOTE, glob_filter
from agent_cli.tooling.file_paths import display_path, is_secret, readable_path, require_file
from agent_cli.tooling.file_reading import page_size
from agent_cli.util.text import pluralize

MAX_MATCHES = 100
MAX_COUNTED_FILES = 300
MAX_SKIPPED = 10
MAX_NOTES = 5

_NARROW = "Narrow the pattern, path or glob."
_HINTS = {
    "document": "To search a document, give it as path. To search them all, use the tool that the "
    "user gets by starting agent with --docs DIR.",
    "ignored": "To search what is ignored, give it as path.",
}


def run_search(pattern: str, path: str, glob: str, context: int, count: bool) -> ToolResult:
    kept_at_each_end = 0 if count else page_size(MAX_MATCHES // 2 // (context + 1))
    search = Search(pattern, context, kept_at_each_end)
    top = readable_path(path)
    parts_missing = []
    try:
        if is_secret(path):
            search.skipped[str(top)] = "secret"
        elif top.is_dir():
            search.search_directory(top, glob)
        elif glob_filter(glob, top)(str(top)):
            require_file(top)
            search.search_file(top)
        else:
            search.skipped[str(top)] = "not in the glob"
    except LimitError as limit:
        parts_missing.append(f"{limit} There may be more matches.")
    except OSError as error:
        raise ToolError(f"Cannot search {display_path(top)}: {error.strerror}.") from None

    total = search.counts.total()
    value: dict[str, object]
    if count:
        counts = _counts(search, parts_missing)
        value, lines = {"counts": counts}, [f"{name}: {number}" for name, number in counts.items()]
    else:
        rows = search.rows()
        value, lines = {"matches": [row.whole for row in rows]}, [row.shown for row in rows]
        if total > 2 * kept_at_each_end:
            ends = f"these are the first and the last {kept_at_each_end}"
            parts_missing.append(f"There are more: {ends}. {_NARROW}")
    fields = {"total": total, **_skipped(search.skipped)}
    notes = _first_of(search.notes) + [RULES_NOTE] * search.hides_some
    if not lines:
        is_complete = not (search.skipped or search.hides_some or parts_missing)
        lines = ["[No matches.]" if is_complete else "[No matches in what was searched.]"]
    return ToolResult(
        value | fields,
        "\n".join([*lines, *(labelled(name, str(field)) for name, field in fields.items())]),
        notes=notes,
        partial=" ".join(parts_missing),
        summary="1 match" if total == 1 else f"{total:,} matches",
    )


def _counts(search: Search, parts_missing: list[str]) -> dict[str, int]:
    """The files with the most matches, most first."""
    max_files = page_size(MAX_COUNTED_FILES)
    if len(search.counts) > max_files:
        parts_missing.append(
            f"{len(search.counts):,} files match: these are the {max_files} with the most matches."
        )
    largest = search.counts.most_common(max_files)
    return {display_path(Path(path)): number for path, number in largest}


def _skipped(skipped: dict[str, str]) -> dict[str, str]:
    """The fields that tell of what was not searched. Caches and ignored files are named last."""
    if not skipped:
        return {}

    def rank(path: str) -> tuple[bool, bool, str]:
        return path.rpartition("/")[2] in GENERATED_DIRECTORIES, skipped[path] == "ignored", path

    paths = sorted(skipped, key=rank)
    entries = [f"{display_path(Path(path))} ({skipped[path]})" for path in paths[:MAX_SKIPPED]]
    if others := Counter(skipped[path] for path in paths[MAX_SKIPPED:]):
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in others.most_common())
        entries.append(f"and {others.total():,} more ({reasons})")
    hints = [hint for reason, hint in _HINTS.items() if reason in skipped.values()]
    return {"skipped": ", ".join(entries)} | ({"hint": " ".join(hints)} if hints else {})


def _first_of(notes: list[str]) -> list[str]:
    if len(notes) <= MAX_NOTES:
        return notes
    return [*notes[:MAX_NOTES], f"So it is with {pluralize(len(notes) - MAX_NOTES, 'other file')}."]
