"""The user's hooks, as one conversation runs them."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from agent_cli.claude_code.tools import CLAUDE_NAMES
from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import Hook
from agent_cli.errors import Warn
from agent_cli.permissions.policy import Policy
from agent_cli.tooling.context import CallContext
from agent_cli.user_hooks.calls import AfterCall, BeforeCall
from agent_cli.user_hooks.loaded import LoadedHooks
from agent_cli.user_hooks.runner import HookRunner, HookState
from agent_cli.user_hooks.turns import TurnHooks, judge_prompt
from agent_cli.util.json_values import Json

_SECONDS_FOR_BACKGROUND_HOOKS = 10


class UserHooks:
    def __init__(
        self,
        conversation: Conversation,
        *,
        inform: Warn,
        warn: Warn,
        id: str | None = None,
        transcript_path: Callable[[], str] = lambda: "",
        source: str = "startup",
    ) -> None:
        self._state = HookState(conversation, transcript_path=transcript_path, source=source)
        self._state.id = id or self._state.id
        self._inform = inform
        self._warn = warn
        self._runner: HookRunner | None = None
        """That of the main conversation's latest turn."""

    def chain(
        self,
        loaded: LoadedHooks,
        policy: Policy,
        context: CallContext,
        recording_changes: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
        agent_name: str = "",
    ) -> tuple[list[Hook], list[Hook]]:
        """The members that come before the permission check, and those next to the tool.

        Args:
            recording_changes: Makes undo cover what changes inside it.
            agent_name: The name of the subagent that the chain is for, if it has one.
        """
        runner = HookRunner(
            loaded=loaded,
            state=self._state,
            context=context,
            policy=policy,
            inform=self._inform,
            warn=self._warn,
            agent_name=agent_name,
        )
        if not agent_name:
            self._runner = runner
        return [TurnHooks(runner, recording_changes), BeforeCall(runner)], [AfterCall(runner)]

    async def check_prompt(self, text: str) -> None:
        """Raises BlockedPromptError if the hooks would keep this message from the model."""
        if self._runner:
            await judge_prompt(self._runner, text)

    async def call_waits(self, call: Json) -> None:
        """Run the ApprovalWaiting hooks for a call that has been saved."""
        if not self._runner:
            return
        fields = {
            "approval_id": call["id"],
            "tool_name": call["name"],
            "tool_input": call["arguments"],
            "preview": call.get("preview") or "",
            "conversation": call.get("conversation"),
            "agent": call.get("agent"),
            "message": f"{call['name']} waits for approval: agent approvals approve {call['id']}",
        }
        for hook in self._runner.matching(
            "ApprovalWaiting", [call["name"], *CLAUDE_NAMES.get(call["name"], ())]
        ):
            await self._runner.run(hook, fields)

    async def end(self, reason: str) -> None:
        """Run the SessionEnd hooks, and give those in the background a moment to finish."""
        state = self._state
        has_started, state.has_started = state.has_started, False
        try:
            if has_started and self._runner:
                for hook in self._runner.matching("SessionEnd", [reason]):
                    await self._runner.run(hook, {"reason": reason})
            if state.background:
                await asyncio.wait(state.background, timeout=_SECONDS_FOR_BACKGROUND_HOOKS)
        finally:
            unfinished = [task for task in state.background if task.cancel()]
            await asyncio.gather(*unfinished, return_exceptions=True)
        if unfinished:
            self._inform("A hook in the background was stopped, since its conversation has ended.")
