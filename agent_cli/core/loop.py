"""The bounded loop: ask the model, run its calls, and ask again until it answers."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from agent_cli.config.settings import LoopSettings
from agent_cli.core import compaction
from agent_cli.core.budget import Attempt, Budget, StopError
from agent_cli.core.calls import CallRunner
from agent_cli.core.conversation import Conversation, Spent
from agent_cli.core.hooks import Hook, TurnContext, run_request, run_turn
from agent_cli.core.masks import MaskGuard
from agent_cli.core.repeats import RepeatedFailures
from agent_cli.core.tally import Tally
from agent_cli.errors import AgentError, ContextOverflowError, RefusalError
from agent_cli.events import (
    Citation,
    Citations,
    Emit,
    Event,
    Notice,
    ReplyEnd,
    Result,
    Retry,
    Status,
    Step,
    Usage,
)
from agent_cli.llm.client import Client
from agent_cli.llm.repair import repair_name
from agent_cli.llm.request import Reply, Request
from agent_cli.llm.text_calls import PARSER_ADVICE, calls_in_text, resembles_a_call
from agent_cli.llm.usage import with_cost
from agent_cli.messages import (
    AssistantMessage,
    Call,
    ReasoningPart,
    ReplyPart,
    TextPart,
    UserMessage,
)
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.runner import Limits
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolset import ActiveTools
from agent_cli.util.json_values import Json
from agent_cli.util.option_names import advice, option
from agent_cli.util.text import pluralize

_MAX_CORRECTIONS = 2
_MAX_COMPACTIONS = 3
_ASKS_FOR_JSON = re.compile(r"(?<![.\w])json\b", re.IGNORECASE)
_CALL_PROPERLY = """\
That reply holds a tool call written as text, so nothing was run. To call one of your tools, send \
the call alone, with no other words. If it was meant as an answer, say it in words, with any \
example in a code block."""


class AnswerFormat(Protocol):
    """A form that the answer must have, such as JSON that fits a schema."""

    schema: Json | None
    instruction: str
    """Tells the model of the form."""

    def read(self, answer: str) -> tuple[Any, list[str]]:
        """The answer's value, and the ways in which it misses the form."""


@dataclass(kw_only=True, eq=False)
class Turn:
    """One run of the loop. However it ends, the conversation can be sent again."""

    conversation: Conversation
    emit: Emit
    settings: LoopSettings
    budget: Budget
    """Several turns can share one."""
    client: Client
    system: str
    active_tools: ActiveTools
    hooks: Sequence[Hook]
    call_context: CallContext
    call_limits: Limits
    answer_format: AnswerFormat | None = None
    cache_key: str = ""
    is_subagent: bool = False
    earlier: Result | None = None
    """The result with which this turn stopped to wait for approval, if it did."""

    def __post_init__(self) -> None:
        self.failure: AgentError | None = None
        """The error that ended the turn, if one did."""
        self._tally = Tally(self.earlier)
        self._hooks = [RepeatedFailures(), MaskGuard(), *self.hooks]
        self._context = TurnContext(
            conversation=self.conversation, emit=self._emit, is_subagent=self.is_subagent
        )
        self._calls = CallRunner(
            hooks=self._hooks,
            turn=self._context,
            context=replace(
                self.call_context,
                spend=self._spend,
                check_budget=self.budget.check,
                sources=self.active_tools.sources,
            ),
            limits=self.call_limits,
        )
        self._format_corrections = 0
        self._is_correcting_format = False
        self._call_corrections = 0
        self._early_compaction_failed = False

    async def run(self, undecided: Collection[str] | None = None) -> Result:
        """Answer the conversation as it stands.

        With `undecided`, first run the last reply's waiting calls, except those of these ids.
        """
        try:
            return await run_turn(self._hooks, self._context, partial(self._run_steps, undecided))
        except AgentError as error:
            return self._fail(error)

    async def compact(self, *, manual: bool = False, focus: str = "") -> None:
        """Summarise the older messages. The summary's own text is not emitted."""
        for hook in self._hooks:
            await hook.before_compaction(self._context, manual)

        async def emit_retries(event: Event) -> None:
            if isinstance(event, Retry):
                await self._emit(Notice(message=event.message))

        def record_usage(reply: Reply) -> Reply:
            self.conversation.add(Spent(reply.message.usage))
            return reply

        ask = partial(self._request, emit=emit_retries, record=record_usage)
        await compaction.compact(self.conversation, self._window, ask, self._emit, focus)

    def result(self, status: Status, error: str = "") -> Result:
        """The turn's result as it stands now."""
        return self._tally.result(status, self.client.settings.endpoint.model, error)

    @property
    def _window(self) -> int | None:
        return self.client.settings.facts.context_window

    async def _emit(self, event: Event) -> None:
        self._tally.add(event)
        await self.emit(event)

    def _fail(self, error: AgentError) -> Result:
        self.failure = error
        return self.result(error.status if isinstance(error, StopError) else "error", str(error))

    async def _run_steps(self, undecided: Collection[str] | None) -> Result:
        try:
            if undecided is not None:
                await self._calls.run_waiting(self.active_tools.tools, undecided)
                if self.conversation.waiting_calls:
                    return self.result("waiting")
            for number in range(self._tally.steps + 1, self.settings.max_steps + 1):
                if await self._run_step(number):
                    return self.result("done")
                if self.conversation.waiting_calls:
                    return self.result("waiting")
            raise self._step_limit_error()
        except AgentError as error:
            return self._fail(error)
        finally:
            self.conversation.close_open_calls()

    async def _run_step(self, number: int) -> bool:
        """Get one reply and act on it. Returns True if it was the answer."""
        self.budget.check()
        for hook in self._hooks:
            await hook.before_step(self._context, number)
        await self._emit(Step(number=number))
        self.active_tools = self.active_tools.current()
        choice = self._tool_choice()
        received = await self._ask_model(number, choice)
        if citations := received.message.citations:
            await self._emit(Citations(citations=list(citations)))
        if received.message.paused:
            return False
        reply = _usable_message(received, self._tally.answer)
        if reply.calls:
            await self._calls.run(reply.calls, self._callable_tools(choice))
            return False
        answer = self._tally.answer
        if not await self._accept_answer(answer, number, choice):
            return False
        for hook in self._hooks:
            if objection := await hook.review_answer(self._context, answer):
                self.conversation.add(UserMessage.from_text(objection, "loop"))
                return False
        return True

    def _spend(self, model: str, usage: Usage) -> None:
        """Count a request that leaves no reply in the conversation."""
        self.budget.spend(model, usage)
        self._tally.usage += usage
        self.conversation.add(Spent(usage))

    def _step_limit_error(self) -> StopError:
        steps = pluralize(self.settings.max_steps, "step")
        remedy = f"Raise {option('max_steps')} to allow more."
        if self.is_subagent:
            remedy = "A subagent gets no more, so give it a smaller task."
        return StopError("step_limit", f"No answer within {steps}. {remedy}")

    def _tool_choice(self) -> str:
        """The choice for the next request. A forced one lasts until the model has replied."""
        if self.settings.tool_choice == "none":
            return "none"
        last = self.conversation.messages[-1]
        return last.tool_choice if isinstance(last, UserMessage) else "auto"

    def _offered_tools(self, choice: str) -> Mapping[str, AnyTool]:
        tools = self.active_tools.tools
        quirks = self.client.settings.quirks
        if self._is_correcting_format and not quirks.response_format_with_tools:
            return {}  # This provider enforces a format only in a request without tools.
        if self.settings.only_chosen_tool and choice in tools and not tools[choice].runs_tools:
            return {choice: tools[choice]}
        return tools

    def _callable_tools(self, choice: str) -> Mapping[str, AnyTool]:
        return {} if choice == "none" else self._offered_tools(choice)

    def _build_request(self, number: int, choice: str) -> Request:
        hidden = self.active_tools.hidden - {choice}
        offered = self._offered_tools(choice)
        return Request(
            system=self.system,
            messages=self.conversation.context(),
            tools=[tool.spec for name, tool in offered.items() if name not in hidden],
            tool_choice=choice,
            first_step=number == 1,
            answer_schema=self.answer_format.schema if self.answer_format else None,
            cache_key=self.cache_key,
            provider_tools=True,
        )

    async def _ask_model(self, number: int, choice: str) -> Reply:
        """Get one reply into the conversation, and compact it first if that is needed."""
        # No summary makes room for a message that is too long by itself.
        if isinstance(last := self.conversation.messages[-1], UserMessage):
            compaction.require_room(compaction.estimate_tokens([last]), self._window)
        await self._compact_if_nearly_full()
        compactions = 0
        while True:
            request = self._build_request(number, choice)
            try:
                if self._window:
                    compaction.require_room(compaction.request_tokens(request), self._window)
                return await self._request(request, self._emit, partial(self._add_reply, choice))
            except ContextOverflowError:
                can_compact = compaction.cut_point(self.conversation, self._window) is not None
                if not can_compact or compactions == _MAX_COMPACTIONS:
                    raise
            except (asyncio.CancelledError, OSError):
                self._keep_partial_text()
                raise
            compactions += 1
            # The refused size is the best guess at a window that is unknown, or was too large.
            refused_size = compaction.context_tokens(self.conversation)
            made_room = False
            if compactions == 1:
                made_room = await self._clear_old_results(refused_size)
            if not made_room:
                await self.compact()

    async def _clear_old_results(self, window: int | None) -> bool:
        """Make room without paying for a summary, and say whether that worked."""
        if not window or not self.settings.clear_results:
            return False
        kept = [name for name, tool in self.active_tools.tools.items() if tool.keep_result]
        clearing = compaction.plan_clearing(self.conversation, window, kept)
        if not clearing:
            return False
        self.conversation.add(clearing)
        results = pluralize(len(clearing.indexes), "old tool result")
        await self._emit(Notice(message=f"Cleared {results} to make room."))
        return True

    def _keep_partial_text(self) -> None:
        text = self._tally.text
        if text.strip() and self.conversation.awaits_reply:
            self.conversation.add(AssistantMessage.from_text(text))

    async def _compact_if_nearly_full(self) -> None:
        if self._early_compaction_failed:
            return
        if not compaction.is_nearly_full(self.conversation, self._window):
            return
        made_room = await self._clear_old_results(self._window)
        if made_room:
            return
        try:
            await self.compact()
        except StopError:
            raise
        except AgentError as error:
            self._early_compaction_failed = True
            await self._emit(Notice(message=f"{error} Going on without a summary."))

    async def _request(
        self, request: Request, emit: Emit, record: Callable[[Reply], Reply]
    ) -> Reply:
        """Send a request, within the budget. Every one passes here."""
        budget = self.budget
        client = self.client
        budget.check()
        started = time.monotonic()
        attempt = Attempt()

        def count_broken_attempt() -> None:
            nonlocal attempt
            if attempt.output_tokens:
                sent = compaction.request_tokens(request)
                estimate = Usage(input_tokens=sent, output_tokens=attempt.output_tokens)
                budget.count(with_cost(estimate, client.settings.facts))
            attempt = Attempt()

        async def measure(event: Event) -> None:
            attempt.add(event)
            await emit(event)
            if isinstance(event, Retry):
                count_broken_attempt()
                budget.check()

        try:
            send = partial(client.reply, request, measure)
            reply = await run_request(self._hooks, client.settings.endpoint, send)
        except (asyncio.CancelledError, OSError):  # It is paid for, though no counts arrive.
            budget.spend(client.settings.endpoint.model, Usage())
            raise
        except AgentError:
            count_broken_attempt()
            raise
        usage = reply.message.usage
        budget.spend(reply.model, usage)
        reply = record(reply)
        seconds = round(time.monotonic() - started, 3)
        await self._emit(ReplyEnd(model=reply.model, usage=usage, seconds=seconds))
        return reply

    def _add_reply(self, choice: str, reply: Reply) -> Reply:
        parts = tuple(self._repaired_parts(reply, choice))
        citations = tuple(Citation(*source) for source in reply.sources)
        message = replace(
            reply.message, parts=parts, citations=citations, paused=reply.finish == "paused"
        )
        self.conversation.add(message)
        self._tally.finish_step(message)
        return replace(reply, message=message)

    def _repaired_parts(self, reply: Reply, choice: str) -> list[ReplyPart]:
        message = reply.message
        if reply.finish != "stop":  # Its calls may be incomplete, and must never run.
            return [part for part in message.parts if not isinstance(part, Call)]
        written_calls = None if message.calls else self._calls_in_text(message.text, choice)
        if written_calls:
            reasoning = [part for part in message.parts if isinstance(part, ReasoningPart)]
            return [*reasoning, *written_calls]
        tools = self._callable_tools(choice)
        return [
            replace(part, name=repair_name(part.name, tools)) if isinstance(part, Call) else part
            for part in message.parts
        ]

    def _calls_in_text(self, text: str, choice: str) -> tuple[Call, ...] | None:
        """Calls that the model wrote as text: None if there are none, empty if none can be run."""
        if not self.active_tools.tools:
            return None
        prompt = self.conversation.messages[self.conversation.turn_start]
        asked = prompt.text if isinstance(prompt, UserMessage) else ""
        wants_json = bool(self.answer_format or _ASKS_FOR_JSON.search(asked))
        return calls_in_text(text, self._callable_tools(choice), wants_json=wants_json)

    async def _accept_answer(self, text: str, number: int, choice: str) -> bool:
        """Say whether a reply without calls is the answer. If not, the model is told why."""
        if self._calls_in_text(text, choice) is not None:
            await self._ask_for_a_proper_call(choice)
            return False
        if choice not in ("auto", "none"):
            await self._insist_on_a_call(choice)
            return False
        if self.answer_format:
            return await self._accept_format(self.answer_format, text, number)
        if resembles_a_call(text, self.active_tools.tools):
            await self._emit(Notice(message="The answer looks like a tool call. It was not run."))
        return True

    async def _insist_on_a_call(self, choice: str) -> None:
        wanted = "a tool" if choice == "required" else choice
        if self._call_corrections == _MAX_CORRECTIONS:
            raise AgentError(
                f"The model answers without calling {wanted}, despite {option('tool_choice')}. "
                "Use a stronger model, or leave the choice to it."
            )
        self._call_corrections += 1
        request = f"Do not answer yet. Call {wanted} first."
        await self._ask_again(request, f"The model did not call {wanted}.", choice)

    async def _ask_for_a_proper_call(self, choice: str) -> None:
        if self._call_corrections == _MAX_CORRECTIONS:
            raise AgentError(
                f"The model keeps writing a tool call as text that cannot be run. {PARSER_ADVICE}"
            )
        self._call_corrections += 1
        await self._ask_again(_CALL_PROPERLY, "The model wrote a tool call as text.", choice)

    async def _accept_format(self, answer_format: AnswerFormat, text: str, number: int) -> bool:
        data, problems = answer_format.read(text)
        self._is_correcting_format = bool(problems)
        if not problems:
            self._tally.data = data
            return True
        in_a_line = "; ".join(problems)
        is_last_step = number == self.settings.max_steps
        if self._format_corrections == _MAX_CORRECTIONS or is_last_step:
            attempts = pluralize(self._format_corrections + 1, "attempt")
            raise StopError(
                "invalid",
                f"The answer did not fit in {attempts}: {in_a_line}. "
                "Ask for something simpler, or use a stronger model.",
            )
        self._format_corrections += 1
        listed = "".join(f"- {problem}\n" for problem in problems)
        request = f"That answer was refused:\n{listed}Send the corrected answer and nothing else."
        await self._ask_again(request, f"The answer does not fit ({in_a_line}).")
        return False

    async def _ask_again(self, request: str, reason: str, choice: str = "auto") -> None:
        self.conversation.add(UserMessage((TextPart(request),), choice, "loop"))
        await self._emit(Notice(message=f"{reason} Asking again."))


def _usable_message(reply: Reply, answer: str) -> AssistantMessage:
    """The reply's message. Raises AgentError if it is cut off, filtered or empty."""
    message = reply.message
    if reply.finish == "length":
        raise StopError("truncated", _explain_truncation(message))
    if reply.finish == "context_full":
        raise StopError(
            "truncated",
            "The reply was cut off, because the model's context is full. Compact the conversation "
            "or start a new one, send less, or use a model with a larger context.",
        )
    if reply.finish == "filtered":
        reason = f" ({reply.stop_detail.rstrip('.')})" if reply.stop_detail else ""
        raise RefusalError(
            f"The provider filtered or refused the answer{reason}. Rephrase the request."
        )
    if not message.calls and not answer.strip():
        no_tools = advice(command="add --no-tools", api="offer no tools")
        raise AgentError(f"The model's answer was empty. Try again, rephrase it, or {no_tools}.")
    return message


def _explain_truncation(message: AssistantMessage) -> str:
    raise_limit = f"Raise {option('max_tokens')}"
    has_reasoned = message.reasoning or message.usage.reasoning_tokens
    if has_reasoned and not message.text.strip():
        return (
            "The reply was cut off: reasoning used up the token limit. "
            f"{raise_limit}, or use {option('reasoning', 'off')}."
        )
    return f"The reply was cut off at the token limit. {raise_limit}."
