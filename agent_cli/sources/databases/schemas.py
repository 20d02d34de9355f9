"""Writes a table as an annotated `CREATE` statement, which is how a model best reads a schema."""

from collections.abc import Sequence

from agent_cli.util.text import one_line

_MAX_COMMENT_CHARACTERS = 700


def create_statement(
    heading: str, comment: str | None, items: Sequence[Sequence[str]], remarks: Sequence[str] = ()
) -> str:
    """The statement, with its comments beside the lines that they belong to.

    Args:
        heading: Such as `TABLE orders`.
        items: The definition and the comment of each column and constraint.
        remarks: Lines to go below it.
    """
    lines = [_with_comment(f"CREATE {heading} (", comment)]
    for number, (definition, about) in enumerate(items, 1):
        comma = "," if number < len(items) else ""
        lines.append(_with_comment(f"  {definition}{comma}", about))
    return "\n".join([*lines, ")", *(f"-- {remark}" for remark in remarks)])


def _with_comment(line: str, comment: str | None) -> str:
    return f"{line} -- {one_line(comment, _MAX_COMMENT_CHARACTERS)}" if comment else line
