"""The status line under the prompt: where the chat works, under which guards, with which model."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len

from agent_cli.assistant.session import Session
from agent_cli.core.compaction import context_tokens, counted_tokens
from agent_cli.frontends.chat.state import Chat
from agent_cli.project.files import read_start
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root
from agent_cli.util.text import pluralize, printable

_SEPARATOR = " · "
_BRANCH_REFRESH_SECONDS = 1
_MAX_GIT_FILE_CHARACTERS = 4096


class StatusLine:
    """Builds the status line for each frame."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._branch: str | None = None
        self._branch_read_at = float("-inf")
        self._fixed_tokens = 0
        self._fixed_tokens_key: object = None

    def text(self, width: int) -> str:
        """A line for the place and one for the model. A line that is too long is continued."""
        lines = [*_pack(self._place(), width), *_pack(self._model(), width)]
        return "\n".join(lines)

    def _place(self) -> list[str]:
        chat = self._chat
        environment = chat.assistant.environment
        if time.monotonic() - self._branch_read_at > _BRANCH_REFRESH_SECONDS:
            self._branch = current_branch(environment.cwd)
            self._branch_read_at = time.monotonic()
        parts = [_short_directory(environment)]
        if self._branch:
            parts.append(self._branch)
        parts.append("sandbox on" if chat.assistant.is_sandboxed else "sandbox off")
        mode = chat.session.mode
        skips_questions = chat.assistant.policy.approve_all and mode != "plan"
        parts.append(f"{mode} mode with --yes" if skips_questions else f"{mode} mode")
        if jobs := chat.session.jobs.running:
            parts.append(f"{pluralize(jobs, 'job')} running")
        return parts

    def _model(self) -> list[str]:
        chat = self._chat
        assistant = chat.assistant
        llm = assistant.model_in_use
        names = [assistant.overrides.profile_name(assistant.config) or llm.endpoint.provider]
        parts = [name for name in (*names, llm.endpoint.model) if name]
        used = self._context_size()
        window = llm.facts.context_window
        parts.append(f"context {used / window:.0%}" if window else f"context {used:,}")
        if assistant.settings.loop.tool_choice != "auto":
            parts.append(f"tools {assistant.settings.loop.tool_choice}")
        if llm.request.reasoning:
            parts.append(f"reasoning {llm.request.reasoning}")
        if chat.attachments:
            parts.append(f"{len(chat.attachments)} attached")
        if chat.editing:
            parts.append(f"editing message {chat.editing.number}")
        return parts

    def _context_size(self) -> int:
        """Each frame is too often to measure the tools, so it is done only after a change."""
        session = self._chat.session
        if counted := counted_tokens(session.conversation):
            return counted
        key = (session.assistant, session.system_prompt, session.enabled_tools)
        if key != self._fixed_tokens_key:
            self._fixed_tokens = _fixed_tokens(session)
            self._fixed_tokens_key = key
        return self._fixed_tokens + context_tokens(session.conversation)


def context_size(session: Session) -> int:
    """The tokens of the next request, with the system prompt and the tools."""
    conversation = session.conversation
    return counted_tokens(conversation) or _fixed_tokens(session) + context_tokens(conversation)


def _fixed_tokens(session: Session) -> int:
    parts = session.context_breakdown()
    return parts["system prompt"] + parts["tools"]


def current_branch(directory: Path) -> str | None:
    """The branch, or the commit of a detached HEAD. It reads git's files, and runs no program."""
    git_directory = find_root(directory) / ".git"
    try:
        if git_directory.is_file():  # In a linked worktree or a submodule, it names the real one.
            pointer = read_start(git_directory, _MAX_GIT_FILE_CHARACTERS)
            git_directory = git_directory.parent / pointer.removeprefix("gitdir:").strip()
        head = read_start(git_directory / "HEAD", _MAX_GIT_FILE_CHARACTERS).strip()
    except (OSError, ValueError):
        return None
    if head.startswith("ref: "):
        branch = head.removeprefix("ref: ").removeprefix("refs/heads/")
        # With the reftable format, HEAD holds only this placeholder.
        return None if branch == ".invalid" else branch
    is_commit = len(head) in (40, 64) and head.isalnum()
    return f"detached at {head[:7]}" if is_commit else None


def _short_directory(environment: Environment) -> str:
    if environment.cwd.is_relative_to(environment.home):
        return os.path.normpath("~" / environment.cwd.relative_to(environment.home))
    return str(environment.cwd)


def _pack(parts: Sequence[str], width: int) -> list[str]:
    """Join the parts into lines that fit, without splitting a part."""
    lines: list[str] = []
    for part in parts:
        text = _fit(printable(part).replace("\n", " "), width)
        if lines and cell_len(lines[-1] + _SEPARATOR + text) <= width:
            lines[-1] += _SEPARATOR + text
        else:
            lines.append(text)
    return lines


def _fit(text: str, width: int) -> str:
    """Shorten a long part at its start, since the end of a path says the most."""
    if cell_len(text) <= width:
        return text
    end = text[-width:]
    while end and cell_len(end) >= width:
        end = end[1:]
    return f"…{end}"
