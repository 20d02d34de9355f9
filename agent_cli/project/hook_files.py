"""Reads hooks in Claude Code's format, from a `hooks.json` or from its `settings.json`."""

import math
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from agent_cli.errors import UsageError
from agent_cli.files.json_files import parse_object
from agent_cli.project.files import MAX_CONFIG_CHARACTERS, read_whole
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    *("Stop", "SubagentStop", "PreCompact", "SessionEnd"),
)
_DEFAULT_TIMEOUT_SECONDS = 600
_SESSION_END_TIMEOUT_SECONDS = 10
_FILE_KEYS = ("hooks", "description", "$schema")
_GROUP_KEYS = ("matcher", "hooks", "description")
_HOOK_KEYS = ("type", "command", "args", "timeout", "if", "description", "statusMessage")
_LIST_OF_NAMES = re.compile(r"[\w\s|,-]*")


@quick_dataclass(kw_only=True)
class CommandHook:
    """A shell command that runs at an event."""

    file: Path
    event: str
    matcher: str
    command: str
    timeout: float
    condition: str = ""
    """A rule in Claude Code's form. The hook runs only for the calls that it covers."""

    def matches(self, names: Collection[str]) -> bool:
        """Whether the matcher fits one of the names. An event without names always matches."""
        if not names or self.matcher in ("", "*"):
            return True
        if _LIST_OF_NAMES.fullmatch(self.matcher):
            return any(name.strip() in names for name in re.split("[|,]", self.matcher))
        return any(re.search(self.matcher, name) for name in names)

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
    lost_guards: list[str] = field(default_factory=list)
    """The types of the PreToolUse hooks that cannot be run."""


def read_hook_file(path: Path) -> HookFile:
    """Raises UsageError for a file that cannot be read, since it may hold a guard."""
    try:
        document = parse_object(read_whole(path, MAX_CONFIG_CHARACTERS))
    except OSError as error:
        raise _invalid(path, str(error.strerror)) from None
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
        matcher = _checked_matcher(group.get("matcher") or "", event)
        file.ignored += _unknown_keys(group, _GROUP_KEYS, event)
        for entry in _objects(group.get("hooks"), f'"hooks" in each entry of {event}'):
            kind = entry.get("type", "command")
            if kind == "command":
                file.hooks.append(_command_hook(entry, file.path, event, matcher))
                file.ignored += _unknown_keys(entry, _HOOK_KEYS, event)
                continue
            file.ignored.append(f"a {event} hook of the type {kind}")
            if event == "PreToolUse":
                file.lost_guards.append(str(kind))


def _command_hook(entry: Json, path: Path, event: str, matcher: str) -> CommandHook:
    command = entry.get("command")
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ValueError(f'each hook of {event} needs a "command"')
    if "args" in entry:
        command = _command_line(command, entry["args"], event)
    usual = _SESSION_END_TIMEOUT_SECONDS if event == "SessionEnd" else _DEFAULT_TIMEOUT_SECONDS
    timeout = entry.get("timeout", usual)
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValueError(f'"timeout" in {event} must be a number of seconds above 0')
    return CommandHook(
        file=path,
        event=event,
        matcher=matcher,
        command=command,
        timeout=timeout,
        condition=str(entry.get("if") or ""),
    )


def _command_line(program: str, arguments: object, event: str) -> str:
    """The shell line for a program and its arguments, in which only the project is filled in."""
    if not isinstance(arguments, list):
        raise ValueError(f'"args" in {event} must be a list')
    line = shlex.join([program, *map(str, arguments)])
    return line.replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")


def _checked_matcher(matcher: object, event: str) -> str:
    if not isinstance(matcher, str):
        raise ValueError(f'"matcher" in {event} must be a string')
    if matcher != "*":
        try:
            re.compile(matcher)
        except re.error as error:
            raise ValueError(f"'{matcher}' is not a regular expression ({error})") from None
    return matcher


def _objects(value: Any, name: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{name} must be a list of objects")
    return value


def _unknown_keys(table: Json, known: Collection[str], event: str) -> Iterator[str]:
    return (f"the key {key} of a {event} hook" for key in table if key not in known)


def _invalid(path: Path, cause: str) -> UsageError:
    return UsageError(f"The hooks in {path} cannot be read: {cause}. Fix the file, or remove it.")
