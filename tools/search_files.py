"""The search_files tool, which runs a model's regular expression without risk of hanging."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from _limits import for_script
from _reading import NOT_UTF8, Deadline, LimitError, replace_invalid
from pydantic import Field

from agent_cli import tool
from agent_cli.tooling.file_paths import display_path, is_secret, readable_path

if TYPE_CHECKING:
    from _search import Search

MAX_MATCHES = 100
MAX_COUNTED_FILES = 300
MAX_SKIPPED = 10
DOCUMENTS_HINT = (
    "PDF and .docx files were not searched. To search one, give it as path. To search them all, "
    "use the tool that the user gets by starting agent with --docs DIR."
)


@tool(reads="path", mutates=False)
def search_files(
    pattern: str,
    path: str = ".",
    glob: str = "*",
    context: Annotated[int, Field(ge=0, le=20)] = 0,
    count: bool = False,
) -> dict[str, object]:
    """Find the lines in text files that match a pattern.

    Args:
        pattern: A word or a regular expression. Letter case is ignored.
        path: A directory or file, relative to the working directory.
        glob: Only names like this, such as *.md
        context: Lines to show around each match.
        count: Give only the number of matching lines in each file.
    """
    from _patterns import glob_filter
    from _search import Search

    kept_at_each_end = MAX_MATCHES // 2 // (context + 1)
    keeps_all = for_script() and not count
    if keeps_all:
        kept_at_each_end = sys.maxsize
    search = Search(pattern, context, kept_at_each_end, for_script=keeps_all)
    top = readable_path(path)
    notes = []
    try:
        if is_secret(path):
            search.skipped[display_path(top)] = "secret"
        elif top.is_dir():
            search.search_directory(top, glob)
        elif glob_filter(glob, top)(str(top)):
            reason = search.search_file(top, Deadline())
            if reason:
                notes.append(reason)
    except LimitError as limit:
        if for_script():
            raise
        notes.append(f"{limit} There may be more matches.")

    result: dict[str, object] = {}
    if count:
        result["counts"] = _counts(search, notes)
    else:
        result["matches"] = _matches(search, kept_at_each_end, notes)
    result["total"] = search.counts.total()
    if notes:
        result["note"] = " ".join(notes)
    return result | _skipped(search, top)


def _skipped(search: "Search", top: Path) -> dict[str, str]:
    """The fields that tell of the files that were not searched."""
    from _search import DOCUMENT_SUFFIXES

    if not search.skipped:
        return {}
    entries = [f"{name} ({reason})" for name, reason in search.skipped.items()]
    more = ", and more" if len(search.skipped) > MAX_SKIPPED else ""
    fields = {"skipped": ", ".join(entries[:MAX_SKIPPED]) + more}
    if top.is_dir() and any(name.lower().endswith(DOCUMENT_SUFFIXES) for name in search.skipped):
        fields["hint"] = DOCUMENTS_HINT
    return fields


def _counts(search: "Search", notes: list[str]) -> dict[str, int]:
    """The files with the most matches, most first. Adds to the notes if there are others."""
    max_files = len(search.counts) if for_script() else MAX_COUNTED_FILES
    if len(search.counts) > max_files:
        notes.append(
            f"{len(search.counts):,} files match: these are the {MAX_COUNTED_FILES} "
            "with the most matches."
        )
    largest = search.counts.most_common(max_files)
    return {display_path(Path(name)): number for name, number in largest}


def _matches(search: "Search", kept_at_each_end: int, notes: list[str]) -> list[str]:
    """The rows to show. Adds to the notes what they leave out."""
    if search.counts.total() > 2 * kept_at_each_end:
        notes.append(
            f"There are more: these are the first and the last {kept_at_each_end}. "
            "Narrow the pattern, path or glob."
        )
    rows = search.rows()
    valid_rows = [replace_invalid(row) for row in rows]
    if valid_rows != rows:
        notes.append(f"Some text {NOT_UTF8}")
    return valid_rows
