"""Reads the hook files of the user and of a trusted project, and keeps the hooks' sessions."""

from collections.abc import Sequence
from pathlib import Path

from agent_cli.assistant.notices import Notices
from agent_cli.project import one_time
from agent_cli.storage import catalog
from agent_cli.storage.journal import Journal
from agent_cli.user_hooks.files import HookFile, read_hook_file
from agent_cli.user_hooks.runner import Session


def read_hook_files(
    users_file: Path | None, projects: Sequence[HookFile], notices: Notices, *, remember: bool
) -> list[HookFile]:
    """The user's hooks and then the project's. Raises UsageError if the user's cannot be read."""
    files = list(projects)
    if users_file:
        files.insert(0, read_hook_file(users_file))
        _report_unsupported(files[0], notices, remember=remember)
    return files


def session_of(journal: Journal, sessions: list[Session]) -> Session:
    """The session of the journal's conversation. A new one is added to the list."""
    for session in sessions:
        if session.conversation is journal.conversation:
            return session

    def transcript_path() -> str:
        return str(catalog.path_of(journal.id)) if journal.id else ""

    session = Session(journal.conversation, transcript_path=transcript_path)
    session.id = journal.id or session.id
    sessions.append(session)
    return session


def _report_unsupported(file: HookFile, notices: Notices, *, remember: bool) -> None:
    message = f"Not supported in {file.path}: {'; '.join(dict.fromkeys(file.ignored))}."
    if file.ignored and not one_time.was_shown(message):
        notices.inform_once(message)
        if remember:
            one_time.mark_shown(message)
