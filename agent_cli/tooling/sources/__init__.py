"""Sources of tools that a config entry describes.

Each module here is named as its table in the config, and offers one async context manager:

    open_tools(entry: Entry) -> list[AnyTool]

It is entered and left in one task, side by side with the others. It raises UsageError for a wrong
entry, and AgentError when the source does not work, which costs only that source's tools.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    """`[KIND.NAME]` in the config."""

    kind: str
    name: str
    value: object
    """A table, or a string as the short form."""
    base: Path
    """The directory that relative paths start from."""
    required: bool = False
    """Named by a flag, so that going on without it would be a surprise."""

    @property
    def label(self) -> str:
        return f"{self.kind}.{self.name}"

    def table(self, short_key: str) -> object:
        """The value in its long form, in which a string is the value of this key."""
        return {short_key: self.value} if isinstance(self.value, str) else self.value

    def path(self, text: str) -> Path:
        return self.base / Path(text).expanduser()
