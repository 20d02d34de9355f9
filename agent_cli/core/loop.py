"""The bounded loop: ask the model, run its calls, and ask again until it answers."""

import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agent_cli.core import compaction
from agent_cli.core.answer_format import correction
from agent_cli.core.budget import Budget
from agent_cli.core.calls import run_calls
from agent_cli.core.conversation import Conversation
from agent_cli.core.prompt import system_prompt
from agent_cli.core.setup import Setup, StopError
from agent_cli.core.tally import Tally
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.events import Event, Notice, ReplyEnd, Result, Status, Step
from agent_cli.llm.reply import Reply
from agent_cli.llm.request import Request
from agent_cli.messages import AssistantMessage, UserMessage
from agent_cli.text import counted
from agent_cli.tooling.tool import AnyTool

_MOST_CORRECTIONS = 2
_MOST_COMPACTIONS = 3


class Turn:
    """One run of the loop. However it ends, the conversation can be sent again."""

    def __init__(
        self,
        setup: Setup,
        conversation: Conversation,
        budget: Budget,
        *,
        inbox: Callable[[], UserMessage | None] = lambda: None,
    ) -> None:
        """`inbox` gives what the user has said meanwhile. Turns can share a `budget`."""
        self.setup, self.conversation, self.tally = setup, conversation, Tally()
        self._budget, self._inbox = budget, inbox
        self._corrections = 0
        self._reply: Reply | None = None
        self._data: Any = None

    async def run(self) -> AsyncGenerator[Event]:
        """Answer the conversation as it stands. The last event is a Result."""
        try:
            async with aclosing(self._steps()) as events:
                async for event in events:
                    self.tally.add(event)
                    if isinstance(event, ReplyEnd):
                        self._budget.spend(event.usage)
                    yield event
            result = self.result("done")
        except AgentError as error:
            result = self.result(error.status if isinstance(error, StopError) else "error", error)
        except BaseException:
            if not self._reply and self.tally.text.strip():
                self.conversation.add(AssistantMessage(self.tally.text))
            self.conversation.close_open_calls()
            raise
        yield result

    def result(self, status: Status, error: object = None) -> Result:
        result = self.tally.result(status, self.setup.model.settings.model, str(error or ""))
        return replace(result, data=self._data)

    async def _steps(self) -> AsyncGenerator[Event]:
        setup, conversation = self.setup, self.conversation
        for number in range(1, setup.settings.max_steps + 1):
            self._budget.check()
            if number > 1 and (message := self._inbox()):
                conversation.add(message)
            choice, tools = self._offer()
            async with aclosing(self._ask(number, choice, tools)) as events:
                async for event in events:
                    yield event
            assert self._reply
            reply = _whole(self._reply)
            if reply.calls:
                usable = {} if choice == "none" else tools
                calls = run_calls(reply.calls, usable, setup.runner, conversation)
                async with aclosing(calls) as events:
                    async for event in events:
                        yield event
                continue
            if choice not in ("auto", "none"):
                yield Notice(message=f"The model made no call, despite the choice '{choice}'.")
            if not (problems := self._accept_or_correct(reply.text, number)):
                return
            yield Notice(message=f"The answer does not fit ({problems}). Asking again.")
        steps = counted(setup.settings.max_steps, "step")
        raise StopError("step_limit", f"No answer within {steps}. Raise --max-steps to allow more.")

    def _offer(self) -> tuple[str, Mapping[str, AnyTool]]:
        """This step's tool choice and tools. A forced choice lasts until the model has replied."""
        settings, tools = self.setup.settings, self.setup.tools
        if self._corrections and not self.setup.model.settings.response_format_with_tools:
            return "auto", {}
        if settings.tool_choice == "none":
            return "none", tools
        last = self.conversation.messages[-1]
        choice = last.tool_choice if isinstance(last, UserMessage) else "auto"
        if settings.only_chosen_tool and choice in tools:
            return choice, {choice: tools[choice]}
        return choice, tools

    async def _ask(
        self, number: int, choice: str, tools: Mapping[str, AnyTool]
    ) -> AsyncGenerator[Event]:
        """Get one reply into the conversation, making room first if that is needed."""
        setup, conversation, model = self.setup, self.conversation, self.setup.model
        yield Step(number=number)
        self._reply = None
        needs_room = compaction.is_nearly_full(conversation, model)
        for attempt in range(_MOST_COMPACTIONS + 1):
            if needs_room:
                async with aclosing(compaction.compact(conversation, model)) as notices:
                    async for notice in notices:
                        yield notice
            request = Request(
                system=system_prompt(setup.settings),
                messages=conversation.context(),
                tools=[tool.spec for tool in tools.values()],
                tool_choice=choice,
                first_step=number == 1,
                answer_schema=setup.answer_format.schema if setup.answer_format else None,
            )
            started = time.monotonic()
            try:
                async with aclosing(model.reply(request)) as events:
                    async for event in events:
                        yield self._keep(event, started) if isinstance(event, Reply) else event
                return
            except ContextOverflowError:
                if attempt == _MOST_COMPACTIONS or not compaction.cut_point(conversation, model):
                    raise
                needs_room = True

    def _keep(self, reply: Reply, started: float) -> ReplyEnd:
        # The calls of a reply that was cut off may be incomplete, and must never run.
        message = reply.message if reply.finish == "stop" else replace(reply.message, calls=())
        self.conversation.add(message)
        self._reply = reply
        seconds = round(time.monotonic() - started, 3)
        return ReplyEnd(model=reply.model, usage=message.usage, seconds=seconds)

    def _accept_or_correct(self, answer: str, step: int) -> str:
        """Returns how the answer misses its format, once the model has been told."""
        if not (answer_format := self.setup.answer_format):
            return ""
        data, problems = answer_format.read(answer)
        if not problems:
            self._data = data
        elif self._corrections < _MOST_CORRECTIONS and step < self.setup.settings.max_steps:
            self._corrections += 1
            self.conversation.add(UserMessage(correction(problems)))
        else:
            tries = counted(self._corrections + 1, "attempt")
            raise StopError(
                "invalid",
                f"The answer did not fit in {tries}: {'; '.join(problems)}. "
                "Ask for something simpler, or use a stronger model.",
            )
        return "; ".join(problems)


def _whole(reply: Reply) -> AssistantMessage:
    """The reply's message, unless it is cut off, filtered or empty."""
    message = reply.message
    if reply.finish == "length":
        cause, advice = "The reply was cut off at the token limit.", "Raise --max-tokens"
        if not message.text.strip() and (message.reasoning or message.usage.reasoning_tokens):
            cause = "The reply was cut off: reasoning used up the token limit."
            advice += ", or use --reasoning off"
        raise StopError("truncated", f"{cause} {advice}.")
    if reply.finish == "filtered":
        raise AgentError("The provider filtered or refused the answer. Rephrase the request.")
    if not message.calls and not message.text.strip():
        raise AgentError("The model's answer was empty. Try again, rephrase it, or add --no-tools.")
    return message
