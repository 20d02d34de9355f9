"""Commands that show what fills the model's context window, and that make room in it."""

from rich.text import Text

from agent_cli.core.compaction import context_tokens
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.frontends.chat.status import context_size
from agent_cli.terminal import formatting

_MAX_BAR_WIDTH = 40
_MIN_BAR_WIDTH = 4


@command("context")
async def context(chat: Chat, _: str) -> None:
    """Show what fills the context window."""
    counted = context_tokens(chat.session.conversation)
    parts = _scaled_up(chat.session.context_breakdown(), counted)
    used = sum(parts.values())
    window = chat.assistant.model_in_use.facts.context_window
    if window:
        heading = f"About {used:,} of {window:,} tokens are used."
        parts = parts | {"free": max(window - used, 0)}
    else:
        heading = f"About {used:,} tokens are used. The model's context_window is not known."
    transcript = chat.screen.transcript
    transcript.add([Text(heading), *_bars(parts, transcript.painter.console.width)])


@command("compact", "[FOCUS]")
async def compact(chat: Chat, focus: str) -> None:
    """Summarise the older messages to make room."""
    chat.screen.transcript.start_waiting()
    await chat.session.compact(focus)
    size = context_tokens(chat.session.conversation)
    chat.say(f"The messages now take about {size:,} tokens.", "dim")


@command("usage")
async def usage(chat: Chat, _: str) -> None:
    """Show this conversation's tokens and cost."""
    conversation = chat.session.conversation
    window = chat.assistant.model_in_use.facts.context_window
    of_window = f" of {window:,}" if window else ""
    chat.say(
        f"In all: {formatting.usage_text(conversation.spent)}\n"
        f"Context: about {context_size(chat.session):,}{of_window} tokens"
    )


def _scaled_up(estimates: dict[str, int], total: int) -> dict[str, int]:
    """The estimates, raised in proportion if the provider has counted more than their sum."""
    estimated = sum(estimates.values())
    if not 0 < estimated < total:
        return estimates
    parts = {name: tokens * total // estimated for name, tokens in estimates.items()}
    largest = max(parts, key=parts.__getitem__)
    parts[largest] += total - sum(parts.values())  # What rounding down has lost.
    return parts


def _bars(parts: dict[str, int], width: int) -> list[Text]:
    """A row for each part, with its share of the total as a bar and in figures."""
    total = max(sum(parts.values()), 1)
    label_width = max(map(len, parts))
    number_width = len(f"{max(parts.values()):,}")
    rows = []
    for name, tokens in parts.items():
        label = f"{name:<{label_width}} "
        figures = f" {tokens:>{number_width},} {tokens / total:>4.0%}"
        cells = min(max(width - len(label + figures), _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)
        filled = max(round(cells * tokens / total), 1) if tokens else 0
        bar = ("█" * filled, "green" if name == "free" else "cyan")
        rows.append(Text.assemble(label, bar, ("░" * (cells - filled), "dim"), figures))
    return rows
