"""Keeps long base64 values, which tell a model nothing, out of the text that it reads."""

import re

MIN_BASE64_CHARACTERS = 1_000


def without_base64(text: str) -> str:
    """The text with a placeholder for each long base64 value in a data URL or in quotes."""
    if len(text) < MIN_BASE64_CHARACTERS:
        return text

    def placeholder(match: re.Match[str]) -> str:
        start, value = match.groups()
        # Hex digits, a gene sequence or a row of slashes fit the alphabet too.
        if all(re.search(characters, value) for characters in ("[G-Z]", "[g-z]", "[0-9]")):
            return f"{start}[{len(value):,} characters of base64, left out]"
        return match[0]

    pattern = rf"""(base64,|["'])([A-Za-z0-9+/]{{{MIN_BASE64_CHARACTERS},}}={{0,2}})"""
    return re.sub(pattern, placeholder, text)


def count_base64_placeholders(text: str) -> int:
    """How many of the placeholders that `without_base64` writes are in the text."""
    return len(re.findall(r"\[[\d,]+ characters of base64, left out\]", text))
