"""Decides a waiting call from its id alone, with the turn's own directory, model and rules."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from agent_cli.assistant.answer_format import format_from_json
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session
from agent_cli.assistant.waiting import refuse_inside_a_tool
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.resolve import Overrides
from agent_cli.errors import UsageError
from agent_cli.events import Result
from agent_cli.storage import approvals, catalog
from agent_cli.storage.journal import OpenElsewhereError
from agent_cli.storage.records import Stopped
from agent_cli.system.threads import in_thread

_SECONDS_TO_WAIT_FOR_THE_LOCK = 30
_SECONDS_BETWEEN_TRIES = 0.05


async def decide(
    id: str, decision: bool | str, *, by: str, frontend: Frontend, options: Options
) -> Result:
    """Approve the call with True or refuse it with a reason, and go on with its turn."""
    workspace = await in_thread(lambda: workspace_of(id, options))
    async with session_of(id, workspace, frontend) as session:
        return await session.decide(id, decision, by=by)


def workspace_of(id: str, present: Options) -> Workspace:
    """The workspace of the turn in which the call waits.

    Of the `present` options, only the variables count, and the sources that the turn had too: those
    have the passwords that were not saved.
    """
    refuse_inside_a_tool(present.environment)
    call = approvals.find(id)
    contents = catalog.read(call.conversation)
    stopped = contents.last(Stopped)
    if not stopped:
        raise UsageError(f"The conversation {call.conversation} is damaged, so {id} cannot go on.")
    if not Path(stopped.directory).is_dir():
        raise UsageError(f"The call {id} waits in {stopped.directory}, which is gone.")
    labels = {f"{source.kind}.{source.name}" for source in contents.settings.sources}
    is_from_this_server = present.served and contents.settings.served
    options = Options(
        environment=replace(present.environment, cwd=Path(stopped.directory)),
        overrides=Overrides(values=stopped.values),
        sources=[each for each in present.sources if each.label in labels and is_from_this_server],
        variables=None,
        answer_format=format_from_json(stopped.answer_format),
        approve_all=stopped.approve_all,
        use_project=stopped.use_project,
        resume=call.conversation,
    )
    return Workspace(options)


@asynccontextmanager
async def session_of(id: str, workspace: Workspace, frontend: Frontend) -> AsyncIterator[Session]:
    """The call's conversation itself, never a copy. Another approver may have it for a while."""
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_THE_LOCK
    async with Assistant.open(workspace, frontend) as assistant:
        while True:
            conversation = approvals.find(id).conversation
            try:
                session = await Session.open(
                    assistant, frontend, resume=conversation, may_copy=False
                )
                break
            except OpenElsewhereError as error:
                if time.monotonic() > deadline:
                    raise UsageError(f"{error} Decide {id} there, or close it first.") from None
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        async with session:
            yield session
