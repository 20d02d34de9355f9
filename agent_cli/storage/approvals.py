"""The calls that wait for approval: one small file each, which is there only while it waits.

To decide a call is to remove its file, which only one process can do. What became of a call is in
its conversation, whose id begins the call's own.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from agent_cli.errors import AgentError, UsageError
from agent_cli.permissions.approval import ApprovalRequest
from agent_cli.storage import catalog, records
from agent_cli.storage.records import Decided, Waited
from agent_cli.system import paths
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

_ID = re.compile("([0-9a-f]{8})-[0-9a-f]{6}")

Reason = Literal["unknown", "decided", "expired", "withdrawn"]


class NotWaitingError(UsageError):
    """No call of this id can be decided."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason: Reason = reason


@dataclass(frozen=True, kw_only=True)
class WaitingCall:
    id: str
    request: ApprovalRequest
    agent: str | None
    user: str | None
    directory: str
    time: float
    expires: float
    target: str
    """The file that the call would write, or else its `Tool.target`, as that was at the stop."""

    @property
    def conversation(self) -> str:
        return self.id.partition("-")[0]

    @property
    def name(self) -> str:
        return self.request.tool

    @property
    def arguments(self) -> Json:
        return self.request.arguments

    def as_pending(self) -> Json:
        """As a result lists it."""
        return {"id": self.id, "name": self.name, "arguments": self.arguments}

    def as_json(self) -> Json:
        """As a list of all the waiting calls has it."""
        return self.as_pending() | {
            "preview": self.request.preview,
            "warning": self.request.warning,
            "conversation": self.conversation,
            "agent": self.agent,
            "user": self.user,
            "directory": self.directory,
            "time": records.iso_time(self.time),
            "expires": records.iso_time(self.expires),
        }


def new_id(conversation: str) -> str:
    return f"{conversation}-{os.urandom(3).hex()}"


def save(call: WaitingCall) -> None:
    try:
        paths.write_privately(_file(call.id), records.line(asdict(call)).decode())
    except OSError as error:
        raise AgentError(
            f"{call.name} did not run, and cannot wait for approval: "
            f"{catalog.waiting_directory()} cannot be written ({error.strerror})."
        ) from None


def waiting(conversation: str | None = None) -> list[WaitingCall]:
    """The calls that wait, in one conversation or in all, oldest first."""
    calls = (_read(file.stem) for file in catalog.waiting_files(conversation))
    return sorted(filter(None, calls), key=lambda call: (call.time, call.id))


def find(id: str) -> WaitingCall:
    """Raises NotWaitingError, which says what became of the call."""
    call = _read(id) if _ID.fullmatch(id) else None
    if not call:
        raise _why_not_waiting(id)
    return call


def claim(call: WaitingCall) -> None:
    """Take the call off the list for good. Of all who try, it returns for only one."""
    try:
        _file(call.id).unlink()
        directory = os.open(catalog.waiting_directory(), os.O_RDONLY)
        try:
            os.fsync(directory)  # After a power cut, a call that has run must not be back.
        finally:
            os.close(directory)
    except FileNotFoundError:
        raise _why_not_waiting(call.id) from None
    except OSError as error:
        raise AgentError(f"Cannot decide {call.id}: {error.strerror}. It did not run.") from None


def withdraw(conversation: str) -> None:
    try:
        for file in catalog.waiting_files(conversation):
            file.unlink(missing_ok=True)
    except OSError as error:
        raise AgentError(f"Cannot withdraw {error.filename}: {error.strerror}.") from None


def _file(id: str) -> Path:
    return catalog.waiting_directory() / f"{id}.json"


def _read(id: str) -> WaitingCall | None:
    """None if the file is gone or damaged, or if the call has expired."""
    with suppress(OSError, KeyError, TypeError):
        stored = records.parse_line(_file(id).read_bytes()) or {}
        request = stored["request"] | {"rules": tuple(stored["request"]["rules"])}
        stored |= {"id": id, "request": ApprovalRequest(**request)}
        call = WaitingCall(**stored)
        if time.time() < call.expires:
            return call
        _file(id).unlink()
    return None


def _why_not_waiting(id: str) -> NotWaitingError:
    contents = records.Contents()
    if parts := _ID.fullmatch(id):
        with suppress(UsageError):
            contents = catalog.read(parts[1])
    for decided, when in contents.each(Decided):
        if decided.id == id:
            verb = "approved" if decided.approved else "denied"
            return NotWaitingError(
                "decided",
                f"The call {id} is decided: {decided.by} {verb} it at {when}. "
                f"`agent conversations show {id.partition('-')[0]}` has what came of it.",
            )
    for waited, _ in contents.each(Waited):
        if waited.id == id and waited.expires <= time.time():
            when = records.iso_time(waited.expires)
            return NotWaitingError("expired", f"The call {id} expired at {when}. Ask again.")
        if waited.id == id:
            return NotWaitingError(
                "withdrawn", f"The call {id} was withdrawn, and did not run. Ask again."
            )
    return NotWaitingError(
        "unknown", f"The id '{one_line(id, 40)}' is unknown. `agent approvals` lists the calls."
    )
