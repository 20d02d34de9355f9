"""Finds what spares a call the question: the sandbox, a rule, --yes, the mode or a hook."""

import os
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agent_cli.events import Approver
from agent_cli.permissions.paths import Globs, exact_glob
from agent_cli.permissions.rules import UNSANDBOXED_SHELL, WRITING, Rule, is_valid_rule
from agent_cli.permissions.use import ToolUse, is_editing_tool, is_named_by, subject_of
from agent_cli.system.paths import config_dir
from agent_cli.tooling.toolbox import BUNDLED

if TYPE_CHECKING:
    from agent_cli.permissions.commands import Command
    from agent_cli.permissions.policy import Policy


@dataclass(frozen=True)
class Decision:
    """The outcome of a permission check. The defaults allow nothing."""

    action: Literal["approve", "ask_if_needed", "ask", "deny"] = "deny"
    """With "ask_if_needed", the user is asked if the tool says that it needs approval."""
    reason: str = ""
    """Why the call is denied, or what a question about it must tell the user."""
    approved_by: Approver | None = None
    suggested_rules: tuple[str, ...] = ()
    """The rules that would spare the question."""
    own_rule: str = ""
    """The name of the only rules that can spare it, if --yes and hooks cannot."""
    is_forced: bool = False
    """Whether nothing can spare it."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Standing:
    """What speaks for a call besides the policy itself."""

    answers: Sequence[Rule] = ()
    """The rules that the user has added in this conversation."""
    typed_urls: Collection[str] = ()
    hook_allows: bool = False


_BY_RULE = Decision("approve", approved_by="rule")


class Allowing:
    """Weighs one call that no rule restricts."""

    def __init__(self, policy: "Policy", use: ToolUse, standing: Standing) -> None:
        self._policy = policy
        self._use = use
        self._tool = use.tool
        self._standing = standing
        self._way_out = policy.way_out(use)
        self._configured = self._about_the_tool(policy.allow)
        self._answers = self._about_the_tool([*policy.saved, *standing.answers])

    def decide(self) -> Decision:
        """The wider an approval is, the more deliberately it must have been given."""
        if approver := self._approver_of_every_call():
            return Decision("approve", approved_by=approver)
        if self._use.may_change_things and any(map(self._is_protected, self._use.paths)):
            return Decision("ask" if self._tool.writes else "ask_if_needed")
        if any(rule.conditions and self._use.meets_conditions(rule) for rule in self._configured):
            return _BY_RULE
        if self._tool.only_user_approves:
            return Decision("ask", own_rule=self._tool.name)
        decision = self._decide_on_subject()
        if decision.action == "approve":
            return decision
        if self._way_out:
            return replace(decision, action="ask", own_rule=self._way_out)
        return Decision("approve", approved_by="hook") if self._standing.hook_allows else decision

    def _about_the_tool(self, rules: Iterable[Rule]) -> list[Rule]:
        if self._way_out:
            return [rule for rule in rules if rule.tool == self._way_out]
        others = WRITING if is_editing_tool(self._tool) else ()
        return [
            rule
            for rule in rules
            if is_named_by(rule, self._tool) or (rule.tool in others and not rule.conditions)
        ]

    def _approver_of_every_call(self) -> Approver | None:
        policy = self._policy
        if policy.confines(self._tool) and not self._way_out and not policy.asks_in_sandbox:
            return "sandbox"
        if any(not rule.pattern for rule in self._configured):
            return "rule"
        needs_own_approval = self._way_out or self._tool.only_user_approves
        return "yes" if policy.approve_all and not needs_own_approval else None

    def _is_protected(self, path: Path) -> bool:
        """Whether a change here could make git or this program run something."""
        from agent_cli.sandbox.mounts import PROTECTED

        root = self._policy.root
        places = [config_dir(), *self._policy.outside_code, *(root / name for name in PROTECTED)]
        if any(path.is_relative_to(os.path.realpath(place)) for place in places):
            return True
        return any(part.casefold() in PROTECTED for part in Path(os.path.relpath(path, root)).parts)

    def _decide_on_subject(self) -> Decision:
        use = self._use
        rules = [rule for rule in self._configured + self._answers if not rule.conditions]
        patterns = [rule.pattern for rule in rules if rule.pattern]
        is_always_allowed = len(patterns) < len(rules)
        if use.paths:
            return self._decide_on_paths(patterns, is_always_allowed)
        if is_always_allowed:
            return _BY_RULE
        if use.command and subject_of(self._tool) == "command":
            return self._decide_on_command(use.command, patterns)
        if use.hosts:
            return self._decide_on_hosts(patterns)
        return Decision("ask_if_needed", suggested_rules=(self._tool.name,))

    def _decide_on_paths(self, patterns: list[str], is_always_allowed: bool) -> Decision:
        use, tool, root = self._use, self._tool, self._policy.root
        real = sorted({Path(os.path.realpath(path)) for path in use.paths})
        home = use.environment.home
        if patterns and all(map(Globs(patterns, root, for_deny=False, home=home).cover, real)):
            return _BY_RULE
        # An answer about a secret file opens that one file. A bundled reader asks about no other.
        one_file = self._suggest(exact_glob(path, root) for path in real)
        if tool.source == BUNDLED and not tool.may_change:
            return one_file
        if any(map(use.is_secret, use.read | use.written)):
            return replace(one_file, action="ask")
        is_in_project = all(path.is_relative_to(root) for path in real)
        mode_allows = self._policy.mode == "edits" and is_editing_tool(tool) and is_in_project
        if mode_allows or is_always_allowed:
            return _BY_RULE
        return Decision("ask_if_needed", suggested_rules=(tool.name,))

    def _decide_on_command(self, command: "Command", patterns: list[str]) -> Decision:
        """A `*` does not stand for a secret file, so a rule must name it."""
        from agent_cli.permissions.commands import allows
        from agent_cli.process.shell_parser import suggested_pattern

        if not command.line.is_plain:
            return Decision("ask_if_needed")
        secrets_are_hidden = (
            self._policy.confines(self._tool) and self._way_out != UNSANDBOXED_SHELL
        )
        needed = []
        for words in command.line.commands:
            secrets = (
                set() if secrets_are_hidden else command.secret_words(words, self._use.is_secret)
            )
            fitting = [shlex.split(pattern) for pattern in patterns if allows(pattern, words)]
            if any(each == words or secrets <= _operands(each) for each in fitting):
                continue
            exact = None if "*" in "".join(words) else shlex.join(words)
            needed.append(exact if secrets else suggested_pattern(words))
        return self._suggest(needed) if needed else _BY_RULE

    def _decide_on_hosts(self, patterns: list[str]) -> Decision:
        from agent_cli.permissions.hosts import covers_host

        use = self._use
        others = [h for h in use.hosts if not (h and any(covers_host(p, h) for p in patterns))]
        if not others:
            return _BY_RULE
        was_typed = all(url.strip() in self._standing.typed_urls for url in use.urls)
        if was_typed and not use.may_change_things:
            return Decision("approve", approved_by="user")
        return self._suggest(others)

    def _suggest(self, patterns: Iterable[str | None]) -> Decision:
        """A question that offers rules with these patterns, unless one cannot be written."""
        rules = []
        for pattern in patterns:
            if not pattern or not pattern.isprintable():
                return Decision("ask_if_needed")
            rules.append(f"{self._way_out or self._tool.name}({pattern})")
        can_be_read = all(map(is_valid_rule, rules))
        suggested = tuple(dict.fromkeys(rules)) if can_be_read else ()
        return Decision("ask_if_needed", suggested_rules=suggested)


def _operands(words: list[str]) -> set[str]:
    """The words that can name a file, as `.env` and `--env-file=.env` do, and `-r` does not."""
    return {word for word in words if not word.startswith("-") or "=" in word}
