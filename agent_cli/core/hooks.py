"""The chain of hooks that runs around each turn and each tool call.

Permissions, approval, tracing and the like are members of the chain, so the loop knows none of
them. A subagent's calls, and the calls that a tool makes itself, pass through the same chain.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from agent_cli.config.settings import Endpoint
from agent_cli.core.conversation import Conversation
from agent_cli.errors import DeniedError, InvalidCallError
from agent_cli.events import Approver, Emit, Result
from agent_cli.llm.request import Reply
from agent_cli.messages import Call, ToolMessage, UserMessage
from agent_cli.tooling import runner
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, suggest


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TurnContext:
    """The turn that a hook runs in."""

    conversation: Conversation
    emit: Emit
    is_subagent: bool = False


@quick_dataclass(kw_only=True)
class PendingCall:
    """A tool call on its way through the chain. A hook may pass on a changed copy."""

    call: Call
    tools: Mapping[str, AnyTool]
    """The tools that may be called."""
    context: CallContext
    turn: TurnContext
    limits: runner.Limits
    permitted: bool = False
    """Set by the permission check. A call that lacks it never runs."""
    approved_by: Approver | None = None
    hook_decision: Literal["allow", "ask", "defer"] | None = None
    """Set by a user's hook, to approve the call, force a question or make it wait."""
    review: "Callable[[PendingCall], Awaitable[PendingCall]] | None" = None
    """Passes a call that the user has edited through the user's hooks again."""
    is_nested: bool = False
    """Whether a script made the call. The notes on its result come with the script's own."""

    @property
    def tool(self) -> AnyTool:
        """The tool that is called. Raises ToolError if there is none of that name."""
        name = self.call.name
        if name not in self.tools:
            hint = suggest(name, self.tools)
            raise InvalidCallError(f"No tool named '{name}' is on offer. {hint}")
        return self.tools[name]

    @property
    def arguments(self) -> Json:
        """The arguments as the model gave them. Raises ToolError if they are malformed."""
        if self.call.parsed is None:
            given = one_line(self.call.arguments, 300)
            raise InvalidCallError(f"The arguments must be a JSON object: {given}")
        return self.call.parsed

    @cached_property
    def keywords(self) -> Json:
        """The validated arguments, as the tool's function takes them. Raises ToolError."""
        return self.tool.validate(self.arguments)

    def permit(self, context: CallContext, approved_by: Approver | None) -> "PendingCall":
        """A copy that may run, with exactly the keywords that were checked."""
        permitted = replace(self, context=context, permitted=True, approved_by=approved_by)
        # This fills the cached property, so that a validator cannot give another value later.
        vars(permitted)["keywords"] = self.keywords
        return permitted


RunTurn = Callable[[], Awaitable[Result]]
RunRequest = Callable[[], Awaitable[Reply]]
RunCall = Callable[[PendingCall], Awaitable[ToolMessage]]


class Hook:
    """A member of the chain. A subclass overrides the methods that it needs."""

    async def before_prompt(self, turn: TurnContext, message: UserMessage) -> UserMessage:
        """See or add to what the user says, before it is saved. Raising AgentError refuses it."""
        return message

    async def around_turn(self, turn: TurnContext, proceed: RunTurn) -> Result:
        """Wrap a whole turn. Raising AgentError ends the turn with that error."""
        return await proceed()

    async def before_step(self, turn: TurnContext, number: int) -> None:
        """Act before a request to the model, for example by adding a message."""

    async def around_request(self, endpoint: Endpoint, proceed: RunRequest) -> Reply:
        """Wrap a request to the model, with its retries."""
        return await proceed()

    async def review_answer(self, turn: TurnContext, answer: str) -> str | None:
        """Accept the model's answer with None, or return a message that sends it back to work."""
        return None

    async def before_compaction(self, turn: TurnContext, manual: bool) -> None:
        """Act before the older messages are summarised. `manual` if the user asked for it."""

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        """Wrap a tool call. An exception becomes the call's result, and `proceed` raises none."""
        return await proceed(pending)


async def run_turn(hooks: Sequence[Hook], turn: TurnContext, steps: RunTurn) -> Result:
    """Run the steps of a turn inside the hooks, of which the first is the outermost."""
    if not hooks:
        return await steps()
    return await hooks[0].around_turn(turn, partial(run_turn, hooks[1:], turn, steps))


async def run_request(hooks: Sequence[Hook], endpoint: Endpoint, send: RunRequest) -> Reply:
    for hook in reversed(hooks):
        send = partial(hook.around_request, endpoint, send)
    return await send()


async def run_call(hooks: Sequence[Hook], pending: PendingCall) -> ToolMessage:
    """Run a call inside the hooks. This raises nothing but its own task's cancellation."""
    try:
        if hooks:
            return await hooks[0].around_call(pending, partial(run_call, hooks[1:]))
        if not pending.permitted:
            raise DeniedError("No permission check was made for this call, so it did not run.")
        result = await runner.run_tool(
            pending.call.id,
            pending.tool,
            _checked_keywords(pending),
            pending.context,
            pending.limits,
        )
    except BaseException as error:  # A tool may call sys.exit, or raise CancelledError itself.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        result = runner.error_result(pending.call.id, error)
    return replace(result, approved_by=pending.approved_by)


def _checked_keywords(pending: PendingCall) -> Json:
    """The keywords to run with. A call may have waited since its paths were checked."""
    tool, keywords = pending.tool, dict(pending.keywords)
    real_paths = pending.context.restrictions.real_paths
    for given, real in real_paths.items():
        if pending.context.environment.real_path(given) != real:
            raise DeniedError(f"{given} leads elsewhere than when it was checked. Call again.")
    if tool.source != BUNDLED:  # A plugin would start a relative path from the process's directory.
        for name in {tool.reads, tool.writes} & keywords.keys():
            if checked := real_paths.get(str(keywords[name])):
                keywords[name] = checked if isinstance(keywords[name], Path) else str(checked)
    return keywords
