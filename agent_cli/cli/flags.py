"""Flags that several commands share. A field named as a setting overrides that setting."""

from functools import partial
from typing import Annotated

from typer import Option

from agent_cli.cli import completions as complete
from agent_cli.cli.command import flag, flag_for_each
from agent_cli.config.source_kinds import SOURCE_KINDS
from agent_cli.util.quick_dataclass import quick_dataclass

_model = partial(flag, "Model")
_prompt = partial(flag, "Prompt")
_tools = partial(flag, "Tools")
_permissions = partial(flag, "Permissions")
_limits = partial(flag, "Limits")
_conversation = partial(flag, "Conversation")

Yes = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@quick_dataclass
class EndpointFlags:
    profile: str | None = _model(
        "--profile -p NAME", "Use this profile of your config.", complete.profiles
    )
    provider: str | None = _model(
        "--provider NAME", "Use this provider, such as runware.", complete.providers
    )
    model: str | None = _model(
        "--model -m ID", "Use this model. `agent models` lists them.", complete.models
    )
    base_url: str | None = _model("--base-url URL", "Use the endpoint at this address.")
    wire: str | None = _model(
        "--wire API", "The API to speak: chat, responses or messages.", complete.wires
    )


@quick_dataclass
class ToolFlags:
    agent: str | None = _prompt(
        "--agent NAME|FILE", "Use this named agent. `agent agents` lists them.", complete.agents
    )
    toolbox: list[str] | None = _tools(
        "--toolbox NAME", "Add a bundled tool. `work` adds editing and the shell.", complete.toolbox
    )
    tools: list[str] | None = _tools("--tools PATH", "Add a Python file of tools, or a directory.")
    mcp: list[str] | None = _tools("--mcp FILE", "Add the MCP servers that this file lists.")
    source_places: dict[str, list[str]] = flag_for_each(
        {
            name: _tools(f"--{name} {kind.value}", kind.help)
            for name, kind in SOURCE_KINDS.items()
            if kind.value
        }
    )
    embedding_model: str | None = _tools(
        "--embedding-model ID", "Search documents by meaning too, with this model."
    )
    no_tools: bool = _tools("--no-tools", "Give the model no tools.")
    tool_search: bool | None = _tools(
        "--tool-search/--no-tool-search",
        "Let the model look tools up as it needs them. On by default if there are many.",
    )
    allow: list[str] | None = _permissions(
        "--allow RULE",
        "Run a tool without asking, or only some calls, as in 'run_shell(git diff *)'.",
        complete.tools,
    )
    ask: list[str] | None = _permissions(
        "--ask RULE", "Always ask before this tool or these calls, even with --yes.", complete.tools
    )
    deny: list[str] | None = _permissions(
        "--deny RULE", "Never run this tool or these calls, even with --yes.", complete.tools
    )
    deny_others: bool | None = _permissions(
        "--deny-others", "Refuse whatever would need a question, and count that as your decision."
    )
    wait_for_approval: bool | None = _permissions(
        "--wait-for-approval/--no-wait-for-approval",
        "If nobody can be asked, stop and keep the question for `agent approvals`.",
    )
    yes: bool = _permissions("--yes -y", "Run tools without asking.")
    sandbox: bool | None = _permissions(
        "--sandbox/--no-sandbox",
        "Run commands unasked, with no network and no writing outside.",
    )
    sandbox_network: bool | None = _permissions(
        "--sandbox-network", "Let commands in the sandbox use the network."
    )
    add_dir: list[str] | None = _permissions(
        "--add-dir DIR", "Let tools work in this directory too."
    )
    plan: bool | None = _permissions(
        "--plan/--no-plan", "Run only the tools that read, to get a plan."
    )
    no_project: bool = _permissions(
        "--no-project", "Ignore AGENTS.md, skills and the project's config."
    )
    strict: bool | None = _permissions(
        "--strict/--no-strict",
        "Stop if a guard, the project's config, a plugin or a source is left out.",
    )


@quick_dataclass
class TurnFlags:
    reasoning: str | None = _model(
        "--reasoning LEVEL",
        "How hard to think: on, off, minimal, low, medium, high, xhigh or max. "
        "`first` thinks before the first step only.",
        complete.reasoning,
    )
    temperature: float | None = _model(
        "--temperature N", "A higher number gives more varied answers."
    )
    fallback: str | None = _model(
        "--fallback NAME", "A profile or model to use if the first is down.", complete.profiles
    )
    stream: bool | None = _model("--stream/--no-stream", "Get replies piece by piece, or whole.")
    attach: list[str] | None = _prompt(
        "--attach -a FILE", "Send a text file, a document or a picture along."
    )
    var: list[str] | None = _prompt(
        "--var NAME=VALUE", "Fill in a placeholder of the agent's prompt."
    )
    system: str | None = _prompt("--system -s TEXT", "Replace the system prompt.")
    system_file: str | None = _prompt(
        "--system-file FILE", "Read the system prompt from this file."
    )
    append_system: str | None = _prompt("--append-system TEXT", "Add to the system prompt.")
    tool_choice: str | None = _tools(
        "--tool-choice CHOICE",
        "auto, none, required, or a tool that must be called first.",
        complete.tool_choices,
    )
    only_chosen_tool: bool | None = _tools(
        "--only-chosen-tool", "Offer only the tool of --tool-choice for that call."
    )
    subagents: bool | None = _tools(
        "--subagents/--no-subagents", "Let the model hand tasks to copies of itself."
    )
    max_tokens: int | None = _limits("--max-tokens N", "Cut a reply off after this many tokens.")
    max_steps: int | None = _limits(
        "--max-steps N", "End a turn after this many requests; 50 by default."
    )
    max_total_tokens: int | None = _limits(
        "--max-total-tokens N", "Stop a turn or a batch once it has used this many tokens."
    )
    max_cost: float | None = _limits(
        "--max-cost USD", "Stop a turn or a batch once it has spent this much."
    )
    check: str | None = _limits(
        "--check COMMAND", "Run this after each answer, and send the model back if it fails."
    )
    timeout: float | None = _limits(
        "--timeout SECONDS", "Give up if the model sends nothing for this long."
    )
    no_save: bool = _conversation("--no-save", "Save no conversation, usage or undo history.")
    record: str | None = _conversation("--record FILE", "Save the model's replies, for --replay.")
    replay: str | None = _conversation(
        "--replay FILE", "Use recorded replies, with no model. Tools still run."
    )
    trace: bool | None = flag(
        "Options", "--trace/--no-trace", "Send OpenTelemetry spans to a collector."
    )
    debug: bool = flag(
        "Options", "--debug", "Show each request and reply, without keys, and tracebacks."
    )


@quick_dataclass
class ConversationFlags:
    continue_: bool = _conversation("--continue -c", "Resume this project's latest conversation.")
    here: bool = _conversation("--here", "With --continue: the latest begun in this directory.")
    resume: str | None = _conversation(
        "--resume ID", "Resume the conversation of this id or name.", complete.conversations
    )
    fork: bool = _conversation("--fork", "Resume a copy, and leave the original as it is.")
    reset: bool = _conversation("--reset", "Resume without its saved tools, rules and limits.")
    name: str | None = _conversation("--name NAME", "Name the conversation, to find it again.")
