"""Keeps the mask of a key from being written back in the key's place."""

from contextlib import suppress

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import InvalidCallError
from agent_cli.messages import ToolMessage
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import to_json
from agent_cli.util.secrets import MASK, redact

_MAX_FILE_BYTES = 20_000_000


class MaskGuard(Hook):
    """Refuses a call that may change things if its arguments hold the mask."""

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        tool = pending.tools.get(pending.call.name)
        has_mask = tool and tool.may_change and MASK in to_json(pending.call.parsed)
        if has_mask and not await in_thread(lambda: _is_the_files_own_text(pending)):
            raise InvalidCallError(
                f"{MASK} stands for a key that is hidden from you, and writing it would destroy "
                "that key. Leave it out: change only the text around it, or ask the user."
            )
        return await proceed(pending)


def _is_the_files_own_text(pending: PendingCall) -> bool:
    """Whether the call writes a file that really has those words, and has no key."""
    path = pending.arguments.get(pending.tool.writes)
    if not pending.tool.writes or not isinstance(path, str):
        return False
    with suppress(OSError, ValueError):
        real = pending.context.environment.real_path(path)
        if real.is_file() and real.stat().st_size <= _MAX_FILE_BYTES:
            text = real.read_text(errors="replace")
            return MASK in text and redact(text) == text
    return False
