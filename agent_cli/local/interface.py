"""What the caller of `serve` gives, and what it gets."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class LocalModel:
    base_url: str
    model: str
    is_starter: bool


class Reporter(Protocol):
    def say(self, message: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Show bytes done, from any thread. A total of None marks a step with no measure."""
