"""Runs the command of `check` when the model has answered, and sends it back if that fails."""

from dataclasses import dataclass

from agent_cli.assistant.hooks import Checkpointing
from agent_cli.core.budget import StopError
from agent_cli.core.hooks import Hook, TurnContext
from agent_cli.errors import ToolError
from agent_cli.events import Notice
from agent_cli.process.programs import shell_command
from agent_cli.process.terminal_output import final_text
from agent_cli.tooling.context import CallContext, calling
from agent_cli.tooling.process import run_command
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, pluralize, printable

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
    _retries: int = 0

    async def review_answer(self, turn: TurnContext, answer: str) -> str | None:
        if turn.is_subagent:
            return None
        name = one_line(self.command, 80)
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
            f"The work is not done, because this check fails:\n$ {self.command}\n"
            f"{self._shorten(output)}\n\nFix the cause, not the check, and then answer again."
        )

    async def _run(self) -> str | None:
        """None if the check passes, and otherwise its output with how it ended."""
        context = self.context
        argv = shell_command(self.command, context.environment, context.writable)
        async with self.checkpointing.recording_changes():
            try:
                with calling(context):
                    ran = await run_command(argv, timeout=self.timeout)
            except ToolError as error:
                return str(error)
        if ran["exit_code"] == 0:
            return None
        texts = [final_text(ran[stream]).strip() for stream in ("stdout", "stderr")]
        return "\n".join([*filter(None, texts), f"[exit code {ran['exit_code']}]"])

    def _shorten(self, output: str) -> str:
        """Cut the middle out. Most of the room goes to the end, where test runners sum up."""
        if len(output) <= self.max_characters:
            return output
        start = output[: self.max_characters // 4]
        end = output[len(start) - self.max_characters :]
        return f"{start}\n[{len(output) - self.max_characters:,} characters are left out.]\n{end}"


def _last_lines(output: str) -> str:
    """The end of the output, for the user."""
    lines = redact(output).splitlines()[-_MAX_SHOWN_LINES:]
    return printable("\n".join(lines)[-_MAX_SHOWN_CHARACTERS:])
