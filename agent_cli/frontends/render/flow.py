"""Streaming text as finished lines and a short unfinished rest, at a cost linear in its length."""

from abc import ABC, abstractmethod

from agent_cli.frontends.render.painter import Painter
from agent_cli.text import printable

_LONGEST_UNFINISHED = 3000


class Flow(ABC):
    def __init__(self, painter: Painter) -> None:
        self._painter = painter
        self._arrived: list[str] = []
        self._rest = ""

    def feed(self, text: str) -> None:
        """Costs next to nothing: the work is done once for each frame."""
        self._arrived.append(text)

    def take(self, *, final: bool = False) -> list[str]:
        """The lines that can no longer change."""
        text = "".join(self._arrived)
        self._arrived = ["\r"] if text.endswith("\r") and not final else []
        text, lines = printable(text.removesuffix("\r")), []
        for start in range(0, len(text), _LONGEST_UNFINISHED):
            self._rest += text[start : start + _LONGEST_UNFINISHED]
            lines += self._finished()
        if final:
            self._rest += "\n" if self._rest else ""
            lines += self._finished() + self.unfinished()
            self._rest = ""
        return lines

    @abstractmethod
    def unfinished(self) -> list[str]: ...

    @abstractmethod
    def _finished(self) -> list[str]: ...

    def _split_off(self, length: int) -> str:
        head, self._rest = self._rest[:length], self._rest[length:]
        return head

    def _forced_length(self) -> int:
        """Where to cut a rest that has grown too long to draw again and again; else 0."""
        if len(self._rest) <= _LONGEST_UNFINISHED:
            return 0
        places = (self._rest.rfind(mark) + len(mark) for mark in ("\n", ". ", " "))
        return next((at for at in places if at > len(self._rest) // 2), len(self._rest))
