"""A tool that runs a model's regular expression without risk of hanging."""

from collections.abc import Callable, Iterator
from pathlib import Path

from _reading import numbered_lines
from _workdir import Deadline, LimitError, holds_secrets, shown, walk
from pydantic_core import SchemaError, SchemaValidator, core_schema

from agent_cli import ToolError, tool

MOST_MATCHES = 100
MOST_SKIPPED = 10
EXCERPT_LENGTH = 300

Matcher = Callable[[str], bool]


@tool(mutates=False)
def search_files(pattern: str, path: str = ".", glob: str = "*") -> dict[str, object]:
    """Find the lines in text files that match a pattern.

    Args:
        pattern: A word or a regular expression. Letter case is ignored.
        path: A directory or file, relative to the working directory.
        glob: Only names like this, such as *.md
    """
    matches, deadline = _matcher(pattern), Deadline()
    found: list[str] = []
    skipped: list[str] = []
    result: dict[str, object] = {"matches": found}
    try:
        for file in walk(path, glob, deadline):
            try:
                for line in _search(file, matches, deadline):
                    if len(found) == MOST_MATCHES:
                        raise LimitError("There are more. Narrow the pattern, path or glob.")
                    found.append(line)
            except LimitError:
                raise
            except (ToolError, OSError):
                skipped.append(shown(file))
    except LimitError as limit:
        result["note"] = str(limit)
    if skipped:
        more = ", and more" if skipped[MOST_SKIPPED:] else ""
        result["skipped"] = (
            f"Secret, binary or unreadable: {', '.join(skipped[:MOST_SKIPPED])}{more}"
        )
    return result


def _matcher(pattern: str) -> Matcher:
    # Python's `re` can backtrack for years, and holds the GIL meanwhile. The Rust engine that
    # comes with pydantic takes linear time.
    schema = core_schema.str_schema(pattern=f"(?i){pattern}", regex_engine="rust-regex")
    try:
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        cause = str(error).splitlines()[-1].strip().removeprefix("error: ").rstrip(".")
        raise ToolError(
            f"The pattern is no usable regular expression: {cause}. "
            "Simplify it, or put a backslash before each special character."
        ) from None


def _search(file: Path, matches: Matcher, deadline: Deadline) -> Iterator[str]:
    if file.is_dir():
        return
    if holds_secrets(file):
        raise ToolError("A search never asks, so it leaves this file to read_file.")
    for number, line in numbered_lines(file, deadline):
        if matches(line := line.removesuffix("\n")):
            yield f"{shown(file)}:{number}: {_excerpt(line, matches)}"


def _excerpt(line: str, matches: Matcher) -> str:
    if len(line) <= EXCERPT_LENGTH:
        return line
    windows = (line[at : at + EXCERPT_LENGTH] for at in range(0, len(line), EXCERPT_LENGTH // 2))
    return f"…{next(filter(matches, windows), line[:EXCERPT_LENGTH])}…"
