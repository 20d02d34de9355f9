"""Streaming text as finished lines and a short unfinished rest, at a cost linear in its length."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from rich.text import Text

from agent_cli.frontends.render.markdown import PARSER, Highlighter, Prose
from agent_cli.frontends.render.painter import Painter
from agent_cli.text import printable

_LONGEST_UNFINISHED = 3000
_FENCE = re.compile(r"^( *)(`{3,}(?=[^`\n]*\n)|~{3,})(.*)\n", re.MULTILINE)

_PARAGRAPH = re.compile(r"(?:[^\W\d]|\*\*|`)[^|\n]*")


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


class ReasoningFlow(Flow):
    _started = False

    def unfinished(self) -> list[str]:
        return self._lines(self._rest.strip("\n")) if self._rest.strip() else []

    def _finished(self) -> list[str]:
        # Blank lines wait for text to follow them, so that none trails.
        last_end = len(self._rest[: self._rest.rfind("\n") + 1].rstrip())
        if not (length := self._forced_length() or last_end):
            return []
        text = self._split_off(length)
        text = text.removeprefix("\n") if self._started else text.lstrip()
        self._started = True
        return self._lines(text.rstrip())

    def _lines(self, text: str) -> list[str]:
        console = self._painter.console
        wrapped = Text(text).wrap(console, max(console.width - 2, 2))
        return self._painter.lines(Text("\n".join(f"│ {line.plain}" for line in wrapped), "dim"))


@dataclass
class _Fence:
    indent: str
    closing: re.Pattern[str]
    highlighter: Highlighter


class MarkdownFlow(Flow):
    """A block is finished when the next begins, a list item by item, and code line by line."""

    def __init__(self, painter: Painter) -> None:
        super().__init__(painter)
        self._fence: _Fence | None = None
        self._started = self._gap = False

    def unfinished(self) -> list[str]:
        if self._fence:
            return self._painter.lines(Text(self._rest[-1000:])) if self._rest else []
        return self._prose(self._rest)

    def _finished(self) -> list[str]:
        lines: list[str] = []
        while True:
            if self._fence:
                lines += self._code(self._fence)
                if self._fence:
                    return lines
            if not (opening := _FENCE.search(self._rest)):
                return lines + self._blocks() + self._full_rows()
            lines += self._commit(opening.start())
            self._split_off(len(opening[0]))
            lines += self._open(*opening.groups())

    def _open(self, indent: str, mark: str, info: str) -> list[str]:
        language = next(iter(info.split()), "")
        closing = re.compile(rf"^ {{0,{len(indent) + 3}}}{mark}{mark[0]}* *\n", re.MULTILINE)
        self._fence = _Fence(indent, closing, Highlighter(language))
        gap = [""] if self._started and self._gap else []
        self._started, self._gap = True, False
        return gap + self._rule(indent, info.strip())

    def _code(self, fence: _Fence) -> list[str]:
        closing = fence.closing.search(self._rest)
        code = self._split_off(closing.start() if closing else self._rest.rfind("\n") + 1)
        lines = []
        if code:
            lines = self._painter.unwrapped(fence.highlighter.highlight(code))
            lines += [""] * (code.count("\n") - len(lines))
        if closing:
            self._split_off(len(closing[0]))
            self._fence = None
            lines += self._rule(fence.indent, "")
        return lines

    def _rule(self, indent: str, label: str) -> list[str]:
        rule = f"{indent}── {label} " if label else indent
        return self._painter.lines(
            Text(rule.ljust(min(40, self._painter.console.width), "─"), "dim")
        )

    def _blocks(self) -> list[str]:
        lines = self._rest.split("\n")[:-1]
        starts = [
            token
            for token in PARSER.parse("\n".join(lines))
            if token.map
            and (token.level == 0 or (token.type, token.level) == ("list_item_open", 1))
        ]
        if not starts or not (span := starts[-1].map):
            return self._commit(self._forced_length())
        kind = starts[-1].type
        closed = kind in ("heading_open", "hr")
        closed |= kind in ("paragraph_open", "table_open") and not lines[-1].strip()
        done = self._commit(sum(len(line) + 1 for line in lines[: span[1 if closed else 0]]))
        if length := self._forced_length():
            header = (
                "".join(self._rest.splitlines(keepends=True)[:2]) if kind == "table_open" else ""
            )
            done += self._commit(length)
            self._rest = (header if len(header) < length // 2 else "") + self._rest
        return done

    def _full_rows(self) -> list[str]:
        """The rows of a paragraph that are full. A resize can repeat only what is still redrawn."""
        source = self._rest.strip()
        if len(source) <= self._painter.console.width or not _PARAGRAPH.fullmatch(source):
            return []
        last_row = self._prose(self._rest)[-1]
        head = source.removesuffix(last_row)
        unclosed = any(head.count(mark) % 2 for mark in ("`", "*", "**", "~~"))
        if (
            head == source
            or unclosed
            or head.count("[") > head.count("]")
            or not last_row[:1].isalpha()
        ):
            return []
        return self._commit(self._rest.index(source) + len(head))

    def _commit(self, length: int) -> list[str]:
        source = self._split_off(length)
        lines = self._prose(source)
        if lines:
            self._started, self._gap = True, source.rstrip(" ").endswith("\n\n")
        elif source:
            self._gap = True
        return lines

    def _prose(self, source: str) -> list[str]:
        if not source.strip():
            return []
        lines = "\n".join(self._painter.lines(Prose(source))).strip("\n").split("\n")
        gap = self._started and (self._gap or source.startswith("\n"))
        return [""] * gap + lines
