"""Applies the rules to a call: it runs, it needs approval, or it is denied."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.settings import Mode
from agent_cli.events import Approver
from agent_cli.permissions.allowing import Allowing, Decision, Standing
from agent_cli.permissions.paths import Globs, PathSet, with_contents
from agent_cli.permissions.restrictions import restrictions_under
from agent_cli.permissions.rules import (
    NETWORK_SHELL,
    READING,
    SHELL,
    UNSANDBOXED_SHELL,
    WRITING,
    Effect,
    Rule,
)
from agent_cli.permissions.use import ToolUse, is_editing_tool, is_named_by, subject_of
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import Restrictions
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED

if TYPE_CHECKING:
    from agent_cli.sandbox.sandbox import Sandbox

_PLANNING = (
    "Plan mode is on, and {tool} may change things. Use the tools that only read, and then "
    "present your plan."
)
_UNCHECKED = (
    "The user's rules deny some commands, and this line cannot be checked: {reason}. "
    "Write it in plain POSIX sh, with each program named outright."
)
_OUTSIDE = "This command will run outside the sandbox, and can reach your files and the network."
_WARNINGS = {
    UNSANDBOXED_SHELL: _OUTSIDE,
    NETWORK_SHELL: "This command will stay in the sandbox, and can reach the whole network.",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Policy:
    """The rules, the mode and the sandbox that hold for a project."""

    environment: Environment
    root: Path
    rules: Sequence[Rule] = ()
    saved: Sequence[Rule] = ()
    """Earlier answers of "always" that the user saved for this project."""
    mode: Mode = "ask"
    approve_all: bool = False
    deny_others: bool = False
    """Refuse whatever would need a question."""
    sandbox: "Sandbox | None" = None
    sandbox_network: bool = False
    outside_code: Sequence[Path] = ()
    """What the sandbox keeps read-only, because it runs outside. An edit needs approval."""
    asks_in_sandbox: bool = False
    """Ask about a command even though it is confined."""

    @property
    def plan(self) -> bool:
        return self.mode == "plan"

    @property
    def allow(self) -> list[Rule]:
        return self._with_effect("allow")

    @property
    def ask(self) -> list[Rule]:
        return self._with_effect("ask")

    @property
    def deny(self) -> list[Rule]:
        return self._with_effect("deny")

    # Deciding

    def decide(self, use: ToolUse, standing: Standing | None = None) -> Decision:
        """Deny beats ask, and ask beats all that allows."""
        tool = use.tool
        if self.plan and use.may_change_things and not self._may_run_while_planning(use):
            return Decision(reason=_PLANNING.format(tool=tool.name))
        for rule in self.deny:
            if self.restricts(rule, use):
                return Decision(reason=f"A rule of the user's denies {rule}.")
        if self.sandbox and tool.name == SHELL and not self.confines(tool):
            return Decision(reason=f"The sandbox is on, and this {SHELL} could run outside it.")
        decision = Allowing(self, use, standing or Standing()).decide()
        unchecked = self._why_unchecked(use, self.deny)
        if unchecked and decision.approved_by not in (None, "hook"):
            return Decision(reason=_UNCHECKED.format(reason=unchecked))
        if unchecked or self._why_unchecked(use, self.ask) or self._ask_rules_for(use):
            decision = Decision("ask", is_forced=True)
        return replace(decision, reason=decision.reason or self._warning(use))

    def restricts(self, rule: Rule, use: ToolUse) -> bool:
        """Whether a rule that restricts covers the call. In doubt, it does."""
        is_named = is_named_by(rule, use.tool) or rule.tool in (self.way_out(use), use.acts_as)
        if rule.conditions:
            return is_named and use.meets_conditions(rule)
        has_ability = rule.tool in use.abilities
        if not rule.pattern:
            return is_named or has_ability
        if rule.tool in (READING, *WRITING) and (paths := _touched(use, rule.tool)):
            return any(map(self.path_set([rule]).cover, paths))
        if not (is_named or has_ability):
            return False
        subject = subject_of(use.tool) if is_named else None
        if use.command and (subject == "command" or rule.tool == SHELL):
            return use.command.may_run(rule.pattern)
        if use.hosts and (subject == "host" or not is_named):
            return _covers_any_host(rule, use.hosts)
        if use.paths and subject == "path":
            return any(map(self.path_set([rule]).cover, _reached(use, use.paths)))
        return is_named

    def may_be_about(self, rules: Sequence[Rule], use: ToolUse) -> bool:
        """Whether one of the rules names the call's tool, and may cover the call."""
        others = WRITING if is_editing_tool(use.tool) else ()
        named = [rule for rule in rules if is_named_by(rule, use.tool) or rule.tool in others]
        is_unclear = bool(self._why_unchecked(use, named))
        return is_unclear or any(self.restricts(rule, use) for rule in named)

    def confines(self, tool: AnyTool) -> bool:
        """Whether the sandbox is on, and is known to confine all that this tool does."""
        return bool(self.sandbox and tool.command and tool.source == BUNDLED)

    def way_out(self, use: ToolUse) -> str:
        """The name in rules of what the call asks for beyond the sandbox, if anything."""
        if self.sandbox and use.keywords.get(use.tool.unsandboxed):
            return UNSANDBOXED_SHELL
        if self.sandbox and use.keywords.get(use.tool.network) and not self.sandbox_network:
            return NETWORK_SHELL
        return ""

    def path_set(self, rules: Iterable[Rule]) -> PathSet:
        """Rules that differ only in their patterns are matched as one."""
        groups: dict[tuple[Path, tuple[str, ...]], list[str]] = {}
        for rule in rules:
            groups.setdefault((rule.base or self.root, rule.exceptions), []).append(rule.pattern)
        parts = []
        for (base, exceptions), patterns in groups.items():
            excepted = self._globs(exceptions, base, for_deny=False) if exceptions else None
            parts.append((self._globs(patterns, base, for_deny=True), excepted))
        return PathSet(parts)

    def _why_unchecked(self, use: ToolUse, rules: Iterable[Rule]) -> str:
        """Why the call's line may run a command that one of these rules is about, unseen."""
        names = {SHELL, use.tool.name, self.way_out(use)}
        has_rule = any(
            rule.tool in names and rule.pattern and not rule.conditions for rule in rules
        )
        return use.command.line.unchecked_because if has_rule and use.command else ""

    def _ask_rules_for(self, use: ToolUse) -> list[Rule]:
        return [rule for rule in self.ask if self.restricts(rule, use)]

    def _may_run_while_planning(self, use: ToolUse) -> bool:
        return self.confines(use.tool) and not self.way_out(use)

    def _warning(self, use: ToolUse) -> str:
        if self.sandbox and _runs_outside_if_approved(use.tool):
            return f"{_OUTSIDE} If you always allow it, later calls will run inside the sandbox."
        return _WARNINGS.get(self.way_out(use), "")

    # What a call may do while it runs

    def restrictions(
        self,
        use: ToolUse,
        approved_by: Approver | None = None,
        standing: Standing | None = None,
    ) -> Restrictions:
        """What the call may do. The user's approval lifts the `ask` rules that it was about."""
        tool = use.tool
        answered = self._ask_rules_for(use) if approved_by == "user" else []
        rules = [rule for rule in [*self.deny, *self.ask] if rule not in answered]
        # A reader's own rules also hide the files that it finds below an allowed directory.
        readers = [READING, tool.name] if tool.reads and not tool.writes else [READING]
        way_out = self.way_out(use)
        if _runs_outside_if_approved(tool):
            is_confined = approved_by != "user"
        else:
            is_confined = bool(tool.command or tool.runs_program) and way_out != UNSANDBOXED_SHELL
        restrictions = restrictions_under(
            self,
            rules,
            readers=readers,
            is_confined=is_confined,
            has_network=way_out == NETWORK_SHELL,
            saved_results=use.saved_results,
        )
        may_reach = partial(self._may_be_redirected, use, standing)
        return replace(restrictions, real_paths=use.real_paths, may_reach=may_reach)

    def command_restrictions(self) -> Restrictions:
        """The restrictions on a command that the user has configured, such as a check."""
        return restrictions_under(self, [*self.deny, *self.ask], is_confined=True)

    @cached_property
    def may_read(self) -> Callable[[Path], bool]:
        """Says whether the rules let a real path be read with no question."""
        return restrictions_under(self, [*self.deny, *self.ask]).may_read

    def _may_be_redirected(self, use: ToolUse, standing: Standing | None, url: str) -> bool:
        """A redirect is followed to the approved host, or where a call would need no question."""
        changed = {use.tool.host: url}
        other = replace(use, arguments=use.arguments | changed, keywords=use.keywords | changed)
        decision = self.decide(other, replace(standing or Standing(), hook_allows=False))
        is_same_host = None not in other.hosts and set(other.hosts) <= set(use.hosts)
        is_answered = set(self._ask_rules_for(other)) <= set(self._ask_rules_for(use))
        stays = is_same_host and is_answered and decision.action != "deny"
        return stays or decision.action == "approve"

    def _with_effect(self, effect: Effect) -> list[Rule]:
        return [rule for rule in self.rules if rule.effect == effect]

    def _globs(self, patterns: Iterable[str], base: Path, *, for_deny: bool) -> Globs:
        return Globs(patterns, base, for_deny=for_deny, home=self.environment.home)


def _touched(use: ToolUse, ability: str) -> set[Path]:
    """The paths that the call is known to read, or to write."""
    command = use.command
    if ability == READING:
        return _reached(use, use.read) | (command.files_read if command else set())
    return _reached(use, use.written) | (command.files_written if command else set())


def _reached(use: ToolUse, paths: set[Path]) -> set[Path]:
    """Our own tools test each file that they find in a directory. Others may take it whole."""
    return paths if use.tool.is_built_in else with_contents(paths)


def _covers_any_host(rule: Rule, hosts: Iterable[str | None]) -> bool:
    from agent_cli.permissions.hosts import covers_host

    return any(host is None or covers_host(rule.pattern, host) for host in hosts)


def _runs_outside_if_approved(tool: AnyTool) -> bool:
    """Whether this is a `[commands]` tool without `trust`."""
    return tool.source.startswith("commands.") and bool(tool.confirm) and not tool.runs_program
