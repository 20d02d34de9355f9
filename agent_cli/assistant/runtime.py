"""The model, tools and rules that one set of settings gives."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from agent_cli.assistant.connector import ResolvedModel
from agent_cli.assistant.tool_loader import LoadedTools
from agent_cli.config.settings import Settings
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import UsageError
from agent_cli.llm.client import Client
from agent_cli.permissions.policy import Policy
from agent_cli.tooling.runner import Limits
from agent_cli.tooling.toolset import SPAWN_SUBAGENT, ActiveTools
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import CHARACTERS_PER_TOKEN, suggest, tool_name

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile

_SHARE_OF_WINDOW_FOR_A_RESULT = 0.25
_MIN_RESULT_BYTES = 1000


@quick_dataclass(kw_only=True)
class Runtime:
    """What one set of settings gives. It is replaced whole, so a failed switch changes nothing."""

    model: ResolvedModel
    client: Client
    tools: LoadedTools
    policy: Policy
    answer_format: AnswerFormat | None = None
    """The format that the named agent asks for."""
    subagents: "Sequence[AgentFile]" = ()
    """The named agents that the model may hand a task to."""

    @property
    def settings(self) -> Settings:
        return self.model.settings

    @property
    def agent_name(self) -> str | None:
        agent = self.model.overrides.agent
        return agent.name if agent else None

    @property
    def window(self) -> int | None:
        """The context window of the model in use, which may be the fallback."""
        return self.client.settings.facts.context_window

    @property
    def sandbox_state(self) -> str:
        if not self.policy.sandbox:
            return "off"
        return "network" if self.policy.sandbox_network else "on"

    def active_tools(self, off: Collection[str] = ()) -> ActiveTools:
        use_search = self.settings.tools.tool_search
        return self.tools.toolset.active(off, use_search=use_search, window=self.window)

    def tool_choice(self, off: Collection[str]) -> str:
        """The settings' tool choice. Raises UsageError if it names no tool that is on."""
        asked = self.settings.loop.tool_choice
        if asked in ("auto", "none"):
            return asked
        names = [name for name in [*self.tools.toolset.all, *self.added_tools()] if name not in off]
        choice = tool_name(asked)
        if names and choice in ("required", *names):
            return choice
        advice = (
            suggest(choice, ["auto", "none", "required", *names])
            if names
            else "No tool is on offer."
        )
        raise UsageError(f"'{asked}' cannot be the tool choice. {advice}")

    def added_tools(self) -> list[str]:
        """The names of the tools that the assistant itself adds to the user's."""
        names = [SPAWN_SUBAGENT] if self.settings.loop.subagents else []
        return names + [
            name for name in self.active_tools().tools if name not in self.tools.toolset.all
        ]


def call_limits(settings: Settings, window: int | None) -> Limits:
    """A call's limits. A result may fill only a part of the model's context window."""
    limit = settings.tools.max_result_bytes
    if window:
        limit = min(limit, int(window * CHARACTERS_PER_TOKEN * _SHARE_OF_WINDOW_FOR_A_RESULT))
    return Limits(timeout=settings.tools.tool_timeout, result_bytes=max(limit, _MIN_RESULT_BYTES))


def lifted_guards(before: Runtime, after: Runtime) -> list[str]:
    """The guards that the first runtime has and the second lacks, in words."""
    lifted = []
    if before.policy.sandbox and not after.policy.sandbox:
        lifted.append("the sandbox")
    if (before.sandbox_state, after.sandbox_state) == ("on", "network"):
        lifted.append("the sandbox's closed network")
    if before.policy.plan and not after.policy.plan and "plan" not in after.model.overrides.values:
        lifted.append("plan mode")
    for limit in ("max_cost", "max_total_tokens"):
        if getattr(before.settings.loop, limit) and not getattr(after.settings.loop, limit):
            lifted.append(limit)
    for rule in before.policy.deny:
        if rule not in after.policy.deny:
            lifted.append(f"the rule that denies {rule}")
    return lifted
