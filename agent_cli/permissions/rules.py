"""A rule: `TOOL` or `TOOL(PATTERN)`, with the effect allow, ask or deny."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from agent_cli.errors import UsageError
from agent_cli.permissions.arguments import Condition, parse_conditions
from agent_cli.permissions.paths import validate_glob
from agent_cli.util.text import tool_name

Effect = Literal["allow", "ask", "deny"]
EFFECTS: tuple[Effect, ...] = ("deny", "ask", "allow")
"""From the strongest to the weakest."""

# A rule with one of these names is about an ability. It binds every tool that declares that
# ability, whether or not a tool of the name is loaded.
READING = "read_file"
WRITING = ("write_file", "edit_file")
SHELL = "run_shell"
FETCHING = "fetch_page"
UNSANDBOXED_SHELL = "run_shell_unsandboxed"
NETWORK_SHELL = "run_shell_network"
ABILITIES = (READING, *WRITING, SHELL, UNSANDBOXED_SHELL, NETWORK_SHELL, FETCHING)

# Every run imports this module, so its expressions are compiled on first use, by `re` itself.
_RULE = r"([^()]+?)\s*(?:\((.*)\))?"
_PATH_WITH_A_SIGN = r"(?!path\s*=)[^,]*/[^,]*$"  # As in year=2020/**.
_QUOTED = r"""\\.|'[^']*'|"(\\.|[^"\\])*\""""


@dataclass(frozen=True)
class Rule:
    """With no pattern, it covers every call of the tool."""

    effect: Effect
    tool: str
    pattern: str = ""
    origin: str = ""
    """Where it comes from, for the user. Empty for a flag or the user's own config."""
    base: Path | None = None
    """Where its paths start, if that is not the project's root."""
    exceptions: tuple[str, ...] = ()
    """Patterns of the paths that it leaves out."""
    only_if_given: bool = False
    """Whether a call that lacks the tested argument passes, where it would be restricted."""

    def __str__(self) -> str:
        return f"{self.tool}({self.pattern})" if self.pattern else self.tool

    @property
    def starts_at_the_root(self) -> bool:
        """Whether its pattern can be a path that means another place in another project."""
        is_command = self.tool in (SHELL, UNSANDBOXED_SHELL, NETWORK_SHELL)
        is_placed = "/" in self.pattern.rstrip("/") and not self.pattern.startswith(("~/", "**/"))
        return is_placed and not (is_command or self.conditions)

    @cached_property
    def conditions(self) -> list[Condition]:
        """The tests of arguments. Empty if the pattern is that of a path, a command or a host."""
        is_a_path = self.tool in (READING, *WRITING) and re.match(_PATH_WITH_A_SIGN, self.pattern)
        return [] if is_a_path else parse_conditions(self.pattern)


def parse_rule(text: str, effect: Effect = "allow", origin: str = "") -> Rule:
    """Read a rule. Raises ValueError with the cause if it is malformed."""
    try:
        tool, pattern = _split(text.strip())
        rule = Rule(effect, tool, pattern, origin)
        if pattern and not rule.conditions:
            _validate_pattern(tool, pattern)
    except ValueError as error:
        raise ValueError(f"The rule {text!r} is malformed: {error}.") from None
    return rule


def is_valid_rule(text: str) -> bool:
    try:
        parse_rule(text)
    except ValueError:
        return False
    return True


def rules_in(table: Mapping[str, Any], origin: str = "") -> list[Rule]:
    """The rules in a table of settings. Raises UsageError, naming `origin`, if one is malformed."""
    try:
        return [
            parse_rule(text, effect, origin) for effect in EFFECTS for text in table.get(effect, [])
        ]
    except ValueError as error:
        raise UsageError(f"In {origin}: {error}" if origin else str(error)) from None


def spans_commands(pattern: str) -> bool:
    """Whether a pattern has an operator of the shell, and so is no simple command."""
    return bool(re.search(r"[|&;<>()]", re.sub(_QUOTED, "", pattern)))


def narrowly_misses(written: str, name: str) -> bool:
    """Whether the two differ in case and punctuation, or by one slip of the fingers."""
    first, second = ("".join(filter(str.isalnum, each.lower())) for each in (written, name))
    if first == second:
        return True
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    while first and first[-1:] == second[-1:]:
        first, second = first[:-1], second[:-1]
    is_one_slip = max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])
    # get_order and set_order, or api_v1 and api_v2, are two tools.
    is_other_word = (first + second).isdigit() or (
        len(first + second) == 2 and written[0] != name[0]
    )
    return is_one_slip and not is_other_word and min(len(written), len(name)) > 3


def _split(text: str) -> tuple[str, str]:
    match = re.fullmatch(_RULE, text)
    if not match or re.search(r"\)\s*,?\s*\w+\(", text):
        raise ValueError("write TOOL or TOOL(PATTERN), on one line, one rule at a time")
    tool, pattern = match.groups()
    if re.fullmatch(r"mcp__[\w-]+__\*", tool) and pattern is None:
        return tool, ""
    if "*" in tool or "," in tool or (" " in tool and tool.split()[0] in ABILITIES):
        raise ValueError("name one tool, in full, and put a pattern in brackets")
    if pattern is not None and not pattern.strip():
        raise ValueError("put a pattern in the brackets, or leave them out")
    pattern = (pattern or "").strip()
    if tool in ABILITIES:  # In its short form, such a rule binds searches and the sandbox too.
        pattern = re.sub(r"^(?:path|command)\s*=\s*([^,]+)$", r"\1", pattern)
    return tool_name(tool), pattern


def _validate_pattern(tool: str, pattern: str) -> None:
    if tool in (SHELL, UNSANDBOXED_SHELL, NETWORK_SHELL):
        _validate_command(pattern)
    elif tool != FETCHING:
        validate_glob(pattern)
    elif not re.fullmatch(r"[\w*.-]+|\[?[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*\]?", pattern):
        raise ValueError("name a host alone, as in example.com or *.example.com")


def _validate_command(pattern: str) -> None:
    if re.search(r"""['"\\]""", re.sub(_QUOTED, "", pattern)):
        raise ValueError("close its quotes, and do not end it with a backslash")
    if spans_commands(pattern):
        raise ValueError("a pattern matches one simple command, so it cannot hold | & ; < > ( )")
    if pattern.endswith(":*") and " " not in pattern:
        raise ValueError(f"for any arguments, write {pattern[:-2]} *")
