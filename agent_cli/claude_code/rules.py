"""Translates rules that are written for Claude Code, such as `Bash(git log:*)`, into ours."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_cli.claude_code.tools import OUR_NAMES, our_argument
from agent_cli.errors import UsageError
from agent_cli.permissions.paths import escape_glob, validate_glob
from agent_cli.permissions.rules import (
    FETCHING,
    READING,
    SHELL,
    WRITING,
    Effect,
    Rule,
    narrowly_misses,
    parse_rule,
    spans_commands,
)

_RULE = re.compile(r"([^()\s]+)\s*(?:\((.*)\))?", re.DOTALL)
_BETWEEN_RULES = re.compile(r"(?<=\))[\s,]*(?=[A-Z]\w*\(|mcp__)|(?<=\))\s*,\s*(?=[A-Z]\w*$)")
_PARAMETER = re.compile(r"([\w-]+)\s*:\s*(\S.*)", re.DOTALL)
_PATH_TOOLS = (READING, *WRITING, "list_files", "search_files")
_NAME_ARGUMENTS = {"spawn_subagent": "agent", "read_skill": "name"}
_BASH_PARAMETERS = ("run_in_background", "dangerouslyDisableSandbox", "timeout", "description")
_FILE_PARAMETERS = ("offset", "limit", "content", "old_string", "new_string", "replace_all")


@dataclass
class Translation:
    """One list of rules in one file."""

    effect: Effect
    root: Path
    origin: str = ""
    is_condition: bool = False
    """Whether it is a hook's `if`, whose paths and tools are as narrow as those of `allow`."""
    rules: list[Rule] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Names for the rules that cannot be applied as they are written."""
    _relative: list[tuple[int, str]] = field(default_factory=list)
    """The place in `rules` of each that a later `!` can narrow, and its name in Claude Code."""

    def add(self, texts: Iterable[str]) -> "Translation":
        """Raises UsageError for a rule that restricts, and whose tool's name is misspelt."""
        for text in texts:
            for part in _separate_rules(text.strip()):
                self._add(part)
        return self

    @property
    def _restricts(self) -> bool:
        return self.effect != "allow"

    def _add(self, text: str) -> None:
        match = _RULE.fullmatch(text)
        name = match[1] if match else re.split(r"[\s(:]", text)[0]
        specifier = (match[2] or "").strip() if match else ""
        tools = self._tools_named(name, text)
        if not tools:
            self.ignored.append(f"the {self.effect} rule {text}")
            return
        try:
            if not match:
                raise ValueError("it is malformed")
            self._translate(name, tools, "" if specifier == "*" else specifier)
        except ValueError:  # Such a rule allows nothing, and restricts every call of its tool.
            effect = f", which is applied to every call of {name}" if self._restricts else ""
            self.ignored.append(f"the {self.effect} rule {text}{effect}")
            self._append(tools if self._restricts else [], "")

    def _tools_named(self, name: str, text: str) -> list[str]:
        """Empty if we have no such tool."""
        if name in OUR_NAMES:
            return [OUR_NAMES[name]]
        if name.startswith("mcp__") and name.count("__") == 1 and "*" not in name:
            return [f"{name}__*"]
        if "*" in name:
            if not self._restricts:
                return [name] if re.match(r"mcp__[\w-]+__", name) else []
            pattern = re.escape(name).replace(r"\*", ".*")
            return [name, *(OUR_NAMES[each] for each in OUR_NAMES if re.fullmatch(pattern, each))]
        meant = next((each for each in OUR_NAMES if narrowly_misses(name, each)), None)
        if meant and self._restricts:
            raise UsageError(
                f"The rule {text} in {self.origin} names no tool, and so guards nothing. "
                f"Did you mean {meant}?"
            )
        return [name] if name[:1].islower() and not meant else []

    def _translate(self, name: str, tools: list[str], specifier: str) -> None:
        tool = tools[0]
        parameter = _PARAMETER.fullmatch(specifier)
        if not specifier:
            self._append(tools, "")
        elif parameter and _names_a_parameter(tool, *parameter.groups()):
            self._add_parameter(tool, *parameter.groups())
        elif tool == SHELL:
            self._add_command(re.sub(r"\s*:\*$", " *", specifier))
        elif tool in _PATH_TOOLS:
            self._add_path(name, tool, specifier)
        elif tool == FETCHING and parameter and parameter[1] == "domain":
            self._append(tools, parse_rule(f"{tool}({parameter[2]})").pattern)
        elif tool in _NAME_ARGUMENTS:
            wanted = re.sub(r"[ :]\*$", "", specifier).lower()
            self._append(tools, f'{_NAME_ARGUMENTS[tool]}="{wanted}"', only_if_given=True)
        else:
            raise ValueError("we have no such specifier")

    def _add_parameter(self, tool: str, parameter: str, value: str) -> None:
        argument = our_argument(tool, parameter)
        has_other_unit = tool == SHELL and argument == "timeout"
        if not self._restricts or has_other_unit:
            raise ValueError("this parameter cannot be tested")
        self._append([tool], f"{argument}={value}", only_if_given=True)

    def _add_command(self, pattern: str) -> None:
        if self._restricts:  # A command is matched without the assignments in front of it.
            pattern = re.sub(r"^(\w+=\S*\s+)+", "", pattern)
        if re.match(r"[\w.-]+\s*[<>=]", pattern):
            raise ValueError("it would be taken for a test of an argument")
        if not (self._restricts and spans_commands(pattern)):
            pattern = parse_rule(f"{SHELL}({pattern})").pattern
        self._append([SHELL], pattern)

    def _add_path(self, name: str, tool: str, specifier: str) -> None:
        if specifier.startswith("!"):
            self._add_exception(name, specifier[1:])
            return
        # What may not be read may not be written either.
        also_writing = tool == READING and self.effect == "deny"
        first = len(self.rules)
        self._append([tool, WRITING[0]] if also_writing else [tool], self._glob(specifier))
        if not specifier.startswith(("/", "~")):
            self._relative += [(index, name) for index in range(first, len(self.rules))]

    def _add_exception(self, name: str, specifier: str) -> None:
        if not self._restricts:
            raise ValueError("only deny and ask have exceptions")
        for index, earlier_name in self._relative:
            if earlier_name == name:
                rule = self.rules[index]
                exceptions = (*rule.exceptions, self._glob(specifier))
                self.rules[index] = replace(rule, exceptions=exceptions)

    def _glob(self, specifier: str) -> str:
        """There `//x` is an absolute path, and `/x` starts from the project's root."""
        if specifier.startswith("//"):
            glob = specifier[1:]
        else:
            glob = f".{specifier}" if specifier.startswith("/") else specifier
        if ".." in glob.split("/") and not glob.startswith("~"):
            glob = os.path.normpath(self.root / glob)
        directory = re.fullmatch(r"(?:\./)?(?!(?:\.\.?|~|\*\*)/)([^/]+)/\*\*", specifier)
        if directory and self._restricts and not self.is_condition:
            glob = f"**/{directory[1]}/**"
        try:
            validate_glob(glob)
        except ValueError:  # A pattern that cannot be used guards that exact path.
            glob = escape_glob(glob if glob.startswith(("/", "./", "~/")) else f"./{glob}")
            validate_glob(glob)
        # With a slash in it, a name such as year=2020 is not taken for a test of an argument.
        return f"**/{glob}" if "=" in glob and "/" not in glob else glob

    def _append(self, tools: Iterable[str], pattern: str, *, only_if_given: bool = False) -> None:
        for tool in tools:
            rule = Rule(self.effect, tool, pattern, self.origin, only_if_given=only_if_given)
            if only_if_given and not rule.conditions:
                raise ValueError("it is no test of an argument")
            self.rules.append(rule)


def _separate_rules(text: str) -> list[str]:
    """People put several rules in one string."""
    bare_names, bracket, rest = text.partition("(")
    *names, last = re.split(r"\s*,\s*", bare_names)
    return [*filter(None, [*names, *_BETWEEN_RULES.split(last + bracket + rest)])]


def _names_a_parameter(tool: str, name: str, value: str) -> bool:
    """Whether `name:value` tests an argument, where it could also be a command or a path."""
    if tool == SHELL:
        return name in _BASH_PARAMETERS and (name, value) != ("timeout", "*")  # That is a program.
    if tool in _PATH_TOOLS:
        return name in _FILE_PARAMETERS or (tool not in (READING, *WRITING) and name.islower())
    if tool == "read_skill":  # As in Skill(plugin:name) and Skill(name:*).
        return name in ("skill", "args")
    return name not in ("domain", "url")
