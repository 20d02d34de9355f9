"""Parts the reasoning that some models put in `<think>` tags from the answer."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


def split_reasoning(text: str) -> tuple[str, str]:
    tags = TagFilter()
    (reasoning, answer), rest = tags.feed(text), tags.finish()
    return reasoning + rest[0], answer + rest[1]


class TagFilter:
    """Only a tag that opens the reply counts: a later one is the answer talking about tags."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "closed", "answer"] = "start"
        self._held = ""

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer that are certain by now."""
        if self._state == "answer":
            return "", piece
        text, self._held, reasoning = self._held + piece, "", ""
        if self._state == "start":
            if text.lstrip().startswith(_OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()) and len(text) < 100:
                self._held = text
                return "", ""
        if self._state == "thinking":
            reasoning, closed, text = text.partition(_CLOSE)
            if not closed:
                if (start := reasoning.rfind("<")) >= 0 and _CLOSE.startswith(reasoning[start:]):
                    reasoning, self._held = reasoning[:start], reasoning[start:]
                return reasoning, ""
            self._state = "closed"
        if self._state == "closed":
            text = text.lstrip()
        if text:
            self._state = "answer"
        return reasoning, text

    def finish(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "thinking" else ("", held)
