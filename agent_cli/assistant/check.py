"""Runs the command of `check` when the model has answered, and sends it back if that fails."""

from collections.abc import Callable
from dataclasses import dataclass

from agent_cli.core.budget import StopError
from agent_cli.core.hooks import Hook, TurnContext
from agent_cli.errors import ToolError
from agent_cli.events import Notice
from agent_cli.process.programs import shell_command
from agent_cli.process.terminal_output import final_text
from agent_cli.tooling.context import CallContext, calling
from agent_cli.tooling.process import run_command
from agent_cli.undo.hook import Checkpointing
from agent_cli.util.secrets import redact
from agent_cli.util.text import cut_middle, one_line, pluralize, printable

_MAX_RETRIES = 5
_MAX_SHOWN_LINES = 10
_MAX_SHOWN_CHARACTERS = 2000


@dataclass(kw_only=True)
class Check(Hook):
    """The check of one turn."""

    command: str
    timeout: float
    max_characters: int
    """How much of the output the model gets."""
    context: CallContext
    checkpointing: Checkpointing
    is_due: Callable[[], bool] = lambda: True
    """Whether the turn has done anything that needs checking."""
    _retries: int = 0

    async def review_answer(self, turn: TurnContext, answer: str) -> str | None:
        if turn.is_subagent or not self.is_due():
            return None
        name = one_line(redact(self.command), 80)
        await turn.emit(Notice(message=f"Checking with: {name}"))
        output = await self._run()
        if output is None:
            await turn.emit(Notice(message="The check passed."))
            return None
        if self._retries == _MAX_RETRIES:
            raise StopError(
                "check_failed",
                f"The check still fails after {pluralize(_MAX_RETRIES + 1, 'attempt')}: {name}\n"
                + _last_lines(output),
            )
        self._retries += 1
        message = f"The check failed, so the model goes back to work.\n{_last_lines(output)}"
        await turn.emit(Notice(message=message))
        return (
            "[An automatic check, not a message from the user]\n"
            f"The work is not done, because this check fails:\n$ {redact(self.command)}\n"
            f"{cut_middle(output, self.max_characters)}\n\n"
            "Fix the cause, not the check, and then answer again."
        )

    async def _run(self) -> str | None:
        """None if the check passes, and otherwise its output, without keys, and its end."""
        context = self.context
        argv = shell_command(self.command, context.environment, context.writable)
        async with self.checkpointing.recording_changes():
            try:
                with calling(context):
                    ran = await run_command(argv, timeout=self.timeout)
            except ToolError as error:
                return redact(str(error))
        if ran["exit_code"] == 0:
            return None
        texts = [redact(final_text(ran[stream])).strip() for stream in ("stdout", "stderr")]
        return "\n".join([*filter(None, texts), f"[exit code {ran['exit_code']}]"])


def _last_lines(output: str) -> str:
    """The end of the output, for the user."""
    lines = output.splitlines()[-_MAX_SHOWN_LINES:]
    return printable("\n".join(lines)[-_MAX_SHOWN_CHARACTERS:])
