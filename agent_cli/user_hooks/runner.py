"""Starts the hooks that match an event, and gives each its input."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import PendingCall, TurnContext
from agent_cli.errors import Warn
from agent_cli.permissions.check import use_of
from agent_cli.permissions.policy import Policy
from agent_cli.process.child import Program, StartError
from agent_cli.process.programs import shell_command, trusted_path
from agent_cli.process.run import run
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import CallContext
from agent_cli.user_hooks.files import CommandHook
from agent_cli.user_hooks.loaded import LoadedHooks
from agent_cli.user_hooks.outcome import NOT_FOUND, Outcome, cannot_run, read_outcome
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.option_names import advice
from agent_cli.util.secrets import without_keys

_PERMISSION_MODES = {"plan": "plan", "edits": "acceptEdits", "ask": "default"}
_YES = ("y", "yes")


@dataclass(eq=False)
class HookState:
    """What the hooks know of one conversation, from its first prompt until it is left."""

    conversation: Conversation
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    transcript_path: Callable[[], str] = lambda: ""
    source: str = "startup"
    """How it began, as the SessionStart hooks are told."""
    has_started: bool = False
    summarised_count: int = 0
    """How many messages were summarised when the SessionStart hooks last ran."""
    pending_context: list[str] = field(default_factory=list)
    """What those hooks have said, and the model has not yet been told."""
    stop_reason: str = ""
    """Set when a hook has asked to end the present turn."""
    waived: set[CommandHook] = field(default_factory=set)
    """The hooks that cannot run, and that the user has chosen to go on without."""
    question_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    background: set[asyncio.Task[None]] = field(default_factory=set)
    agent_ids: WeakKeyDictionary[Conversation, str] = field(default_factory=WeakKeyDictionary)


@dataclass(frozen=True, kw_only=True)
class HookRunner:
    """Runs hooks for one conversation, outside the sandbox and in the project's root."""

    loaded: LoadedHooks
    state: HookState
    context: CallContext
    policy: Policy
    inform: Warn
    warn: Warn
    agent_name: str = ""
    """The name of the subagent that this chain is for, if it has one."""

    @property
    def agent_type(self) -> str:
        return self.agent_name or "general-purpose"

    def subagent_fields(self, turn: TurnContext) -> Json:
        """What every hook within a subagent is told of it."""
        if not turn.is_subagent:
            return {}
        agent_id = self.state.agent_ids.setdefault(turn.conversation, uuid.uuid4().hex)
        return {"agent_id": agent_id, "agent_type": self.agent_type}

    def matching(
        self, event: str, names: Collection[str] = (), pending: PendingCall | None = None
    ) -> list[CommandHook]:
        """The event's hooks whose matcher fits one of the names. A command is listed only once."""
        by_command: dict[tuple[object, ...], CommandHook] = {}
        for hook in self.loaded.hooks:
            if hook.event == event and hook.matches(names) and self._applies(hook, pending):
                by_command.setdefault((hook.command, hook.is_async, hook.blocks_on_failure), hook)
        return list(by_command.values())

    async def run_all(
        self, event: str, fields: Json, names: Collection[str] = ()
    ) -> AsyncIterator[Outcome]:
        """Run the matching hooks one after the other."""
        for hook in self.matching(event, names):
            yield await self.run(hook, fields)

    async def run(self, hook: CommandHook, fields: Json, *, guards: bool = True) -> Outcome:
        """Run one hook. The outcome is a failure only if the hook's subject must not go on.

        Unless the hook `guards` something here, a failure is only a warning.
        """
        if hook.is_async:
            task = asyncio.create_task(self._run_in_background(hook, fields))
            self.state.background.add(task)
            task.add_done_callback(self.state.background.discard)
            return Outcome()
        outcome = await self._execute(hook, fields)
        if outcome.message:
            self.inform(outcome.message)
        if not outcome.failure:
            return outcome
        failure = f"{hook.title} failed. {outcome.failure}"
        has_not_passed = guards and hook.has_not_passed(could_run=outcome.could_run)
        is_waived = has_not_passed and await self._is_waived(hook, failure, outcome)
        self.warn(failure)
        if has_not_passed and not is_waived:
            return Outcome(failure=failure)
        return Outcome(objection=failure if hook.blocks_on_failure else "")

    async def _run_in_background(self, hook: CommandHook, fields: Json) -> None:
        """Such a hook decides nothing."""
        outcome = await self._execute(hook, fields)
        if outcome.failure:
            self.warn(f"{hook.title} failed. {outcome.failure}")
        elif outcome.message:
            self.inform(outcome.message)

    async def _is_waived(self, hook: CommandHook, failure: str, outcome: Outcome) -> bool:
        """Ask once about a hook that cannot run. One that crashed may work on the next input."""
        ask_user = self.context.ask_user
        if not ask_user or hook.blocks_on_failure:
            return False
        async with self.state.question_lock:
            if not outcome.could_run and hook in self.state.waived:
                return True
            how_long = "this time" if outcome.could_run else "in this conversation"
            answer = await ask_user(f"{failure}\nGo on without it {how_long}? y or n")
            is_waived = answer.strip().lower() in _YES
            if is_waived and not outcome.could_run:
                self.state.waived.add(hook)
            return is_waived

    def _applies(self, hook: CommandHook, pending: PendingCall | None) -> bool:
        if not hook.condition:
            return True
        rules = self.loaded.conditions[hook]
        return pending is not None and self.policy.may_be_about(rules, use_of(pending))

    async def _execute(self, hook: CommandHook, fields: Json) -> Outcome:
        if hook.kind != "command":
            return cannot_run(f"Its type is '{hook.kind}', and only command hooks can run.")
        if script := await in_thread(lambda: self.loaded.changed_script(hook)):
            remedy = advice(command="enter /reload or start again", api="make a new Agent")
            return cannot_run(
                f"Its script {script} has changed since it was loaded, so it was not run. "
                f"To accept the change, {remedy}."
            )
        stdin = f"{to_json(self._input(hook, fields))}\n".encode(errors="replace")
        try:
            ran = await run(self._program(hook), stdin=stdin, timeout=hook.timeout)
        except StartError as error:
            return cannot_run(str(error))
        if ran.exit_code is None:
            return cannot_run(f"It was stopped at its time limit of {hook.timeout:g} s.")
        stdout, stderr = (each.decode(errors="replace") for each in (ran.stdout, ran.stderr))
        outcome = read_outcome(hook.event, ran.exit_code, stdout, stderr)
        may_lack_a_program = ran.exit_code == NOT_FOUND or "No module named" in stderr
        if outcome.failure and may_lack_a_program:
            return replace(outcome, failure=outcome.failure + self._describe_path())
        return outcome

    def _input(self, hook: CommandHook, fields: Json) -> Json:
        policy = self.policy
        mode = _PERMISSION_MODES[policy.mode]
        return {
            "session_id": self.state.id,
            "transcript_path": self.state.transcript_path(),
            "cwd": str(self.context.environment.cwd),
            "permission_mode": "bypassPermissions"
            if policy.approve_all and not policy.plan
            else mode,
            "hook_event_name": hook.event,
            **fields,
        }

    def _program(self, hook: CommandHook) -> Program:
        environment = self.context.environment
        variables = without_keys(environment.variables)
        variables |= {"CLAUDE_PROJECT_DIR": str(self.loaded.root), "PATH": self._search_path()}
        if self.policy.sandbox and not self.loaded.imports_from_protected_directory(hook):
            # Or `python -c "import json"` would import a json.py that a command has left here.
            variables["PYTHONSAFEPATH"] = "1"
        argv = shell_command(hook.command, environment, self.context.writable)
        return Program(argv, variables, self.loaded.root)

    def _search_path(self) -> str:
        """The user's PATH, without relative entries and what a sandboxed command could fill."""
        return trusted_path(
            self.context.environment, self.context.writable if self.policy.sandbox else ()
        )

    def _describe_path(self) -> str:
        kept = self._search_path().split(os.pathsep)
        users = self.context.environment.variables.get("PATH", os.defpath).split(os.pathsep)
        removed = ", ".join(entry or "." for entry in users if entry not in kept)
        if not removed:
            return ""
        return (
            f" Its PATH lacks {removed}, where the project could put a program. "
            "Name the program by its path."
        )
