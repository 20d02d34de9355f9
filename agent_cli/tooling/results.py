"""What a tool can return besides plain data."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from agent_cli.files.images import Image

MAX_SAVED_BYTES = 20_000_000
"""Of one result that is too long for the model."""


@dataclass(frozen=True)
class File:
    """A file for the user, which a tool returns alone or inside a list or dict."""

    data: bytes | str = field(repr=False)
    name: str


@dataclass(frozen=True)
class ToolResult:
    """What a tool returns if the model, a script and the user should not all get the same.

    Args:
        value: The data, for scripts, hooks, events and `--json`.
        text: What the model reads in place of the value's JSON.
        notes: What the model is told besides. They do not change the value.
        partial: Why the value is only a part, and how to get the rest. The model gets this as a
            note, and a script as an error.
        files: Files and images to save, and the paths of files that the tool has saved itself.
        summary: A few words for the screen, such as "120 lines".
        screen: JSON data for the screen alone, such as the points of a chart.
    """

    value: object = None
    text: str | None = None
    _: KW_ONLY
    notes: Sequence[str] = ()
    partial: str = ""
    files: Sequence[File | Image | Path] = ()
    summary: str = ""
    screen: object = None
