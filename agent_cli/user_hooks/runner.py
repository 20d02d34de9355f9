"""Starts the hooks that match an event, and gives each its input."""

import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace

from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import PendingCall
from agent_cli.errors import ToolError, Warn
from agent_cli.permissions.policy import Policy
from agent_cli.process.programs import shell_command, trusted_path
from agent_cli.project.hook_files import CommandHook
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.tooling.process import run_command
from agent_cli.user_hooks.loaded import LoadedHooks
from agent_cli.user_hooks.outcome import Outcome, read_outcome
from agent_cli.util.json_values import Json
from agent_cli.util.option_names import advice
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line


@dataclass(eq=False)
class Session:
    """What the hooks know of one conversation, from its first prompt until it is left."""

    conversation: Conversation
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    transcript_path: Callable[[], str] = lambda: ""
    end: Callable[[str], Awaitable[None]] | None = None
    """Runs the SessionEnd hooks with a reason. It is None until the session has started."""
    summarised_count: int = 0
    """How many messages were summarised when the SessionStart hooks last ran."""
    pending_context: list[str] = field(default_factory=list)
    """What those hooks have said, and the model has not yet been told."""
    stop_reason: str = ""
    """Set when a hook has asked to end the present turn."""


@quick_dataclass(kw_only=True)
class HookRunner:
    """Runs hooks for one conversation, outside the sandbox and in the project's root."""

    loaded: LoadedHooks
    session: Session
    context: CallContext
    policy: Policy
    inform: Warn
    warn: Warn

    def matching(
        self, event: str, names: Collection[str] = (), pending: PendingCall | None = None
    ) -> list[CommandHook]:
        """The event's hooks whose matcher fits one of the names. A command is listed only once."""
        by_command: dict[str, CommandHook] = {}
        for hook in self.loaded.hooks:
            if hook.event == event and hook.matches(names) and self._applies(hook, pending):
                by_command.setdefault(hook.command, hook)
        return list(by_command.values())

    async def run_all(
        self, event: str, fields: Json, names: Collection[str] = ()
    ) -> AsyncIterator[Outcome]:
        """Run the matching hooks one after the other."""
        for hook in self.matching(event, names):
            yield await self.run(hook, fields)

    async def run(self, hook: CommandHook, fields: Json) -> Outcome:
        """Run one hook, and tell the user if it fails or has a message."""
        outcome = await self._execute(hook, fields)
        if outcome.failure:
            self.warn(f"{name_of(hook)} failed. {outcome.failure}")
        if outcome.message:
            self.inform(outcome.message)
        return outcome

    def _applies(self, hook: CommandHook, pending: PendingCall | None) -> bool:
        if not hook.condition or not pending:
            return True
        from agent_cli.claude_code.rules import Translation
        from agent_cli.permissions.check import use_of

        rules = Translation("ask", self.loaded.root, is_condition=True).add([hook.condition]).rules
        return any(self.policy.restricts(rule, use_of(pending)) for rule in rules)

    async def _execute(self, hook: CommandHook, fields: Json) -> Outcome:
        if script := await in_thread(lambda: self.loaded.changed_script(hook)):
            remedy = advice(command="enter /reload or start again", api="make a new Agent")
            return Outcome(
                failure=f"Its script {script} has changed since it was loaded, so it was not run. "
                f"To accept the change, {remedy}."
            )
        hook_input = {
            "session_id": self.session.id,
            "transcript_path": self.session.transcript_path(),
            "cwd": str(self.context.environment.cwd),
            "permission_mode": self._permission_mode(),
            "hook_event_name": hook.event,
            **fields,
        }
        stdin = json.dumps(hook_input, ensure_ascii=False).encode(errors="replace").decode()
        try:
            with calling(replace(self.context, restrictions=UNRESTRICTED)):
                ran = await run_command(
                    self._argv(hook), stdin=f"{stdin}\n", timeout=hook.timeout, cwd=self.loaded.root
                )
        except ToolError as error:
            return Outcome(failure=str(error).partition("\n")[0])
        return read_outcome(hook.event, ran["exit_code"], ran["stdout"], ran["stderr"])

    def _argv(self, hook: CommandHook) -> list[str]:
        environment = self.context.environment
        writable = self.context.writable
        variables = [
            f"CLAUDE_PROJECT_DIR={self.loaded.root}",
            f"PATH={trusted_path(environment, writable)}",
        ]
        if self.policy.sandbox and not self.loaded.imports_from_protected_directory(hook):
            # Or `python -c "import json"` would import a json.py that a command has left here.
            variables.append("PYTHONSAFEPATH=1")
        return ["/usr/bin/env", *variables, *shell_command(hook.command, environment, writable)]

    def _permission_mode(self) -> str:
        if self.policy.plan:
            return "plan"
        return "bypassPermissions" if self.policy.approve_all else "default"


def name_of(hook: CommandHook) -> str:
    return f"The {hook.event} hook `{one_line(hook.command, 60)}` in {hook.file}"
