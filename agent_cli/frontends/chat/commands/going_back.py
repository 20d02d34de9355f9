"""Commands that go back: to an earlier message, to before a turn, and to how files were."""

from contextlib import suppress
from functools import partial

from agent_cli.assistant.attachments import Attachment, take_apart
from agent_cli.errors import UsageError
from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.chat_screen import Choices
from agent_cli.frontends.chat.commands.registry import command, unquoted
from agent_cli.frontends.chat.inbox import as_command
from agent_cli.frontends.chat.state import Chat, Edit
from agent_cli.messages import UserMessage
from agent_cli.system.threads import in_thread
from agent_cli.terminal.undo import describe, describe_outcome
from agent_cli.undo.checkpoints import UndoPlan
from agent_cli.util.text import one_line

_UNDO_ANSWERS = "y also takes back the turn, k takes it back but keeps the files, n does nothing."


@command("edit", "[NUMBER]")
async def edit(chat: Chat, wanted: str) -> None:
    """Change an earlier message, and go on from it in a copy."""
    starts = chat.turn_starts()
    if not starts:
        raise UsageError("Nothing has been said yet.")
    said = [_said_at(chat, index) for index in starts]
    if not wanted:
        rows = [one_line(text, 200) for text, _ in said]
        answer = await chat.pick(Choices("Edit: ", rows, selected=len(rows) - 1))
        wanted = str(answer + 1) if isinstance(answer, int) else answer
        if not wanted:
            return
    if wanted not in map(str, range(1, len(starts) + 1)):
        raise UsageError(f"Give a number from 1 to {len(starts)}, or none to pick a message.")
    number = int(wanted)
    text, attachments = said[number - 1]
    chat.editing = Edit(number, starts[number - 1], attachments)
    chat.say(f"Editing message {number}. Enter goes on from it in a copy; Ctrl-C cancels.", "dim")
    if attachments:
        chat.say(f"It keeps {', '.join(each.name for each in attachments)}.", "dim")
    draft = typed.as_pasted(text, but=chat.typed_urls)
    chat.screen.offer_draft(f" {draft}" if as_command(draft) else draft)


async def send_edited(chat: Chat, edited: Edit, line: str) -> None:
    """Send a line in place of an earlier message, after the offer to restore files."""
    original = chat.session.id
    try:
        draft = await chat.draft(line, kept=edited.attachments)
        if not await _offer_files_as_before(chat, edited):
            return
        await chat.change_conversation(before=edited.index)
    finally:
        if chat.editing:  # It was stopped or has failed, and can be tried again.
            chat.screen.offer_draft(line)
    way_back = f"\n/resume {original} returns to the original." if original else ""
    chat.say(f"Going on from message {edited.number} in a copy.{way_back}", "dim")
    await chat.send_draft(draft)


async def _offer_files_as_before(chat: Chat, edited: Edit) -> bool:
    """Return whether the files are as the user wants them."""
    ids = chat.session.checkpoint_ids(since=edited.index)
    plan = await in_thread(partial(chat.assistant.checkpoints.plan, ids)) if ids else None
    if not (plan and plan.changes_files):
        return True
    chat.say(describe(plan))
    if await chat.agrees(f"Put these files back as before message {edited.number}?"):
        return await _apply(chat, plan)
    chat.say("The files stay as they are.", "dim")
    return True


def _said_at(chat: Chat, index: int) -> tuple[str, list[Attachment]]:
    """A message without what a named agent has added, since sending adds that again."""
    message = chat.session.conversation.messages[index]
    assert isinstance(message, UserMessage)
    text, attachments = take_apart(message)
    with suppress(UsageError):
        text = text.removeprefix(f"{chat.assistant.opening_prompt()}\n\n")
    if answer_format := chat.assistant.answer_format:
        text = text.removesuffix(f"\n\n{answer_format.instruction}")
    return text, attachments


@command("diff", "[PATH]", takes_path=True)
async def diff(chat: Chat, argument: str) -> None:
    """Show what this conversation did to files."""
    path = unquoted(argument).removeprefix("@")
    ids = chat.session.checkpoint_ids()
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
    ids = chat.session.checkpoint_ids(last_turn_only=True)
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
    """Bring back the turn that /undo took out, and its files."""
    if not chat.session.redo():
        raise UsageError(
            "There is no turn to bring back. `agent undo --redo` brings back undone files."
        )
    chat.editing = None
    chat.replay(turns=1)
    ids = chat.session.checkpoint_ids(last_turn_only=True)
    checkpoints = chat.assistant.checkpoints
    if ids and (plan := await in_thread(partial(checkpoints.plan, ids, redo=True))):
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
    return not done.failed


async def _warn_of_commits(chat: Chat) -> None:
    """A turn that only commits changes no file, so it has no plan to carry the warning."""
    started = chat.session.last_turn_start_time
    if started is None:
        return
    for warning in await in_thread(partial(chat.assistant.checkpoints.commit_warnings, started)):
        chat.say(warning)


def _take_back(chat: Chat) -> None:
    chat.editing = None
    chat.say(f"Took back: {one_line(chat.session.take_back(), 60)}", "dim")
    chat.say("/redo brings it back.", "dim")
    for job in chat.session.jobs:
        if job.is_running:
            name = f"Job {job.number} ({one_line(job.command, 60)})"
            chat.say(f"{name} is still running. /jobs stop {job.number} stops it.", "yellow")
