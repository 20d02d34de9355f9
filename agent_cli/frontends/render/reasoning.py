"""Reasoning as it streams: dim, and set apart by a bar."""

from rich.text import Text

from agent_cli.frontends.render.flow import Flow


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
