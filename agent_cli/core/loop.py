"""The bounded loop: ask the model, run its calls, and ask again until it answers."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agent_cli import events
from agent_cli.config.settings import LoopSettings
from agent_cli.core import compaction
from agent_cli.core.answer_format import AnswerFormat, correction
from agent_cli.core.budget import Budget, StopError
from agent_cli.core.calls import run_calls
from agent_cli.core.conversation import Conversation, Spent
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.events import Emit, Event, Notice, ReplyEnd, Result, Retry, Status, Step, Usage
from agent_cli.llm.client import Client
from agent_cli.llm.request import Reply, Request
from agent_cli.messages import AssistantMessage, Call, Json, UserMessage
from agent_cli.text import counted
from agent_cli.tooling.runner import Runner
from agent_cli.tooling.tool import AnyTool

_MOST_CORRECTIONS = 2
_MOST_COMPACTIONS = 3


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a turn works with. Turns can share a budget."""

    limits: LoopSettings
    budget: Budget
    client: Client
    system: str
    tools: Mapping[str, AnyTool]
    runner: Runner
    answer_format: AnswerFormat | None = None
    cache_key: str = ""
    inbox: Callable[[], UserMessage | None] = lambda: None
    """Gives what the user has said meanwhile."""
    step_advice: str = "Raise --max-steps to allow more."


class Turn:
    """One run of the loop. However it ends, the conversation can be sent again."""

    def __init__(self, setup: Setup, conversation: Conversation, emit: Emit) -> None:
        self._setup, self._conversation, self._reader = setup, conversation, emit
        self._tally = _Tally()
        self._corrections = 0

    async def run(self) -> Result:
        """Answer the conversation as it stands."""
        try:
            await self._steps()
        except AgentError as error:
            return self.result(error.status if isinstance(error, StopError) else "error", error)
        finally:
            self._conversation.close_open_calls()
        return self.result("done")

    async def compact(self) -> None:
        async def only_retries(event: Event) -> None:
            if isinstance(event, Retry):
                await self._emit(Notice(message=event.message))

        async def ask(request: Request) -> Reply:
            return await self._request(request, only_retries, lambda r: Spent(r.message.usage))

        await compaction.compact(self._conversation, self._window, ask, self._emit)

    def result(self, status: Status, error: object = None) -> Result:
        """What the turn has come to so far."""
        return self._tally.result(status, self._setup.client.settings.endpoint.model, error)

    @property
    def _window(self) -> int | None:
        return self._setup.client.settings.facts.context_window

    async def _emit(self, event: Event) -> None:
        self._tally.add(event)
        await self._reader(event)

    async def _steps(self) -> None:
        setup, conversation = self._setup, self._conversation
        for number in range(1, setup.limits.max_steps + 1):
            setup.budget.check()
            if number > 1 and (message := setup.inbox()):
                conversation.add(message)
            await self._emit(Step(number=number))
            choice, tools = self._offer()
            reply = _whole(await self._ask(number, choice, tools))
            if reply.calls:
                usable = {} if choice == "none" else tools
                await run_calls(reply.calls, usable, setup.runner, conversation, self._emit)
                continue
            if choice not in ("auto", "none"):
                message_ = f"The model made no call, despite the choice '{choice}'."
                await self._emit(Notice(message=message_))
            if not (problems := self._accept_or_correct(reply.text, number)):
                return
            await self._emit(Notice(message=f"The answer does not fit ({problems}). Asking again."))
        steps = counted(setup.limits.max_steps, "step")
        raise StopError("step_limit", f"No answer within {steps}. {setup.step_advice}")

    def _offer(self) -> tuple[str, Mapping[str, AnyTool]]:
        """This step's tool choice and tools. A forced choice lasts until the model has replied."""
        limits, tools = self._setup.limits, self._setup.tools
        if self._corrections and not self._setup.client.settings.quirks.response_format_with_tools:
            return "auto", {}
        if limits.tool_choice == "none":
            return "none", tools
        last = self._conversation.messages[-1]
        choice = last.tool_choice if isinstance(last, UserMessage) else "auto"
        if limits.only_chosen_tool and choice in tools:
            return choice, {choice: tools[choice]}
        return choice, tools

    async def _ask(self, number: int, choice: str, tools: Mapping[str, AnyTool]) -> Reply:
        """Get one reply into the conversation, making room if that is needed."""
        setup, conversation, compactions = self._setup, self._conversation, 0
        if compaction.is_nearly_full(conversation, self._window):
            await self.compact()
        while True:
            request = Request(
                system=setup.system,
                messages=conversation.context(),
                tools=[tool.spec for tool in tools.values()],
                tool_choice=choice,
                first_step=number == 1,
                answer_schema=setup.answer_format.schema if setup.answer_format else None,
                cache_key=setup.cache_key,
            )
            try:
                return await self._request(request, self._emit, self._kept)
            except ContextOverflowError:
                hopeless = not compaction.cut_point(conversation, self._window)
                if hopeless or (compactions := compactions + 1) > _MOST_COMPACTIONS:
                    raise
            except AgentError:
                raise
            except BaseException:
                if (text := self._tally.text).strip() and conversation.awaits_reply:
                    conversation.add(AssistantMessage.saying(text))
                raise
            await self.compact()

    async def _request(
        self, request: Request, emit: Emit, kept: Callable[[Reply], AssistantMessage | Spent]
    ) -> Reply:
        """Every request passes here, and so is held to the budget and counted."""
        budget, started = self._setup.budget, time.monotonic()
        budget.check()
        reply = await self._setup.client.reply(request, emit)
        budget.spend(usage := reply.message.usage)
        self._conversation.add(kept(reply))
        seconds = round(time.monotonic() - started, 3)
        await self._emit(ReplyEnd(model=reply.model, usage=usage, seconds=seconds))
        return reply

    def _kept(self, reply: Reply) -> AssistantMessage:
        self._tally.settle(message := reply.message)
        if reply.finish == "stop":
            return message
        # The calls of a reply that was cut off may be incomplete, and must never run.
        return replace(message, parts=tuple(p for p in message.parts if not isinstance(p, Call)))

    def _accept_or_correct(self, answer: str, step: int) -> str:
        """Returns how the answer misses its format, once the model has been told."""
        if not (answer_format := self._setup.answer_format):
            return ""
        data, problems = answer_format.read(answer)
        if not problems:
            self._tally.data = data
        elif self._corrections < _MOST_CORRECTIONS and step < self._setup.limits.max_steps:
            self._corrections += 1
            self._conversation.add(UserMessage.saying(correction(problems), "loop"))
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


class _Tally:
    """Adds a turn's events up to its result."""

    def __init__(self) -> None:
        self.data: Any = None
        self._usage = Usage()
        self._text: list[str] = []
        self._reasoning: list[list[str]] = []
        self._calls: list[Json] = []

    @property
    def text(self) -> str:
        """What the model has said in this step."""
        return "".join(self._text)

    def add(self, event: Event) -> None:
        match event:
            case events.Text():
                self._text.append(event.text)
            case events.Reasoning():
                self._reasoning[-1].append(event.text)
            case events.Step():
                self._text = []
                self._reasoning.append([])
            case events.Retry():
                self._text, self._reasoning[-1] = [], []
            case events.ReplyEnd(usage=usage) | events.Subagent(event=events.ReplyEnd(usage=usage)):
                self._usage += usage
            case events.ToolCall():
                self._text = []
                self._calls.append(vars(event) | {"result": None, "status": "interrupted"})
            case events.ToolResult():
                call = next(call for call in reversed(self._calls) if call["id"] == event.id)
                call |= {"result": event.result, "status": event.status}

    def settle(self, reply: AssistantMessage) -> None:
        """Only the whole reply tells which of its streamed text was the answer."""
        self._text, self._reasoning[-1] = [reply.text], [reply.reasoning]

    def result(self, status: Status, model: str, error: object) -> Result:
        return Result(
            status=status,
            answer=self.text,
            data=self.data,
            reasoning="\n\n".join(filter(None, map("".join, self._reasoning))),
            steps=len(self._reasoning),
            tool_calls=self._calls,
            usage=self._usage,
            model=model,
            error={"message": str(error)} if error else None,
        )
