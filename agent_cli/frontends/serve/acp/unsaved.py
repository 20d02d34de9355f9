"""Tools work on the disk, so this tells when the editor holds a file's unsaved changes."""

import asyncio
from pathlib import Path

from acp import Client, RequestError

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import ToolError
from agent_cli.events import Notice
from agent_cli.files.decoding import with_unix_newlines
from agent_cli.messages import ToolMessage
from agent_cli.system.threads import in_thread

_MAX_FILE_BYTES = 5_000_000
_SECONDS_TO_ANSWER = 5


class UnsavedChanges(Hook):
    """Notes them on a read, and refuses a write, which the editor's next save would undo.

    The unsaved text itself goes nowhere, since no rule or hook has seen it.
    """

    def __init__(self, client: Client, session_id: str) -> None:
        self._client = client
        self._session_id = session_id

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        tool = pending.tools.get(pending.call.name)
        name = tool and (pending.call.parsed or {}).get(tool.writes or tool.reads)
        if not (tool and isinstance(name, str)):
            return await proceed(pending)
        if not await self.exist_in(pending.context.environment.path(name)):
            return await proceed(pending)
        fact = f"{name} has unsaved changes in the editor"
        if tool.writes:
            raise ToolError(f"{fact}, so it was not changed. Ask the user to save it first.")
        result = await proceed(pending)
        if result.status != "ok":
            return result
        note = f"{fact}. What was read is the saved file, without them."
        await pending.turn.emit(Notice(message=note, warning=True))
        return result.with_note("unsaved", note)

    async def exist_in(self, path: Path) -> bool:
        """False also for what is no text file, and if the editor does not say."""
        try:
            saved = await in_thread(lambda: _saved_text(path))
            if saved is None:
                return False
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                held = await self._client.read_text_file(
                    session_id=self._session_id, path=str(path)
                )
        except (OSError, ValueError, RequestError):  # These cover a timeout and an invalid answer.
            return False
        return _comparable(held.content) != _comparable(saved)


def _saved_text(path: Path) -> str | None:
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        return None
    return path.read_bytes().decode()


def _comparable(text: str) -> str:
    """An editor may show a file with other line ends than it has, and with no byte-order mark."""
    return with_unix_newlines(text.removeprefix("\ufeff")).rstrip("\n")
