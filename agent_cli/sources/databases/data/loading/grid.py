"""The cells of a file or a sheet as text, before anything is known of what they mean."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_cli.sources.databases.data.loading.reading import Reading, shown

PADDING = " \t"
"""What is taken off both ends of a cell."""
MAX_ROW_BYTES = 2_000_000
EDGE_ROWS = 300
"""How many rows at each end may tell what is data and what is not."""


def tidy(cell: str) -> str:
    return with_plain_spaces(cell).strip(PADDING)


def with_plain_spaces(text: str) -> str:
    """A no-break space or a NUL cannot be seen, and would keep a filter from matching."""
    return text.replace("\u00a0", " ").replace("\0", " ")


class Row(NamedTuple):
    number: int
    """Its line or row, as an editor or a spreadsheet counts it."""
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        """The positions of the cells that are not empty."""
        return [position for position, cell in enumerate(self.cells) if cell]

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    def __str__(self) -> str:
        return shown(" | ".join(filter(None, self.cells)), limit=100)


class Merge(NamedTuple):
    """Merged cells of a sheet. Both ranges count as `Row` does."""

    numbers: range
    positions: range


Block = str
"""Many whole lines from the middle of a large CSV file, which only DuckDB has to parse."""


@dataclass(kw_only=True)
class Grid:
    part: str = ""
    """The name of its sheet or key."""
    rows: Callable[[bool], Iterator[Row | Block]]
    """Reads it from the start. The argument says whether it may give blocks."""
    separator: str = ","
    comma_separated: bool = False
    """Whether the file itself separates with commas, which speaks against decimal commas."""
    unit: str = "row"
    """What `Row.number` counts."""
    headings: list[str] | None = None
    """Set if the format names the columns, so that every row is data."""
    merges: list[Merge] = field(default_factory=list)
    hints: dict[int, Reading] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
