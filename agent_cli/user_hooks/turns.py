"""The member of the chain that runs the hooks of prompts, answers, compaction and the session."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace

from agent_cli.core.budget import StopError
from agent_cli.core.hooks import Hook, RunTurn, TurnContext
from agent_cli.errors import AgentError, BlockedPromptError
from agent_cli.events import Result
from agent_cli.messages import TextPart, UserMessage
from agent_cli.user_hooks.runner import HookRunner

MAX_STOP_OBJECTIONS = 8


@dataclass(frozen=True)
class TurnHooks(Hook):
    runner: HookRunner
    recording_changes: Callable[[], AbstractAsyncContextManager[None]]
    """Makes undo cover what changes inside it."""
    _objections: Counter[TurnContext] = field(default_factory=Counter)

    async def before_prompt(self, turn: TurnContext, message: UserMessage) -> UserMessage:
        await self._start_session()
        context = await judge_prompt(self.runner, message.own_text)
        notes = _as_notes([*self._take_session_context(), *context])
        return replace(message, parts=(*notes, *message.parts))

    async def around_turn(self, turn: TurnContext, proceed: RunTurn) -> Result:
        if not turn.is_subagent:
            self.runner.state.stop_reason = ""
        return await proceed()

    async def before_step(self, turn: TurnContext, number: int) -> None:
        if reason := self.runner.state.stop_reason:
            raise AgentError(f"A hook stopped the turn: {reason}")
        if turn.is_subagent:
            return
        await self._start_session()
        if number > 1 and (notes := _as_notes(self._take_session_context())):
            turn.conversation.add(UserMessage(notes, origin="loop"))

    async def review_answer(self, turn: TurnContext, answer: str) -> str | None:
        runner = self.runner
        event, names = ("SubagentStop", [runner.agent_type]) if turn.is_subagent else ("Stop", [])
        if not runner.matching(event, names):
            return None
        fields = {"stop_hook_active": self._objections[turn] > 0, "last_assistant_message": answer}
        fields |= runner.subagent_fields(turn)
        async with self.recording_changes():
            outcomes = [outcome async for outcome in runner.run_all(event, fields, names)]
        if any(outcome.stop_reason for outcome in outcomes):
            return None
        if failure := next((outcome.failure for outcome in outcomes if outcome.failure), ""):
            raise StopError("check_failed", f"The answer could not be checked. {failure}")
        objections = "\n\n".join(each.objection for each in outcomes if each.objection)
        context = "\n\n".join(each.context for each in outcomes if each.context)
        is_last_try = self._objections[turn] == MAX_STOP_OBJECTIONS
        if objections and is_last_try:
            raise StopError(
                "check_failed",
                f"A {event} hook still objects after sending the model back "
                f"{MAX_STOP_OBJECTIONS} times: {objections}",
            )
        if is_last_try or not (objections or context):
            return None
        self._objections[turn] += 1
        runner.inform(f"A {event} hook sent the model back to work.")
        opening = "says that the work is not done" if objections else "adds"
        return "\n".join(filter(None, [f"A hook of the user's {opening}:", objections, context]))

    async def before_compaction(self, turn: TurnContext, manual: bool) -> None:
        trigger = "manual" if manual else "auto"
        fields = {"trigger": trigger, "custom_instructions": None}
        fields |= self.runner.subagent_fields(turn)
        async for outcome in self.runner.run_all("PreCompact", fields, [trigger]):
            if reason := outcome.objection or outcome.failure:
                raise AgentError(f"A hook blocked the summary: {reason}")

    async def _start_session(self) -> None:
        """Run the SessionStart hooks, if they have not run since the start or the last summary."""
        state = self.runner.state
        conversation = state.conversation
        has_started, state.has_started = state.has_started, True
        if has_started and conversation.summarised_count <= state.summarised_count:
            return
        source = "compact" if has_started else state.source
        state.summarised_count = conversation.summarised_count
        async for outcome in self.runner.run_all("SessionStart", {"source": source}, [source]):
            state.pending_context.append(outcome.context)
            if outcome.objection:
                self.runner.inform(outcome.objection)

    def _take_session_context(self) -> list[str]:
        state = self.runner.state
        context = state.pending_context
        state.pending_context = []
        return context


async def judge_prompt(runner: HookRunner, text: str) -> list[str]:
    """What the hooks add to a prompt. Raises BlockedPromptError unless they all pass it."""
    context = []
    async for outcome in runner.run_all("UserPromptSubmit", {"prompt": text}):
        if outcome.failure:
            raise BlockedPromptError(f"The prompt was not sent. {outcome.failure}")
        if reason := outcome.objection or outcome.stop_reason:
            raise BlockedPromptError(f"A hook blocked the prompt: {reason}")
        context.append(outcome.context)
    return context


def _as_notes(texts: Sequence[str]) -> tuple[TextPart, ...]:
    return tuple(
        TextPart(f"(From a hook of the user's:\n{text})", commentary=True) for text in texts if text
    )
