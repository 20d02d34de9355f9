"""Applies the user's rules to a call: it runs, it needs approval, or it is denied."""

import os
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agent_cli.config.paths import config_dir
from agent_cli.events import Approver
from agent_cli.permissions.rules import SHELL, UNSANDBOXED_SHELL, Globs, Rule, parse_rule
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, Restrictions
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.sandbox.sandbox import Sandbox

_READ_FILE = "read_file"
_EDIT_FILE = "edit_file"
_COMMAND_SOURCE = "commands."
_OUTSIDE = "This command will run outside the sandbox, and can reach your files and the network."
_INSIDE_IF_ALLOWED = "If you always allow it, later calls will run inside the sandbox."
_WAY_OUT = (
    "If the task needs this, run it again with unsandboxed=true, which the user must approve."
)
_PLANNING = (
    "Plan mode is on, and {tool} may change things. Use the tools that only read, and then "
    "present your plan."
)


@quick_dataclass
class Decision:
    """The outcome of a permission check. The defaults allow nothing."""

    action: Literal["approve", "ask_if_needed", "deny"] = "deny"
    """With "ask_if_needed", the user is asked if the tool says that it needs approval."""
    reason: str = ""
    """Why the call is denied."""
    approved_by: Approver | None = None
    """What approved the call without asking the user, if the action is "approve"."""
    suggested_rules: tuple[str, ...] = ()
    """The rules that would spare a question."""
    only_user_approves: bool = False
    """If so, a hook cannot approve: the call leaves the sandbox, or cannot be checked."""
    warning: str = ""
    """What a question about the call must tell the user."""
    restrictions: Restrictions = field(default_factory=Restrictions)


@quick_dataclass(kw_only=True)
class Policy:
    """The rules and the sandbox that hold for a project."""

    environment: Environment
    root: Path
    allow: Sequence[Rule] = ()
    deny: Sequence[Rule] = ()
    saved: Sequence[Rule] = ()
    """Earlier answers of "always" that the user saved for this project."""
    approve_all: bool = False
    sandbox: "Sandbox | None" = None
    sandbox_network: bool = False
    outside_code: Sequence[Path] = ()
    """What the sandbox keeps read-only, because it runs outside. An edit needs approval."""
    asks_in_sandbox: bool = False
    """Ask about a command even though it is confined."""
    plan: bool = False
    """Deny every tool that does not say that it only reads."""

    def decide(
        self,
        tool: AnyTool,
        keywords: Json,
        granted: Sequence[str] = (),
        saved_results: Path | None = None,
    ) -> Decision:
        """Check one call. `granted` are the rules that the user has added in the conversation."""
        if self.plan and tool.mutates is not False:
            return Decision(reason=_PLANNING.format(tool=tool.name))
        denied = self._paths_denied_to(tool)
        restrictions = replace(UNRESTRICTED, may_read=self._read_check(denied))
        decision = self._apply_rules(tool, keywords, granted, restrictions)
        if decision.action == "deny":
            return decision
        if self.sandbox and self._must_confine(tool, keywords, decision):
            from agent_cli.tooling.shell import SandboxRestrictions

            restrictions = SandboxRestrictions(
                may_read=restrictions.may_read,
                confine=partial(self.sandbox.confine, denied=denied, saved_results=saved_results),
                explain_failure=partial(self._explain_failure, self.sandbox),
            )
        elif self.sandbox and tool.name == SHELL:
            decision = replace(decision, warning=_OUTSIDE, only_user_approves=True)
        elif self.sandbox and _is_command_that_asks(tool):
            warning = f"{_OUTSIDE} {_INSIDE_IF_ALLOWED}"
            decision = replace(decision, warning=warning, only_user_approves=True)
        return replace(decision, restrictions=restrictions)

    def may_read(self, path: Path) -> bool:
        """Whether the rules let `read_file` read this real path."""
        return self._read_check(self._denied_paths({_READ_FILE}))(path)

    def command_restrictions(self) -> Restrictions:
        """The restrictions on a command that the user has configured, such as a check."""
        denied = self._denied_paths({_READ_FILE})
        confine = UNRESTRICTED.confine
        if self.sandbox:
            confine = partial(self.sandbox.confine, denied=denied)
        return Restrictions(may_read=self._read_check(denied), confine=confine)

    def _apply_rules(
        self, tool: AnyTool, keywords: Json, granted: Sequence[str], restrictions: Restrictions
    ) -> Decision:
        argument = pattern_argument(tool)
        value = text_argument(tool, argument, keywords)
        leaves_sandbox = self._leaves_sandbox(tool, keywords)
        own_name = UNSANDBOXED_SHELL if leaves_sandbox else tool.name
        deny = [rule for rule in self.deny if rule.tool in (tool.name, tool.alias, own_name)]
        for rule in deny:
            if not rule.pattern or value is None:  # A pattern that cannot be checked denies.
                return _denied_by(rule)
        if self.sandbox and tool.name == SHELL and tool.source != BUNDLED:
            return Decision(reason=f"The sandbox is on, and this {SHELL} could run outside it.")
        # An answer of "always" to a question about run_shell said nothing of leaving the sandbox.
        answers = [*self.saved, *map(parse_rule, granted)]
        allow = [rule for rule in self.allow if rule.tool in (tool.name, own_name)]
        allow += [rule for rule in answers if rule.tool == own_name]
        approver = self._blanket_approver(tool, leaves_sandbox)
        if value is not None and argument == "path":
            return self._decide_on_path(tool, value, allow, deny, approver, restrictions)
        if not approver and any(not rule.pattern for rule in allow):
            approver = "rule"
        if value is not None and argument == "command":
            return _decide_on_command(own_name, value, allow, deny, approver)
        if approver:
            return Decision("approve", approved_by=approver)
        return Decision("ask_if_needed", suggested_rules=(tool.name,))

    def _leaves_sandbox(self, tool: AnyTool, keywords: Json) -> bool:
        return bool(self.sandbox and tool.name == SHELL and keywords.get("unsandboxed"))

    def _must_confine(self, tool: AnyTool, keywords: Json, decision: Decision) -> bool:
        """Whether the sandbox, which is on, confines the programs that this call runs."""
        if tool.name == SHELL:
            return not self._leaves_sandbox(tool, keywords)
        # Confine a command that runs unasked, since it may run files written in the sandbox.
        # With --yes it runs outside, as if the user had approved it.
        runs_by_rule = decision.approved_by == "rule" and not self.approve_all
        return tool.runs_program or (_is_command_that_asks(tool) and runs_by_rule)

    def _explain_failure(self, sandbox: "Sandbox", output: str) -> str | None:
        cause = sandbox.explain_failure(output)
        if cause and Rule(UNSANDBOXED_SHELL) not in self.deny:
            return f"{cause} {_WAY_OUT}"
        return cause

    def _blanket_approver(self, tool: AnyTool, leaves_sandbox: bool) -> Approver | None:
        """What approves every such call of this tool, if anything does."""
        if self.sandbox and tool.name == SHELL and not self.asks_in_sandbox and not leaves_sandbox:
            return "sandbox"
        if Rule(tool.name) in self.allow:
            return "rule"
        return "yes" if self.approve_all else None  # Named after the flag --yes.

    def _decide_on_path(
        self,
        tool: AnyTool,
        path: str,
        allow: list[Rule],
        deny: list[Rule],
        approver: Approver | None,
        restrictions: Restrictions,
    ) -> Decision:
        real = self.environment.real_path(path)
        spellings = {real, Path(os.path.normpath(self.environment.path(path)))}
        for rule in deny:
            denied = self._globs([rule.pattern], for_deny=True)
            if any(denied.cover(spelling) for spelling in spellings):
                return _denied_by(rule)
        # Whether an edit finds its text would tell the model what the file holds.
        if tool.name == _EDIT_FILE and not all(map(restrictions.may_read, spellings)):
            return Decision(reason=f"A rule of the user's keeps {path} from being read or edited.")
        if approver:
            return Decision("approve", approved_by=approver)
        if tool.mutates is not False and any(map(self._is_protected, spellings)):
            return Decision("ask_if_needed")
        # An answer of "always". Unlike a configured rule, it does not cover protected paths.
        if Rule(tool.name) in allow:
            return Decision("approve", approved_by="rule")
        if allow and self._globs([rule.pattern for rule in allow], for_deny=False).cover(real):
            return Decision("approve", approved_by="rule")
        return Decision("ask_if_needed", suggested_rules=(tool.name,))

    def _is_protected(self, path: Path) -> bool:
        """Whether a change here could make git or this program run something."""
        from agent_cli.sandbox.mounts import PROTECTED

        places = [config_dir(), *self.outside_code]
        if any(path.is_relative_to(os.path.realpath(place)) for place in places):
            return True
        parts = Path(os.path.relpath(path, self.root)).parts
        return any(part.casefold() in PROTECTED for part in parts)

    def _paths_denied_to(self, tool: AnyTool) -> Globs | None:
        readers = {_READ_FILE}
        if pattern_argument(tool) == "path" and not tool.mutates:
            readers.add(
                tool.name
            )  # The tool's own deny rules also hide files that it finds below an allowed directory.
        return self._denied_paths(readers)

    def _denied_paths(self, tools: set[str]) -> Globs | None:
        patterns = [rule.pattern for rule in self.deny if rule.tool in tools and rule.pattern]
        return self._globs(patterns, for_deny=True) if patterns else None

    def _read_check(self, denied: Globs | None) -> Callable[[Path], bool]:
        if Rule(_READ_FILE) in self.deny:
            return lambda path: False
        return lambda path: denied is None or not denied.cover(path)

    def _globs(self, patterns: list[str], *, for_deny: bool) -> Globs:
        return Globs(patterns, self.root, for_deny=for_deny, home=self.environment.home)


def _decide_on_command(
    name: str, text: str, allow: list[Rule], deny: list[Rule], approver: Approver | None
) -> Decision:
    """Check a command line. `name` is the tool's name in the rules that would allow it."""
    if approver and not deny:
        return Decision("approve", approved_by=approver)
    from agent_cli.process.shell_parser import ShellLine, suggested_pattern

    line = ShellLine(text)
    for rule in deny:
        if any(rule.covers_command(words, for_deny=True) for words in line.possible_commands):
            return _denied_by(rule)
    if approver and line.unchecked_because:
        return Decision(
            reason="The user's rules deny some commands, and this line cannot be checked: "
            f"{line.unchecked_because}. "
            "Write it in plain POSIX sh, with each program named outright."
        )
    if approver:
        return Decision("approve", approved_by=approver)
    if not line.is_plain:
        return Decision("ask_if_needed", only_user_approves=bool(deny and line.unchecked_because))
    not_allowed = [
        command
        for command in line.commands
        if not any(rule.covers_command(command) for rule in allow)
    ]
    if not not_allowed:
        return Decision("approve", approved_by="rule")
    patterns = [suggested_pattern(command) for command in not_allowed]
    if not all(patterns):
        return Decision("ask_if_needed")
    rules = dict.fromkeys(f"{name}({pattern})" for pattern in patterns)
    return Decision("ask_if_needed", suggested_rules=tuple(rules))


def _is_command_that_asks(tool: AnyTool) -> bool:
    """Whether this is a `[commands]` tool without `trust`."""
    return tool.source.startswith(_COMMAND_SOURCE) and bool(tool.confirm)


def _denied_by(rule: Rule) -> Decision:
    return Decision(reason=f"A rule of the user's denies {rule}.")


def pattern_argument(tool: AnyTool) -> str:
    """The name of the argument that a rule's pattern is matched against, or "" if there is none."""
    name = "command" if tool.name == SHELL else "path"
    return name if name in tool.parameters.get("properties", {}) else ""


def text_argument(tool: AnyTool, name: str, keywords: Json) -> str | None:
    """An argument's value or its default. None if that is no text that a pattern could match."""
    if not name:
        return None
    schema = tool.parameters.get("properties", {}).get(name)
    default = schema.get("default") if isinstance(schema, dict) else None
    value = keywords.get(name, default)
    if not isinstance(value, str | Path) or (name == "path" and "\0" in str(value)):
        return None
    return str(value)
