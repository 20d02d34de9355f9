"""How each saved conversation stands: the record of the runs that nobody watched."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal, get_args

from agent_cli.errors import UsageError
from agent_cli.events import Status
from agent_cli.messages import AssistantMessage, Message
from agent_cli.storage import approvals, catalog, records
from agent_cli.storage.records import Change, Contents, Decided, Ended, Waited
from agent_cli.system.locks import try_lock
from agent_cli.util.quick_dataclass import quick_dataclass

STATUSES = (*get_args(Status), "running", "expired")
_TAIL_BYTES = 8192


@quick_dataclass(kw_only=True)
class Outcome:
    status: Status | Literal["running", "expired"] | None = None
    """Of the last turn. None if the conversation cannot be read."""
    error: str | None = None
    agent: str | None = None
    cost: float | None = None
    changes: int = 0


def outcomes_of(conversations: Iterable[str]) -> list[Outcome]:
    still_waiting = {call.conversation for call in approvals.waiting()}
    return [_outcome_of(conversation, still_waiting) for conversation in conversations]


def _outcome_of(conversation: str, still_waiting: set[str]) -> Outcome:
    with suppress(OSError, UsageError):
        waits = conversation in still_waiting
        ended = _last_line(conversation)
        if ended and (ended.status == "waiting") == waits:
            return Outcome(**vars(ended))
        outcome = _outcome_in(catalog.read(conversation), conversation)
        return replace(outcome, status="waiting") if waits else outcome
    return Outcome()


def _outcome_in(contents: Contents, conversation: str) -> Outcome:
    """How the conversation stands, if none of its calls waits."""
    ended = _ending_of_last_turn(contents)
    if ended and ended.status != "waiting":
        return Outcome(**vars(ended))
    waited = contents.last(Waited)
    if ended and waited and waited.expires <= time.time():
        return replace(Outcome(**vars(ended)), status="expired")
    return _without_ending(conversation, contents)


def _last_line(conversation: str) -> Ended | None:
    """The ending, if it is the last line. That spares a listing the reading of whole files."""
    with catalog.path_of(conversation).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last = records.parse_line(file.read().rstrip().rpartition(b"\n")[2]) or {}
    if last.pop("type", None) == "ended":
        last.pop("time", None)
        with suppress(TypeError):
            return Ended(**last)
    return None


def _ending_of_last_turn(contents: Contents) -> Ended | None:
    for record, _ in reversed(contents.records):
        if isinstance(record, Ended | Message | Decided):
            return record if isinstance(record, Ended) else None
    return None


def _without_ending(conversation: str, contents: Contents) -> Outcome:
    """The turn still runs, or its process was killed, or the conversation is a fresh copy."""
    last = contents.conversation.messages[-1:]
    status: Literal["done", "running", "interrupted"] = "done"
    if not (last and isinstance(last[0], AssistantMessage) and not last[0].calls):
        with catalog.path_of(conversation).open("rb") as file:
            status = "interrupted" if try_lock(file, shared=True) else "running"
    agent = contents.settings.agent
    return Outcome(
        status=status,
        agent=agent and os.path.basename(agent).removesuffix(".md"),  # noqa: PTH119
        cost=contents.conversation.spent.cost,
        changes=sum(1 for _ in contents.each(Change)),
    )
