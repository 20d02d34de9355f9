"""The edit_file tool, which shows a diff in its approval question."""

import re
from itertools import islice

from agent_cli import ToolError, ToolResult, tool
from agent_cli.events import Display
from agent_cli.files.decoding import with_unix_newlines
from agent_cli.files.lookalikes import (
    describe_difference,
    find_lookalikes,
    keep_original_characters,
    most_similar_lines,
)
from agent_cli.tooling.file_paths import is_secret
from agent_cli.tooling.file_versions import Seen
from agent_cli.tooling.file_writing import Change, TextFile, load_text
from agent_cli.util.secrets import redact

MAX_QUOTED_LINES = 20
MAX_QUOTED_LINE_LENGTH = 200


def _plan(path: str, old_text: str, new_text: str, replace_all: bool) -> Change:
    file = load_text(path)
    old_text = with_unix_newlines(old_text)
    new_text = with_unix_newlines(new_text)
    if not old_text:
        raise ToolError("old_text is empty. To insert text, replace a line next to its place.")
    if file.is_notebook:
        content, count = file.with_cells_edited(old_text, new_text)
        if count:
            return _plan_cell_edit(file, content, count, replace_all)
    if old_text not in file.text:
        return _plan_lookalike_edit(file, old_text, new_text)
    if replace_all:
        return _plan_replace_all(file, old_text, new_text)
    return _plan_exact_edit(file, old_text, new_text)


def _plan_exact_edit(file: TextFile, old_text: str, new_text: str) -> Change:
    text = file.text
    start = text.index(old_text)
    if text.find(old_text, start + 1) >= 0:
        raise _ambiguous_error(file)
    span = slice(start, start + len(old_text))
    lines = _whole_lines(text, span)
    # By quoting whole lines, the model shows that it knows them, whatever changed elsewhere.
    if file.seen is Seen.NOTHING and lines.strip() != old_text.strip():
        raise file.changed_error()
    return Change(file, file.with_replacements([span], new_text), lines)


def _plan_replace_all(file: TextFile, old_text: str, new_text: str) -> Change:
    if file.seen is Seen.NOTHING:
        raise file.changed_error()
    spans = [slice(*match.span()) for match in re.finditer(re.escape(old_text), file.text)]
    return Change(file, file.with_replacements(spans, new_text), file.text, _count_note(len(spans)))


def _plan_cell_edit(file: TextFile, content: str, count: int, replace_all: bool) -> Change:
    if file.seen is Seen.NOTHING:
        raise file.changed_error()
    if count > 1 and not replace_all:
        raise _ambiguous_error(file)
    return Change(file, content, file.text, _count_note(count) if replace_all else "")


def _plan_lookalike_edit(file: TextFile, old_text: str, new_text: str) -> Change:
    if file.seen is Seen.NOTHING:
        raise file.changed_error()
    text = file.text
    spans = list(islice(find_lookalikes(text, old_text), 2))
    if not spans:
        raise _not_found_error(file, old_text)
    original = text[spans[0]]
    difference = describe_difference(original, old_text)
    if len(spans) > 1:
        raise ToolError(
            f"old_text is not in {file.path}, but look-alikes are, more than once. The first "
            f"differs in {difference}. Include the lines around it."
        )
    content = file.with_replacements(spans, keep_original_characters(new_text, old_text, original))
    note = f"The file had a look-alike of old_text, which differs in {difference}."
    return Change(file, content, _whole_lines(text, spans[0]), note)


def _whole_lines(text: str, span: slice) -> str:
    """The lines that the span touches."""
    start = text.rfind("\n", 0, span.start) + 1
    end = text.find("\n", span.stop - 1)
    return text[start:] if end < 0 else text[start:end]


def _count_note(count: int) -> str:
    return "Replaced 1 match." if count == 1 else f"Replaced {count} matches."


def _ambiguous_error(file: TextFile) -> ToolError:
    return ToolError(
        f"old_text is in {file.path} more than once. Include the lines around it, "
        "or set replace_all."
    )


def _not_found_error(file: TextFile, old_text: str) -> ToolError:
    if any(find_lookalikes("".join(file.text.split()), "".join(old_text.split()))):
        message = (
            f"old_text is in {file.path} only with other whitespace. Read the file, and copy its "
            "tabs, spaces and line breaks exactly."
        )
    else:
        message = f"old_text is not in {file.path}. Read the file and copy the text exactly."
    # Permission to edit a secret file is not permission to read it.
    if is_secret(file.path) or file.is_notebook:
        return ToolError(message)
    lines = file.text.split("\n")
    nearest = most_similar_lines(lines, old_text)[:MAX_QUOTED_LINES]
    quoted = [f"{index + 1}: {redact(lines[index])[:MAX_QUOTED_LINE_LENGTH]}" for index in nearest]
    return ToolError("\n".join([f"{message} The nearest lines:", *quoted]) if quoted else message)


def _preview(path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
    try:
        return _plan(path, old_text, new_text, replace_all).preview()
    except ToolError as error:
        # Without a question, "not in the file" would let a model guess a secret bit by bit.
        if is_secret(path):
            return f"This edit will fail: {error}"
        raise


@tool(
    reads="path",
    writes="path",
    preview=_preview,
    display=Display(in_preview=("old_text", "new_text")),
)
def edit_file(path: str, old_text: str, new_text: str, replace_all: bool = False) -> ToolResult:
    """Replace one piece of text in a file.

    Args:
        old_text: The exact text to replace. It must occur only once, unless replace_all.
    """
    outcome = f"Edited {path}.{_plan(path, old_text, new_text, replace_all).save()}"
    return ToolResult(outcome, outcome)
