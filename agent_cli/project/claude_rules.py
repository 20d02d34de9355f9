"""Applies permission rules that are written for Claude Code, such as `Bash(git log:*)`.

A rule on a command or a path becomes one of our own, so that searches and the sandbox follow it
too. The others, and every `ask` rule, are applied by a hook just before the permission check.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import DeniedError
from agent_cli.messages import ToolMessage
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.rules import SHELL, Rule, parse_rule
from agent_cli.project.claude_tools import OUR_NAMES, names_of
from agent_cli.util.quick_dataclass import quick_dataclass

Effect = Literal["allow", "ask", "deny"]

_RULE = re.compile(r"([^()\s]+)\s*(?:\((.*)\))?", re.DOTALL)
_PATH_TOOLS = ("read_file", "write_file", "edit_file", "list_files", "search_files")
_EDITING_TOOLS = ["edit_file", "write_file"]
_NAME_ARGUMENTS = {"spawn_subagent": "agent", "read_skill": "name"}


@quick_dataclass
class _CallRule:
    """A rule that our own form cannot express."""

    text: str
    tool: str
    """A glob for any name of the tool."""
    specifier: str = ""

    def covers(self, pending: PendingCall) -> bool:
        if not any(fnmatchcase(name, self.tool) for name in names_of(pending.tool)):
            return False
        if not self.specifier:
            return True
        keywords = pending.keywords
        if self.tool == SHELL:
            line = "".join(str(keywords.get("command")).split())
            parts = "".join(self.specifier.split()).split("*")
            return fnmatchcase(line, f"*{'*'.join(map(_escape_glob, parts))}*")
        if self.tool == "fetch_page":
            domain = self.specifier.removeprefix("domain:").strip().lower()
            return fnmatchcase(_host(str(keywords.get("url"))), domain)
        name = str(keywords.get(_NAME_ARGUMENTS[self.tool]))
        return fnmatchcase(name.lower(), re.sub(r"[ :]\*$", "", self.specifier).lower())


@dataclass
class RuleList:
    """The rules of one effect."""

    effect: Effect
    root: Path
    own: list[Rule] = field(default_factory=list)
    """Those that could be put in our own form."""
    others: list[_CallRule] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Names for the rules that cannot be applied as they are written."""

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._add(text.strip())

    def first_other(self, pending: PendingCall) -> str | None:
        """The first rule that covers the call, among those that are not in our own form."""
        return next((rule.text for rule in self.others if rule.covers(pending)), None)

    def covers(self, pending: PendingCall, policy: Policy) -> bool:
        """Whether a rule may cover the call. A shell line that cannot be checked counts."""
        if self.first_other(pending):
            return True
        own = [rule for rule in self.own if rule.tool == pending.tool.name]
        if not own:
            return False
        probe = Policy(environment=policy.environment, root=self.root, deny=own, approve_all=True)
        return probe.decide(pending.tool, pending.keywords).action == "deny"

    def _add(self, text: str) -> None:
        match = _RULE.fullmatch(text)
        name = match[1] if match else text.partition("(")[0].strip()
        specifier = (match[2] or "").strip() if match else ""
        tool = OUR_NAMES.get(name, name)
        if specifier == "*":
            specifier = ""
        try:
            if not match:
                raise ValueError("it is malformed")
            if tool == SHELL or tool in _PATH_TOOLS:
                self._add_own(text, name, specifier)
            else:
                self._add_other(text, tool, specifier)
        except ValueError:
            self._add_unreadable(text, name)

    def _add_own(self, text: str, name: str, specifier: str) -> None:
        tools = self._tools_named(name)
        if not specifier:
            self.own += map(Rule, tools)
        elif tools != [SHELL]:
            glob = self._glob(specifier)
            self.own += [parse_rule(f"{tool}({glob})") for tool in tools]
        else:
            pattern = re.sub(r"\s*:\*$", " *", specifier)
            try:
                self.own.append(parse_rule(f"{SHELL}({pattern})"))
            except ValueError:
                if self.effect == "allow":
                    raise
                # It spans several commands, as in `curl * | sh`, so the whole line is searched.
                self.others.append(_CallRule(text, SHELL, pattern))

    def _add_other(self, text: str, tool: str, specifier: str) -> None:
        takes_specifier = tool in _NAME_ARGUMENTS or (
            tool == "fetch_page" and specifier.startswith("domain:")
        )
        is_claudes_alone = tool[0].isupper()
        is_too_wide = self.effect == "allow" and not re.match(r"\w+$|mcp__[\w-]+(__|$)", tool)
        if is_claudes_alone or is_too_wide or (specifier and not takes_specifier):
            raise ValueError("we have no such tool or specifier")
        if tool.startswith("mcp__") and tool.count("__") == 1 and "*" not in tool:
            tool += "__*"
        self.others.append(_CallRule(text, tool, specifier))

    def _add_unreadable(self, text: str, name: str) -> None:
        """Such a rule allows nothing, and restricts every call of its tool."""
        effect = ""
        if self.effect != "allow":
            self.others += [_CallRule(text, tool) for tool in self._tools_named(name)]
            if name in OUR_NAMES:
                effect = f", which is applied to every call of {name}"
        self.ignored.append(f"the {self.effect} rule {text}{effect}")

    def _tools_named(self, name: str) -> list[str]:
        """In Claude Code, a rule on Edit holds for every tool that changes a file."""
        if name == "Edit" or (name == "Write" and self.effect != "allow"):
            return _EDITING_TOOLS
        return [OUR_NAMES.get(name, name)]

    def _glob(self, specifier: str) -> str:
        """There `//x` is an absolute path, and `/x` starts from the project's root."""
        if specifier.startswith("//"):
            return specifier[1:]
        glob = f".{specifier}" if specifier.startswith("/") else specifier
        if ".." in glob.split("/") and not glob.startswith("~"):
            return os.path.normpath(self.root / glob)
        return glob


class ClaudeRules:
    """The three lists of rules in a project's settings."""

    def __init__(self, root: Path) -> None:
        self.allow = RuleList("allow", root)
        self.ask = RuleList("ask", root)
        self.deny = RuleList("deny", root)

    def as_hook(self, policy: Policy) -> Hook:
        """The member of the chain that applies the rules which the policy does not hold."""
        return _RuleCheck(self, policy)

    def listing(self) -> list[str]:
        """Lines for the rules that the policy's own listing lacks."""
        groups = {
            "Denied": [rule.text for rule in self.deny.others],
            "Always asked": [*map(str, self.ask.own), *(rule.text for rule in self.ask.others)],
            "Allowed": [rule.text for rule in self.allow.others],
        }
        lines = []
        for title, rules in groups.items():
            if rules:
                lines.append(f"{title}, by the settings in .claude:")
                lines += [f"  {rule}" for rule in dict.fromkeys(rules)]
        return lines


@quick_dataclass
class _RuleCheck(Hook):
    """Denies, forces or spares the question. Deny beats ask, which beats allow."""

    rules: ClaudeRules
    policy: Policy

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        if rule := self.rules.deny.first_other(pending):
            raise DeniedError(f"A rule of the user's denies {rule}.")
        if self.rules.ask.covers(pending, self.policy):
            return await proceed(replace(pending, hook_decision="ask"))
        if pending.hook_decision or not self.rules.allow.first_other(pending):
            return await proceed(pending)
        result = await proceed(replace(pending, hook_decision="allow"))
        return replace(result, approved_by="rule") if result.approved_by == "hook" else result


def _host(url: str) -> str:
    """The host that `fetch_page` would reach. An invalid URL raises, which stops the call."""
    import httpx2

    return httpx2.URL(url.strip()).host.rstrip(".")


def _escape_glob(text: str) -> str:
    return re.sub(r"[?\[]", r"[\g<0>]", text)
