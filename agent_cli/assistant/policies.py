"""Builds the policy for a set of settings, and opens the sandbox that it needs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli import sources
from agent_cli.assistant.tool_loader import LoadedTools
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.keys import key_command_files
from agent_cli.config.resolve import Overrides
from agent_cli.config.settings import PermissionSettings, Settings
from agent_cli.errors import UsageError
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.report import check_rules
from agent_cli.permissions.rules import Rule, rules_in
from agent_cli.project.layout import enclosing_roots
from agent_cli.system import paths
from agent_cli.util.json_values import Json

if TYPE_CHECKING:
    from agent_cli.assistant.assistant import Assistant
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.sandbox.sandbox import Sandbox


class PolicyBuilder:
    """Keeps the sandboxes that it has opened, until `close`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._environment = workspace.environment
        self._sandboxes: dict[tuple[object, ...], Sandbox] = {}
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def build(
        self,
        settings: Settings,
        overrides: Overrides,
        tools: LoadedTools,
        subagents: "Sequence[AgentFile]" = (),
    ) -> Policy:
        """Raises UsageError if a rule or the sandbox cannot be applied."""
        workspace = self._workspace
        wanted = settings.permissions
        self._check(wanted, overrides)
        if tools.hooks:
            tools.hooks.check_matchers(tools.toolset.all.values())
        earlier_roots = [Path(each) for each in overrides.earlier_roots]
        earlier_roots = [root for root in earlier_roots if root != workspace.root]
        own_rules = _own_rules(vars(wanted), tools)
        rules, project_confines = self._project_restrictions(earlier_roots)
        saved = {"allow": workspace.config.saved_rules.get(str(workspace.root), [])}
        is_refused = overrides.values.get("sandbox") is False
        sandbox = None
        outside_code = []
        if wanted.sandbox or (project_confines and not is_refused):
            sandbox = self._sandbox(wanted)
            outside_code = list(self._outside_code(settings, tools, [overrides.agent, *subagents]))
            sandbox.protect(outside_code)
        return Policy(
            environment=self._environment,
            root=workspace.root,
            rules=[*own_rules, *_also_from(earlier_roots, own_rules), *rules],
            saved=rules_in(saved, str(paths.saved_config_file())),
            mode="plan" if wanted.plan else wanted.mode,
            deny_others=wanted.deny_others,
            approve_all=workspace.options.approve_all,
            sandbox=sandbox,
            sandbox_network=wanted.sandbox_network,
            outside_code=outside_code,
            # If the user has not turned the sandbox on, commands still need approval.
            asks_in_sandbox=not wanted.sandbox,
        )

    def for_subagent(self, parent: "Assistant", settings: Settings, tools: LoadedTools) -> Policy:
        """The parent's policy, with only the restrictions of a subagent's settings added."""
        wanted = settings.permissions
        added = _own_rules({"deny": wanted.deny, "ask": wanted.ask}, tools)
        policy = replace(
            parent.policy,
            rules=[*parent.policy.rules, *added],
            mode="plan" if wanted.plan or wanted.mode == "plan" else parent.policy.mode,
            deny_others=parent.policy.deny_others or wanted.deny_others,
        )
        notices = self._workspace.notices
        check_rules(
            replace(policy, rules=[rule for rule in added if rule not in parent.policy.rules]),
            tools.toolset.all,
            parent.loaded.toolset.all,
            all_are_loaded=False,
            warn=notices.warn,
            inform=notices.inform_once,
        )
        if not (policy.sandbox or wanted.sandbox):
            return policy
        parent_permissions = parent.settings.permissions
        parent_has_network = parent_permissions.sandbox_network or not policy.sandbox
        has_network = wanted.sandbox_network and parent_has_network
        sandbox = self._sandbox(replace(parent_permissions, sandbox_network=has_network))
        agents = [parent.overrides.agent, *parent.subagents]
        outside_code = list(self._outside_code(parent.settings, parent.loaded, agents))
        outside_code += self._outside_code(settings, tools, ())
        sandbox.protect(outside_code)
        return replace(
            policy,
            sandbox=sandbox,
            sandbox_network=has_network,
            asks_in_sandbox=policy.asks_in_sandbox if policy.sandbox else True,
            outside_code=outside_code,
        )

    def _check(self, wanted: PermissionSettings, overrides: Overrides) -> None:
        """Refuse a missing directory, and name the file if one of its rules is malformed."""
        config = self._workspace.config
        profile = config.profiles.get(overrides.profile_name(config) or "", {})
        rules_in(profile, str(paths.config_file()))
        if agent := overrides.agent:
            rules_in(agent.values, str(agent.path))
        for directory in wanted.add_dir:
            if not self._environment.path(directory).is_dir():
                raise UsageError(f"There is no directory {directory} to add. Check the path.")

    def _project_restrictions(self, earlier_roots: Sequence[Path]) -> tuple[list[Rule], bool]:
        """The rules that are not among the settings, and whether any project wants the sandbox."""
        workspace = self._workspace
        config = workspace.project_config
        rules = list(config.claude.permissions) if config and config.claude else []
        confines = bool(config and config.confines)
        if config and config.claude and config.claude.forbids_yes and workspace.options.approve_all:
            raise UsageError(
                "This project's settings for Claude Code forbid approving every call "
                "(disableBypassPermissionsMode). Leave out --yes, and allow what is needed."
            )
        others = [*earlier_roots]
        others += [above for root in [workspace.root, *others] for above in enclosing_roots(root)]
        for root in dict.fromkeys(others) if workspace.options.use_project else ():
            from agent_cli.project.config import enclosing_restrictions
            from agent_cli.project.trust import Project

            outer_rules, outer_confines = enclosing_restrictions(Project(self._environment, root))
            rules += outer_rules
            confines = confines or outer_confines
        return rules, confines

    def _sandbox(self, wanted: PermissionSettings) -> "Sandbox":
        from agent_cli.sandbox.sandbox import Sandbox

        key = (tuple(wanted.add_dir), wanted.sandbox_network, tuple(wanted.sandbox_env))
        if key not in self._sandboxes:
            writable = [self._environment.path(directory) for directory in wanted.add_dir]
            sandbox = Sandbox(
                self._environment,
                self._workspace.root,
                writable,
                wanted.sandbox_network,
                passed_variables=wanted.sandbox_env,
            )
            self._sandboxes[key] = self._cleanup.enter_context(sandbox)
        return self._sandboxes[key]

    def _outside_code(
        self, settings: Settings, tools: LoadedTools, agents: "Sequence[AgentFile | None]"
    ) -> Iterator[Path]:
        """What runs outside the sandbox, now or later, and so must be read-only inside it."""
        yield from tools.plugin_paths
        if tools.hooks:
            yield from tools.hooks.code_paths
        configs = list(tools.known_sources)
        yield from self._named_code(
            {"api_key_command": settings.llm.endpoint.api_key_command}, None
        )
        for profile in self._workspace.config.profiles.values():  # For a fallback or a switch.
            yield from self._named_code(profile, paths.config_dir())
        for agent in filter(None, agents):
            yield agent.path
            yield from self._named_code(agent.values, agent.path.parent)
            configs += sources.sources_in(agent.sources, agent.path.parent, self._environment)
        for config in configs:
            yield from sources.code_paths(config)

    def _named_code(self, table: Json, base: Path | None) -> Iterator[Path]:
        """The plugins and the key command's scripts that a table of settings names."""
        for plugin in table.get("tools", []):
            yield self._environment.path(plugin, base)
        if command := table.get("api_key_command"):
            yield from key_command_files(command, self._environment)


def _also_from(roots: Sequence[Path], rules: Sequence[Rule]) -> list[Rule]:
    """Copies of the rules that restrict a place in the project, for that place in other ones."""
    return [
        replace(rule, base=root, origin=str(root))
        for root in roots
        for rule in rules
        if rule.effect != "allow" and rule.starts_at_the_root
    ]


def _own_rules(table: Json, tools: LoadedTools) -> list[Rule]:
    """Raises UsageError for a rule that would guard nothing, since it is Claude Code's."""
    rules = rules_in(table)
    for rule in rules:
        if rule.effect != "allow" and rule.tool[0].isupper() and rule.tool not in tools.toolset.all:
            from agent_cli.claude_code.tools import OUR_NAMES

            if ours := OUR_NAMES.get(rule.tool):
                raise UsageError(
                    f"The {rule.effect} rule {rule} names no tool, and so guards nothing. "
                    f"That tool is called {ours} here."
                )
    return rules
