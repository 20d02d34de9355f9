"""Fills what the user typed after a skill's slash command into the skill's text."""

import re
import shlex
from collections.abc import Sequence
from itertools import count, takewhile

# A price, such as $0.40 or $1,500, is no argument.
_NUMBERED = r"(?P<number>\d{1,2})(?!\w|[.,]\d)"


def fill_arguments(text: str, typed: str, names: Sequence[str] | None) -> str:
    """Whatever was typed and has no place in the text is added at its end.

    Args:
        names: The names of the first arguments. With None, only `$ARGUMENTS` is filled in.
    """
    if names is None:
        filled = text.replace("$ARGUMENTS", typed)
        return filled if "$ARGUMENTS" in text else f"{text}\n\n{typed}".rstrip()
    words = _split(typed)
    numbers = _numbers_in_use(text)
    unused = set(range(len(words)))

    def fill(found: re.Match[str]) -> str:
        if found["escape"]:
            return found[0][1:]
        if found["all"]:
            unused.clear()
            return typed
        if found["name"]:
            index = names.index(found["name"])
        elif found["index"]:
            index = int(found["index"])
        elif int(found["number"]) in numbers:
            index = int(found["number"]) - numbers[0]
        else:
            return found[0]
        unused.discard(index)
        return words[index] if index < len(words) else "" if found["name"] else found[0]

    named = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    placeholder = (
        rf"(?P<escape>\\\$(?=\d|ARGUMENTS|(?:{named})\b))"
        rf"|\$(?:ARGUMENTS\[(?P<index>\d{{1,3}})\]|(?P<all>ARGUMENTS)|(?P<name>{named})\b|{_NUMBERED})"
    )
    filled = re.sub(placeholder, fill, text)
    return f"{filled}\n\n{typed}" if unused else filled


def _numbers_in_use(text: str) -> list[int]:
    """The numbers that stand for arguments: a run from 0 or, as many write it, from 1.

    So a lone `$20` is a price.
    """
    found = {int(number) for number in re.findall(rf"(?<!\\)\${_NUMBERED}", text)}
    if 0 in found or "$ARGUMENTS[" in text:
        return list(range(10))
    return list(takewhile(found.__contains__, count(1)))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # An apostrophe is more likely than a quote that was meant to be closed.
        return text.split()
