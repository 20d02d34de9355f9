"""Splits a Markdown file into its front matter and its text."""

import re

from agent_cli.files.decoding import with_unix_newlines
from agent_cli.util.json_values import Json

_COMMENTS = re.compile(r"(?:\s+|<!--.*?-->|#[^\n]*)*+", re.DOTALL)
_FENCE = r"(?:-{3,}|\+{3})[ \t]*(?:#[^\n]*)?$"
_OPENING = re.compile(_FENCE, re.MULTILINE)
_CLOSING = re.compile(f"^{_FENCE}", re.MULTILINE)
_SETTINGS_START = re.compile(rf"^{_FENCE}(?:\s|#[^\n]*)*+[a-z][\w-]*:(?!\S)", re.MULTILINE)
_LINES_ABOVE = 10
"""Further down, a block that looks like settings is taken for a part of the text."""

_PROSE_KEYS = "description|argument-hint|when_to_use|prompt|system|append_system"
_UNQUOTED_PROSE = re.compile(
    rf"^((?:{_PROSE_KEYS}):[ \t]+)(?!null$|# )([^\s\"'|>].*(?:\n+ +(?!# )\S.*)*)", re.MULTILINE
)
_ALIGNED_COMMENT = re.compile(r"  +# .*")
_CUT_PHRASE = re.compile(r"^[ -]*(?:[\w-]+: +|- +)[^\s\"'|>\[{#]\S*(?: [^\s#]\S*)+ #\S")


def split(text: str) -> tuple[Json, str]:
    """The fields and the text. A setting is never dropped or taken for text in silence.

    Raises:
        ValueError: Its message is a clause that says what to mend.
    """
    text = with_unix_newlines(text.removeprefix("\ufeff"))
    comments = _COMMENTS.match(text)
    start = comments.end() if comments else 0
    opening = _OPENING.match(text, start)
    # Below a heading, a line of dashes may be a rule in the text.
    if not opening or (text[:start].strip() and not _SETTINGS_START.match(text, start)):
        _refuse_misplaced_settings(text)
        return {}, text.strip()
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise ValueError("its settings have no end; add a line of --- after them")
    # The empty lines make an error name the line of the file.
    settings = "\n" * text.count("\n", 0, start) + text[opening.end() : closing.start()]
    return _parse(settings), text[closing.end() :].strip()


def _parse(settings: str) -> Json:
    from agent_cli.files.yaml_reader import parse_yaml

    quoted = _UNQUOTED_PROSE.sub(_quote, settings)
    fields = parse_yaml(quoted)
    if fields is None:
        return {}
    if not isinstance(fields, dict):
        raise ValueError("its settings must be lines of `key: value`")
    for number, line in enumerate(quoted.split("\n"), 1):
        if _CUT_PHRASE.match(line) and not _holds(fields, line[line.index(" #") :].split()[0]):
            raise ValueError(f"a # cuts the value in line {number}; put quotes around the value")
    return fields


def _holds(fields: Json, word: str) -> bool:
    """Whether the word was kept, as it is in a block of text."""
    return repr(word)[1:-1] in repr(fields)


def _quote(prose: re.Match[str]) -> str:
    """People write colons, brackets and number signs in prose without quoting it."""
    value = _ALIGNED_COMMENT.sub("", prose[2]).rstrip().replace("'", "''")
    return f"{prose[1]}'{value}'"


def _refuse_misplaced_settings(text: str) -> None:
    found = _SETTINGS_START.search(text)
    if found is None:
        return
    above = text[: found.start()]
    is_example = "```" in above or above.count("\n") > _LINES_ABOVE
    if not is_example and _CLOSING.search(text, found.end()):
        raise ValueError("it has text above its settings; make the line of --- the first line")
