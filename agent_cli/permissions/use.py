"""One use of a tool, in the terms that rules are written in: paths, a command and a host."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agent_cli.errors import ToolError
from agent_cli.files.secret_files import is_secret
from agent_cli.permissions.arguments import Condition
from agent_cli.permissions.rules import FETCHING, READING, SHELL, WRITING, Rule
from agent_cli.system.environment import Environment
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED
from agent_cli.util.json_values import Json

if TYPE_CHECKING:
    from agent_cli.permissions.commands import Command

Subject = Literal["path", "command", "host"]


def subject_of(tool: AnyTool) -> Subject | None:
    """What the pattern of a rule that names this tool is about, unless it tests an argument."""
    if tool.writes or tool.reads:
        return "path"
    if _command_argument(tool):
        return "command"
    if tool.host:
        return "host"
    return "path" if "path" in _properties(tool) else None


def is_named_by(rule: Rule, tool: AnyTool) -> bool:
    """Whether the rule names this very tool. One that restricts knows its other name too."""
    names = [tool.name, *tool.qualified_names]
    if tool.alias and rule.effect != "allow":
        names.append(tool.alias)
    return any(fnmatchcase(name, rule.tool) for name in names)


def abilities_of(tool: AnyTool) -> set[str]:
    """The names of the rules that restrict this tool for what it declares."""
    declared = {READING: tool.reads, SHELL: tool.command, FETCHING: tool.host}
    declared |= dict.fromkeys(WRITING, tool.writes)
    return {name for name, argument in declared.items() if argument}


def is_editing_tool(tool: AnyTool) -> bool:
    """Whether it is known to do no more than write its file, which a plugin is not."""
    return bool(tool.writes) and tool.source == BUNDLED


@dataclass(frozen=True, eq=False, repr=False)
class ToolUse:
    tool: AnyTool
    arguments: Json
    """As the model gave them."""
    keywords: Json
    """As the tool's function gets them."""
    environment: Environment
    saved_results: Path | None = None
    """Where this conversation keeps its long results."""

    def is_secret(self, path: Path) -> bool:
        readable = [self.saved_results] if self.saved_results else []
        return is_secret(path, self.environment, readable=readable)

    @property
    def abilities(self) -> set[str]:
        return abilities_of(self.tool).difference(() if self.written else WRITING)

    @property
    def acts_as(self) -> str:
        """The name of another tool whose rules restrict this call too, if there is one."""
        return self.tool.acts_as(self.keywords) if self.tool.acts_as else ""

    @property
    def may_change_things(self) -> bool:
        has_nothing_to_write = is_editing_tool(self.tool) and not self.written
        return self.tool.may_change and not has_nothing_to_write

    @cached_property
    def real_paths(self) -> dict[str, Path]:
        """Each path that the call names, and where it leads at the time of the check."""
        names = [*self._texts(self.tool.reads), *self._texts(self.tool.writes)]
        return {name: self.environment.real_path(name) for name in names}

    @cached_property
    def read(self) -> set[Path]:
        return self._spellings(self.tool.reads)

    @cached_property
    def written(self) -> set[Path]:
        return self._spellings(self.tool.writes)

    @cached_property
    def paths(self) -> set[Path]:
        """What a pattern in a rule that names this tool is held against, in every spelling."""
        if self.tool.reads or self.tool.writes:
            return self.read | self.written
        return self._spellings("path") if subject_of(self.tool) == "path" else set()

    @cached_property
    def command(self) -> "Command | None":
        texts = self._texts(_command_argument(self.tool))
        if not texts:
            return None
        from agent_cli.permissions.commands import Command

        return Command("\n".join(texts), self.environment)

    @property
    def urls(self) -> list[str]:
        return self._texts(self.tool.host)

    @cached_property
    def hosts(self) -> list[str | None]:
        """None stands for a URL whose host cannot be told."""
        if not self.urls:
            return []
        from agent_cli.permissions.hosts import host_of

        return [host_of(url) for url in self.urls]

    def meets_conditions(self, rule: Rule) -> bool:
        """An argument that is missing, or of another type, restricts and does not allow."""
        restricts = rule.effect != "allow"
        properties = _properties(self.tool)
        arguments = {name: self._value(name) for name in properties} | self.arguments
        for condition in rule.conditions:
            given = condition.argument(arguments)
            if isinstance(given, str) and condition.comparison == "=":
                holds = self._test_text(condition, given, restricts)
            else:
                is_text = _is_text(properties.get(condition.name))
                holds = condition.test(given, is_text=is_text, restricts=restricts)
            if holds is None:
                holds = restricts and not (given is None and rule.only_if_given)
            if not holds:
                return False
        return True

    def _test_text(self, condition: Condition, given: str, restricts: bool) -> bool | None:
        """A path or a command must not get past the test in another spelling."""
        if condition.name == _command_argument(self.tool) and self.command:
            test = self.command.may_run if restricts else self.command.runs_only
            return test(condition.value) or (
                restricts and bool(self.command.line.unchecked_because)
            )
        spellings = [given]
        if condition.name in (self.tool.reads, self.tool.writes):
            real = self.real_paths.get(given) or self.environment.real_path(given)
            spellings = [str(real), os.path.relpath(real, self.environment.cwd)]
            spellings += [given] if restricts else []
        is_text = _is_text(_properties(self.tool).get(condition.name))
        results = [condition.test(each, is_text=is_text, restricts=restricts) for each in spellings]
        return None if None in results else any(results)

    def _value(self, argument: str) -> object:
        schema = _properties(self.tool).get(argument)
        default = schema.get("default") if isinstance(schema, dict) else None
        return self.keywords.get(argument, default)

    def _texts(self, argument: str) -> list[str]:
        """The argument's value, or each of its values if it is a list."""
        value = self._value(argument) if argument else None
        if value is None:
            return []
        texts = [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
        if argument != _command_argument(self.tool) and any("\0" in text for text in texts):
            raise ToolError(f"{argument} cannot hold a null character.")
        return texts

    def _spellings(self, argument: str) -> set[Path]:
        spellings = set()
        for name in self._texts(argument):
            spellings.add(self.real_paths.get(name) or self.environment.real_path(name))
            spellings.add(Path(os.path.normpath(self.environment.path(name))))
        return spellings


def _properties(tool: AnyTool) -> Json:
    properties: Json = tool.parameters.get("properties", {})
    return properties


def _command_argument(tool: AnyTool) -> str:
    """A plugin that takes the place of the shell tool is bound by the rules on commands too."""
    stands_in = tool.name == SHELL and "command" in _properties(tool)
    return tool.command or ("command" if stands_in else "")


def _is_text(schema: object) -> bool:
    """Whether the schema takes text and nothing else, but perhaps null."""
    if not isinstance(schema, dict):
        return False
    choices = [each for each in schema.get("anyOf", [schema]) if isinstance(each, dict)]
    types = [each.get("type") for each in choices if each.get("type") != "null"]
    return types in (["string"], [["string", "null"]])
