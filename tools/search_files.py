"""A tool that runs a model's regular expression without risk of hanging."""

from typing import Annotated

from _paths import holds_secrets, readable, shown
from _reading import NOT_UTF8, Deadline, LimitError, marked
from _search import Search
from _tree import glob_filter
from pydantic import Field

from agent_cli import tool

MOST_MATCHES = 100
MOST_SKIPPED = 10


@tool(mutates=False)
def search_files(
    pattern: str, path: str = ".", glob: str = "*", context: Annotated[int, Field(ge=0, le=20)] = 0
) -> dict[str, object]:
    """Find the lines in text files that match a pattern.

    Args:
        pattern: A word or a regular expression. Letter case is ignored.
        path: A directory or file, relative to the working directory.
        glob: Only names like this, such as *.md
        context: Lines to show around each match.
    """
    each_end = MOST_MATCHES // 2 // (context + 1)
    search, top = Search(pattern, context, each_end), readable(path)
    notes: list[str] = []
    try:
        if holds_secrets(path):
            search.skipped.append(shown(top))
        elif top.is_dir():
            search.directory(top, glob)
        elif glob_filter(glob, top)(str(top)):
            notes += filter(None, [search.file(top, Deadline())])
    except LimitError as limit:
        notes.append(f"{limit} There may be more matches.")
    raw_lines = search.lines()
    lines = list(map(marked, raw_lines))
    if search.total > 2 * each_end:
        notes.append(
            f"There are more: these are the first and the last {each_end}. "
            "Narrow the pattern, path or glob."
        )
    if lines != raw_lines:
        notes.append(f"Some text {NOT_UTF8}")
    result: dict[str, object] = {"matches": lines, "total": search.total}
    if notes:
        result["note"] = " ".join(notes)
    if search.skipped:
        names = ", ".join(search.skipped[:MOST_SKIPPED])
        more = ", and more" if search.skipped[MOST_SKIPPED:] else ""
        result["skipped"] = f"Secret, binary or unreadable: {names}{more}"
    return result
