"""One way to turn the text of a column's cells into values."""

import re
from dataclasses import dataclass

from agent_cli.sources.databases.statements import literal

_STRING_OR_CELL = re.compile(r"('[^']*')|\bcell\b")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """It is chosen from a sample, and takes only what that sample has shown.

    Any other cell is a misfit, which joins the sample, so that the whole column decides.
    """

    type: str = "VARCHAR"
    value: str = "cell"
    """SQL for the value of the text `cell`. It gives NULL for a misfit."""
    missing: tuple[str, ...] = ()
    """The texts that stand for no value."""
    decimal_mark: str = ""
    """The mark that this column's own numbers prove, if they prove one."""
    note: str = ""
    warning: str = ""

    @property
    def can_misfit(self) -> bool:
        return self.value != "cell"

    def sql(self, column: str) -> str:
        """SQL for the value of this column's cell."""
        return _STRING_OR_CELL.sub(lambda found: found[1] or column, self.value)


def matches(pattern: str) -> str:
    """SQL that tests the whole `cell`. The pattern must mean the same to Python and to RE2."""
    return f"regexp_full_match(cell, {literal(pattern)})"


def prints_as_written(value: str) -> str:
    """SQL that tests whether the value gives `cell` back. That is much quicker than a pattern."""
    return f"{value}::VARCHAR = cell"


def shown(text: str, limit: int = 60) -> str:
    """A cell as a note quotes it. It keeps its spaces, since a filter must have them too."""
    start = text if len(text) <= limit else text[: limit - 1] + "…"
    return literal(start.replace("\n", " "))
