"""What the chat needs of a screen beyond a transcript and questions: messages, and a picker."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from agent_cli.terminal.screen import Screen

T = TypeVar("T")


@dataclass(frozen=True)
class Choices:
    """The rows of a picker."""

    label: str
    rows: Sequence[str]
    heading: str = ""
    selected: int = 0
    numbered: bool = True
    """Whether a number picks a row. If not, it is searched for, as in a model's name."""

    def matching(self, typed: str) -> list[int]:
        """The indexes of the rows with this number, or else with all these words."""
        if typed.startswith("/"):  # A command.
            return []
        indexes = range(len(self.rows))
        by_number = [index for index in indexes if str(index + 1) == typed.strip()]
        if self.numbered and by_number:
            return by_number
        words = typed.lower().split()
        return [i for i in indexes if all(word in self.rows[i].lower() for word in words)]

    def line(self, index: int | None) -> str:
        """A row as it is shown. With None, the heading."""
        number = "" if index is None else f"{index + 1}."
        margin = f"{number:>{len(str(len(self.rows))) + 1}} " if self.numbered else ""
        return margin + (self.heading if index is None else self.rows[index])


class ChatScreen(Screen):
    """A screen on which the user writes messages. What was pasted is marked, as in `typed`."""

    @abstractmethod
    async def next_line(self) -> str | None:
        """Wait for a message or a command, and show it. Return None once the user has left."""

    @abstractmethod
    async def ask_for_message(self, label: str) -> str:
        """Like `ask`, for an answer that may be sent on as a message."""

    @abstractmethod
    async def pick(self, choices: Choices) -> int | str:
        """The index of the row that the user picks, or else what they typed."""

    @abstractmethod
    def offer_draft(self, text: str) -> None:
        """Put the text in the message box, for the user to change and send."""

    @abstractmethod
    async def lend_terminal(self, work: Callable[[], T]) -> T:
        """Run blocking work, such as an editor, that takes over the terminal."""
