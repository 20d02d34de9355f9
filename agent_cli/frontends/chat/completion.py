"""Completes slash commands, their arguments, and the files that `@` attaches."""

import re
from collections.abc import AsyncGenerator, Iterator
from functools import partial
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from agent_cli.files.secret_files import looks_secret
from agent_cli.frontends.chat.commands import COMMANDS, all_commands
from agent_cli.frontends.chat.file_finder import FileFinder
from agent_cli.frontends.chat.state import Chat
from agent_cli.frontends.chat.typed import quoted
from agent_cli.system.threads import in_thread

_COMMAND_NAME = re.compile(r"/[\w-]*")
_COMMAND_WITH_ARGUMENT = re.compile(r"/(\w+) +(.*)")
_UNFINISHED_MENTION = re.compile(r'(?:^|\s)@("[^"\n]*|[^\s"]*)\Z')
_MAX_MENTION_LENGTH = 500


class ChatCompleter(Completer):
    """Offers what fits the text before the cursor."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._finder = FileFinder(chat.assistant.environment)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        """Complete a command or its argument."""
        text = document.text_before_cursor
        if _COMMAND_NAME.fullmatch(text):
            for name, command in all_commands(self._chat).items():
                if name.startswith(text[1:].lower()):
                    yield Completion(f"/{name}", -len(text), display_meta=command.summary)
            return
        typed = _COMMAND_WITH_ARGUMENT.fullmatch(text)
        if not typed or typed[1] not in COMMANDS:
            return
        command = COMMANDS[typed[1]]
        if command.takes_path:
            yield from self._path_completions(typed[2])
        word = typed[2].rpartition(" ")[2]
        for value in command.values(self._chat):
            if word.lower() in value.lower():
                yield Completion(value, -len(word))

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        """Also complete a mention, which takes a search of the files."""
        for completion in self.get_completions(document, event):
            yield completion
        mention = _UNFINISHED_MENTION.search(document.text_before_cursor[-_MAX_MENTION_LENGTH:])
        if not mention:
            return
        typed = mention[1]
        query = typed.removeprefix('"')
        if query.startswith(("/", "~", "../")):
            paths = await in_thread(partial(self._paths_elsewhere, query))
        else:
            writable = self._chat.programs.finder.writable
            paths = await self._finder.find(query.removeprefix("./"), writable)
        for path in paths:
            yield Completion(quoted(path), -len(typed), display=path)

    def _path_completions(self, start: str) -> Iterator[Completion]:
        cwd = str(self._chat.assistant.environment.cwd)
        completer = PathCompleter(get_paths=lambda: [cwd], expanduser=True)
        yield from completer.get_completions(Document(start), CompleteEvent())

    def _paths_elsewhere(self, start: str) -> list[str]:
        """Complete the last part of a path that leads out of the working directory."""
        paths = []
        for completion in self._path_completions(start):
            slash = "/" if completion.display_text.endswith("/") else ""
            paths.append(start + completion.text + slash)
        return [path for path in paths if path.isprintable() and not looks_secret(Path(path))]
