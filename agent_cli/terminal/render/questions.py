"""Draws approval requests, and the questions that a tool or the model asks."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from agent_cli.events import Display
from agent_cli.permissions.approval import ApprovalRequest
from agent_cli.terminal import formatting
from agent_cli.terminal.render.diffs import DiffView, has_hunks
from agent_cli.terminal.render.painter import displayable, hanging


def approval_block(request: ApprovalRequest, display: Display) -> list[RenderableType]:
    """The whole call, since the user approves what will really run. A diff stands for an edit."""
    arguments = request.arguments
    if has_hunks(request.preview):
        arguments = {key: arguments[key] for key in arguments if key not in display.in_preview}
    lines = [Text.assemble((displayable(request.tool), "bold"), " needs your approval")]
    if others := {key: arguments[key] for key in arguments if key != request.editable}:
        lines.append(Text(displayable(formatting.in_full(others)).rstrip()))
    if request.editable in arguments:  # As the shell gets it, with no JSON escapes.
        lines.append(Text.assemble(("$ ", "dim"), displayable(str(arguments[request.editable]))))
    block: list[RenderableType] = [hanging(_mark(), Text("\n").join(lines))]
    if request.preview:
        path = arguments.get(display.path)
        block.append(DiffView(request.preview, indent="  ", known_name=path))
    if request.warning:  # It comes last, so that a long call cannot push it off the screen.
        block.append(hanging(Text("  "), Text(displayable(request.warning), "bold red")))
    return block


def question_block(question: str, choices: Sequence[str]) -> list[RenderableType]:
    """The question, and its choices as a numbered list."""
    block: list[RenderableType] = [hanging(_mark(), Text(displayable(question), "bold"))]
    digits = len(str(len(choices)))
    for number, choice in enumerate(choices, 1):
        block.append(hanging(Text(f"  {number:>{digits}}. ", "cyan"), Text(displayable(choice))))
    return block


def _mark() -> Text:
    return Text("? ", "bold yellow")
