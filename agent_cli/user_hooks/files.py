"""Reads hooks in Claude Code's format, from a `hooks.json` or from its `settings.json`."""

import math
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from agent_cli.claude_code.rules import Translation
from agent_cli.claude_code.tools import OUR_NAMES
from agent_cli.errors import UsageError
from agent_cli.files.json_files import parse_object
from agent_cli.permissions.rules import Rule, narrowly_misses
from agent_cli.process.command_files import CommandFiles, command_files
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

_GATES = ("UserPromptSubmit", "PreToolUse")
"""Nothing gets past a hook of these events that fails in any way."""
_REVIEWS = ("PostToolUse", "Stop", "SubagentStop", "PreCompact")
"""A hook of these can block too, but an exit code such as 1 is no objection."""
EVENTS = (*_GATES, *_REVIEWS, "SessionStart", "SessionEnd", "ApprovalWaiting")

_MAX_FILE_BYTES = 1_000_000
_DEFAULT_TIMEOUT_SECONDS = 600
_SHORT_TIMEOUTS = {"SessionEnd": 10, "ApprovalWaiting": 30}
_FILE_KEYS = ("hooks", "description", "$schema")
_GROUP_KEYS = ("matcher", "hooks", "description")
_HOOK_KEYS = (
    *("type", "command", "args", "timeout", "if", "onFailure", "async", "asyncRewake"),
    *("description", "statusMessage"),
)
_LIST_OF_NAMES = re.compile(r"[\w\s|,-]*")


@dataclass(frozen=True, kw_only=True)
class CommandHook:
    """A shell command that runs at an event."""

    file: Path
    event: str
    matcher: str
    command: str
    timeout: float = _DEFAULT_TIMEOUT_SECONDS
    condition: str = ""
    """A rule in Claude Code's form. The hook runs only for the calls that it covers."""
    kind: str = "command"
    """Any other cannot run. It is kept because it could have blocked."""
    is_async: bool = False
    blocks_on_failure: bool = False

    @property
    def title(self) -> str:
        return f"The {self.event} hook `{one_line(self.command, 60)}` in {self.file}"

    @property
    def listed_names(self) -> list[str]:
        """Empty if the matcher fits all, or is a regular expression."""
        is_list = _LIST_OF_NAMES.fullmatch(self.matcher)
        return re.findall(r"[\w-]+", self.matcher) if is_list else []

    def matches(self, names: Collection[str]) -> bool:
        """Whether the matcher fits one of the names. An event without names always matches."""
        if not names or self.matcher.strip() in ("", "*"):
            return True
        if listed := self.listed_names:
            return any(name in names for name in listed)
        return any(re.search(self.matcher, name) for name in names)

    def has_not_passed(self, *, could_run: bool) -> bool:
        """Whether a failure of the hook keeps its subject from going on."""
        return self.event in _GATES or (self.event in _REVIEWS and not could_run)

    def condition_rules(self, root: Path) -> list[Rule]:
        """Raises UsageError if the condition misspells a tool's name."""
        return (
            Translation("ask", root, str(self.file), is_condition=True).add([self.condition]).rules
        )

    def code(self, root: Path, home: Path) -> CommandFiles:
        line = self.command if self.kind == "command" else ""
        return command_files(line, root, home=home, variables={"CLAUDE_PROJECT_DIR": str(root)})

    def __str__(self) -> str:
        matcher = f" on {self.matcher}" if self.matcher else ""
        condition = f" if {self.condition}" if self.condition else ""
        return f"{self.event}{matcher}{condition}: {self.command}"


@dataclass
class HookFile:
    """The hooks of one file."""

    path: Path
    hooks: list[CommandHook] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Names for what is not supported."""


def read_hook_file(path: Path) -> HookFile:
    """Raises UsageError for a file that cannot be read, since it may hold a guard."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is no file of at most {_MAX_FILE_BYTES:,} bytes")
        document = parse_object(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _invalid(path, str(error.strerror)) from None
    except UnicodeError:
        raise _invalid(path, "it is not UTF-8 text") from None
    except ValueError as error:
        raise _invalid(path, str(error)) from None
    for key in document:
        if key not in _FILE_KEYS:
            raise _invalid(path, f"the key '{key}' is unknown; the events go inside \"hooks\"")
    return parse_hooks(document.get("hooks", {}), path)


def parse_hooks(events: object, path: Path) -> HookFile:
    """Read the value of a file's key `hooks`. Raises UsageError if it is malformed."""
    file = HookFile(path)
    if not isinstance(events, dict):
        raise _invalid(path, '"hooks" must be an object with a key for each event')
    try:
        for event, groups in events.items():
            if event in EVENTS:
                _add_event(file, event, groups)
            else:
                _refuse_misspelling(event)
                file.ignored.append(f"the event {event}")
    except ValueError as error:
        raise _invalid(path, str(error)) from None
    return file


def _refuse_misspelling(event: str) -> None:
    """Claude Code has many more events, but a near miss of one of ours would lose a guard."""
    by_lower_case = {name.lower(): name for name in EVENTS}
    if near := get_close_matches(event.lower(), by_lower_case, cutoff=0.85):
        raise ValueError(f"there is no event '{event}'; write {by_lower_case[near[0]]}")


def _add_event(file: HookFile, event: str, groups: object) -> None:
    for group in _objects(groups, event):
        matcher, condition = _read_matcher(group.get("matcher") or "", event)
        file.ignored += _unknown_keys(group, _GROUP_KEYS, event)
        for entry in _objects(group.get("hooks"), f'"hooks" in each entry of {event}'):
            hook = CommandHook(
                file=file.path,
                event=event,
                matcher=matcher,
                command="",
                condition=str(entry.get("if") or condition),
                kind=str(entry.get("type", "command")),
                is_async=entry.get("async") is True or entry.get("asyncRewake") is True,
            )
            if hook.kind == "command":
                file.hooks.append(_with_command(hook, entry))
                file.ignored += _unknown_keys(entry, _HOOK_KEYS, event)
                continue
            file.ignored.append(f"a {event} hook of the type {hook.kind}")
            if event in (*_GATES, *_REVIEWS) and not hook.is_async:
                text = entry.get("prompt") or entry.get("url") or hook.kind
                file.hooks.append(replace(hook, command=str(text)))


def _with_command(hook: CommandHook, entry: Json) -> CommandHook:
    event = hook.event
    command = entry.get("command")
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ValueError(f'each hook of {event} needs a "command"')
    if "args" in entry:
        command = _command_line(command, entry["args"], event)
    timeout = entry.get("timeout", _SHORT_TIMEOUTS.get(event, _DEFAULT_TIMEOUT_SECONDS))
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValueError(f'"timeout" in {event} must be a number of seconds above 0')
    on_failure = entry.get("onFailure", "continue")
    if on_failure != "block" and narrowly_misses(str(on_failure), "block"):
        raise ValueError(f'"onFailure" in {event} must be written "block"')
    blocks = on_failure == "block" and event not in ("Stop", "SubagentStop")
    return replace(hook, command=command, timeout=timeout, blocks_on_failure=blocks)


def _command_line(program: str, arguments: object, event: str) -> str:
    """The shell line for a program and its arguments, in which only the project is filled in."""
    if not isinstance(arguments, list):
        raise ValueError(f'"args" in {event} must be a list')
    line = shlex.join([program, *map(str, arguments)])
    return line.replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")


def _read_matcher(matcher: object, event: str) -> tuple[str, str]:
    """The matcher, and the condition that it stands for if it is written as a rule."""
    if not isinstance(matcher, str):
        raise ValueError(f'"matcher" in {event} must be a string')
    rule = re.fullmatch(r"(\w+)\((.+)\)", matcher)
    if rule and _is_rule(*rule.groups()) and not re.search(r"\)\s*[|,]", matcher):
        return rule[1], matcher
    if any(_is_rule(*found) for found in re.findall(r"(\w+)\(([^()]+)\)", matcher)):
        raise ValueError(f"'{matcher}' fits no tool; name the tools, and put one rule in \"if\"")
    if matcher != "*":
        try:
            re.compile(matcher)
        except re.error as error:
            raise ValueError(f"'{matcher}' is not a regular expression ({error})") from None
    return matcher, ""


def _is_rule(name: str, inside: str) -> bool:
    """Whether NAME(INSIDE) is meant as a rule, and not as a group such as Task(Create|Stop)."""
    is_tool = name in OUR_NAMES or name in OUR_NAMES.values()
    return is_tool and not re.fullmatch(r"\?.*|\.[*+]|[A-Z]\w*(\|[A-Z]\w*)*", inside)


def _objects(value: Any, name: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{name} must be a list of objects")
    return value


def _unknown_keys(table: Json, known: Collection[str], event: str) -> Iterator[str]:
    return (f"the key {key} of a {event} hook" for key in table if key not in known)


def _invalid(path: Path, cause: str) -> UsageError:
    return UsageError(f"The hooks in {path} cannot be read: {cause}. Fix the file, or remove it.")
