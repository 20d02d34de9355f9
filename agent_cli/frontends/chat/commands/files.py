"""Commands that show and undo what turns did to files."""

from functools import partial

from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands.registry import command, unquoted
from agent_cli.frontends.chat.state import Chat
from agent_cli.system.threads import in_thread
from agent_cli.terminal.undo import describe, describe_outcome
from agent_cli.undo.checkpoints import UndoPlan
from agent_cli.util.text import one_line

_UNDO_ANSWERS = "y also takes back the turn, k takes it back but keeps the files, n does nothing."


@command("diff", "[PATH]", takes_path=True)
async def diff(chat: Chat, argument: str) -> None:
    """Show what this conversation did to files."""
    path = unquoted(argument).removeprefix("@")
    ids = chat.assistant.checkpoint_ids()
    files = await in_thread(partial(chat.assistant.checkpoints.changed_files, ids, path or None))
    if not files:
        chat.say(f"This conversation has changed no file{f' at {path}' if path else ''}.", "dim")
        return
    chat.screen.transcript.changed_files(files, in_full=True)
    for file in files:
        if file.diff:
            chat.screen.transcript.diff(file.diff)


@command("undo")
async def undo(chat: Chat, _: str) -> None:
    """Take back the last turn, and restore its files."""
    # The conversation changes last, so a no, an error or Ctrl-C leaves the turn there to undo.
    ids = chat.assistant.checkpoint_ids(last_turn_only=True)
    plan = await in_thread(partial(chat.assistant.checkpoints.plan, ids)) if ids else None
    if plan is None:
        await _warn_of_commits(chat)
        _take_back(chat)
        return
    chat.say(describe(plan))
    if not set(plan.ids) <= set(ids):  # It finishes an earlier undo, of another turn.
        await _offer(chat, plan)
        return
    answer = "y"
    if plan.changes_files:
        chat.say(_UNDO_ANSWERS, "dim")
        answer = (await chat.screen.ask("Change these files? y, k or n: ")).strip().lower()
    if answer in ("k", "keep"):
        _take_back(chat)
        chat.say("The files stay as they are. `agent undo` can still restore them.", "dim")
    elif answer not in ("y", "yes"):
        chat.say("Nothing was undone.", "dim")
    elif await _apply(chat, plan):
        _take_back(chat)


@command("redo")
async def redo(chat: Chat, _: str) -> None:
    """Bring back the files of the last undo."""
    plan = await in_thread(partial(chat.assistant.checkpoints.plan, redo=True))
    if plan is None:
        raise UsageError("There is no undo of files to take back.")
    chat.say(describe(plan))
    await _offer(chat, plan)


async def _offer(chat: Chat, plan: UndoPlan) -> None:
    if plan.changes_files and not await chat.agrees("Change these files?"):
        chat.say("The files stay as they are.", "dim")
    else:
        await _apply(chat, plan)


async def _apply(chat: Chat, plan: UndoPlan) -> bool:
    """Carry out the plan, and return whether it was finished."""
    done = await in_thread(partial(chat.assistant.checkpoints.apply, plan))
    if plan.changes_files:
        chat.say(describe_outcome(plan, done), "yellow" if done.failed else "dim")
    if done.changes_files and not plan.redo and not done.failed:
        chat.say("/redo brings the files back.", "dim")
    return not done.failed


async def _warn_of_commits(chat: Chat) -> None:
    """A turn that only commits changes no file, so it has no plan to carry the warning."""
    started = chat.assistant.last_turn_start_time
    if started is None:
        return
    for warning in await in_thread(partial(chat.assistant.checkpoints.commit_warnings, started)):
        chat.say(warning)


def _take_back(chat: Chat) -> None:
    chat.say(f"Took back: {one_line(chat.assistant.take_back(), 60)}", "dim")
    for job in chat.assistant.jobs:
        if job.is_running:
            name = f"Job {job.number} ({one_line(job.command, 60)})"
            chat.say(f"{name} is still running. /jobs stop {job.number} stops it.", "yellow")
