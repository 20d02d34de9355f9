"""A rule, `TOOL` or `TOOL(PATTERN)`, and the commands or paths that its pattern covers."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import tool_name

SHELL = "run_shell"
UNSANDBOXED_SHELL = "run_shell_unsandboxed"
"""The name in a rule that is only about the commands that leave the sandbox."""

# Every run imports this module, so its expressions are compiled on first use, by `re` itself.
_RULE = r"([^()]+?)\s*(?:\((.*)\))?"
_QUOTED = r"""\\.|'[^']*'|"(\\.|[^"\\])*\""""
_WILDCARD = r"[*?\[\]\\]"
_CURLY_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@quick_dataclass
class Rule:
    """An entry of `allow` or `deny`. With no pattern, it covers every call of the tool."""

    tool: str
    pattern: str = ""

    def __str__(self) -> str:
        return f"{self.tool}({self.pattern})" if self.pattern else self.tool

    def covers_command(self, words: list[str], *, for_deny: bool = False) -> bool:
        """Whether the pattern matches a simple command.

        For an allow rule, a `*` does not stand for an option that writes a file or runs a program.
        For a deny rule, `*` is anything, the program's name matches in any letter case, and a space
        inside a word counts as one between words.
        """
        from agent_cli.process.side_effects import side_effects

        pattern_words = shlex.split(self.pattern)
        if for_deny:
            pattern_words = _with_lowercase_program(pattern_words)
            words = _with_lowercase_program(words)
        separator = " " if for_deny else "\0"
        pattern = re.sub(r"[?\[]", r"[\g<0>]", separator.join(pattern_words))
        without_arguments = pattern.removesuffix(f"{separator}*")
        command = separator.join(words)
        if not (fnmatchcase(command, pattern) or fnmatchcase(command, without_arguments)):
            return False
        if for_deny or pattern == "*":
            return True
        spelled_out = [word for word in pattern_words if word.startswith("-") or "*" not in word]
        return words == pattern_words or side_effects(words) <= side_effects(spelled_out)


def _with_lowercase_program(words: list[str]) -> list[str]:
    return [word.lower() for word in words[:1]] + words[1:]


def parse_rule(text: str) -> Rule:
    """Read a rule. Raises ValueError with the cause if it is malformed."""
    try:
        return _parse(text.strip())
    except ValueError as error:
        raise ValueError(f"The rule {text!r} is malformed: {error}.") from None


def _parse(text: str) -> Rule:
    match = re.fullmatch(_RULE, text)
    if not match:
        raise ValueError("write TOOL or TOOL(PATTERN), on one line, one rule at a time")
    tool, pattern = match.groups()
    if "*" in tool or "," in tool:
        raise ValueError("name one tool, in full")
    if pattern is None:
        return Rule(tool_name(tool))
    pattern = pattern.strip()
    if not pattern:
        raise ValueError("put a pattern in the brackets, or leave them out")
    if tool in (SHELL, UNSANDBOXED_SHELL):
        _validate_command_pattern(pattern)
    else:
        _validate_glob(pattern)
    return Rule(tool_name(tool), pattern)


def _validate_command_pattern(pattern: str) -> None:
    unquoted = re.sub(_QUOTED, "", pattern)
    if re.search(r"""['"\\]""", unquoted):
        raise ValueError("close its quotes, and do not end it with a backslash")
    if operator := re.search(r"[|&;<>()]", unquoted):
        raise ValueError(f"a pattern matches one simple command, so it cannot hold {operator[0]}")
    if re.fullmatch(r"\S+:\*", pattern):
        raise ValueError(f"for any arguments, write {pattern[:-2]} *")


def _validate_glob(pattern: str) -> None:
    if pattern.startswith(("!", "#")):
        raise ValueError(
            f"a pattern cannot start with {pattern[0]}; for a name that does, put \\ in front"
        )
    if ".." in pattern.split("/"):
        raise ValueError(
            "a pattern cannot hold '..'; for a place outside the project, start with / or ~/"
        )
    without_escapes_and_classes = re.sub(r"\\[^/]|\[[^/]+?\]", "", pattern)
    if re.search(r"[\[\\]|^[^(]*\)", without_escapes_and_classes):
        raise ValueError(
            "it has a stray bracket or backslash; put \\ before one that is part of a name"
        )
    try:
        for character_class in re.findall(r"(?<!\\)\[[^/]+?\]", pattern):
            re.compile(character_class)
    except re.error as error:
        raise ValueError(str(error)) from None


class Globs:
    """Patterns as in .gitignore, matched against absolute paths.

    Patterns for a deny rule are wider. They ignore case and look-alike characters, follow the links
    that they name, and match a bare name outside the root too.
    """

    def __init__(
        self, patterns: Iterable[str], root: Path, *, for_deny: bool, home: Path | None = None
    ) -> None:
        from pathspec import PathSpec

        self._root = root
        self._for_deny = for_deny
        self._normalize = _fold if for_deny else str
        self.prefixes: list[Path] = []
        """The paths that the patterns spell out before their first wildcard."""
        lines = []
        outside_root = []
        for pattern in patterns:
            if pattern.startswith("~/"):
                lines += self._lines(home or Path.home(), pattern[1:])
            elif pattern.startswith("/"):
                lines += self._lines(root, pattern) + self._lines(Path("/"), pattern)
            elif "/" in pattern.rstrip("/") and not pattern.startswith("**/"):
                lines += self._lines(root, pattern)
            else:
                lines += self._lines(root, f"**/{pattern}")
                if for_deny:
                    lines += self._lines(root, pattern)
                    outside_root += self._lines(Path("/"), f"**/{pattern}")
        if outside_root:
            # The last line that matches counts. A name above the root must not cover all of it.
            outside_root += [f"!{line}" for line in self._lines(root, "")]
        self._spec = PathSpec.from_lines("gitignore", outside_root + lines)

    def cover(self, path: str | Path) -> bool:
        """Whether a pattern matches this absolute path."""
        return self._spec.match_file(self._normalize(str(path)))

    def _lines(self, base: Path, glob: str) -> list[str]:
        """Translate a glob that starts at `base` into lines of a .gitignore in /."""
        parts = [part for part in glob.split("/") if part not in ("", ".")]
        literal = list(takewhile(lambda part: not re.search(_WILDCARD, part), parts))
        rest = [self._normalize(part) for part in parts[len(literal) :]]
        prefix = base.joinpath(*literal)
        if glob:
            self.prefixes.append(prefix)
        spellings = {str(prefix)}
        if self._for_deny or not prefix.is_relative_to(self._root):
            spellings.add(os.path.realpath(prefix))
        lines = []
        for spelling in spellings:
            escaped = re.sub(_WILDCARD, r"\\\g<0>", self._normalize(spelling)).rstrip("/")
            line = "/".join([escaped, *rest])
            if not glob.endswith("/"):
                lines.append(line)
            lines.append(f"{line}/**")
        return lines


def _fold(text: str) -> str:
    """Remove differences of letter case, Unicode form and style of quotes."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).translate(_CURLY_QUOTES).casefold()
