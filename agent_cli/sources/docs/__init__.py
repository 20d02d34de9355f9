"""`[docs.NAME]`: a directory of documents that the model can search."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, UsageError
from agent_cli.files.secret_files import looks_secret
from agent_cli.system import threads
from agent_cli.tooling.context import current_call
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates, one_line, pluralize, printable

if TYPE_CHECKING:
    from agent_cli.sources.docs.search import Findings

MAX_SECONDS = 24 * 60 * 60
"""The time limit of a call. The first one builds the index, which may outlast `tool_timeout`."""
MAX_UNREADABLE_IN_RESULT = 10
MAX_UNREADABLE_IN_WARNING = 3

_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "query": {
            "type": "string",
            "description": "Words that the passage would contain, in the documents' language.",
        }
    },
    "required": ["query"],
}


@quick_dataclass
class DocsOptions:
    path: str
    description: str = ""


@asynccontextmanager
async def open_source(config: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(DocsOptions, config.table("path"), f"[{config.label}]")
    if not options.path:
        raise UsageError(f"The path of [{config.label}] is empty. Name a directory.")
    source = Source(tools=[], summary=f"A directory of documents. {options.description}".strip())
    documents = _Documents(_real_directory(config.path(options.path)), config.label, source)
    description = (
        f"Search the documents in '{config.name}'. Gives the best passages, each with its file "
        "and its page or line. It matches words, not meanings, so try other words before you say "
        f"that something is not there. {options.description}"
    )
    source.tools.append(
        Tool(
            name=f"{config.name}_search",
            description=description.strip(),
            parameters=_PARAMETERS,
            function=documents.search,
            timeout=MAX_SECONDS,
            mutates=False,
            source=config.label,
        )
    )
    yield source


def _real_directory(path: Path) -> Path:
    try:
        os.scandir(path).close()
    except NotADirectoryError:
        raise AgentError(f"{path} is not a directory. Name the one that it is in.") from None
    except OSError as error:
        message = f"Cannot read the documents in {path}: {error.strerror}. Check the path."
        raise AgentError(message) from None
    real = path.resolve()
    if looks_secret(path) or looks_secret(real):
        raise AgentError(
            f"{path} is not searched, because its path suggests that it holds secrets. "
            "Move the documents, or rename the directory."
        )
    return real


class _Documents:
    """Runs the searches of one directory, and words their results."""

    def __init__(self, root: Path, label: str, source: Source) -> None:
        self._root = root
        self._label = label
        self._source = source
        self._warned_of: set[str] = set()

    async def search(self, query: str, **_: object) -> Json:
        findings = await self._search_in_thread(query)
        unreadable = {self._shown(name): cause for name, cause in findings.unreadable.items()}
        self._warn_of(unreadable)
        passages = [
            {"file": self._shown(match.file), **match.location, "text": match.text}
            for match in findings.matches
        ]
        result: Json = {"passages": passages}
        notes = []
        if not passages:
            searched = pluralize(findings.files_searched, "file")
            notes.append(f"Nothing matches in {searched}. Try other words.")
        if unreadable:
            lists_all = not query.strip() or current_call().is_nested
            limit = len(unreadable) if lists_all else MAX_UNREADABLE_IN_RESULT
            result["unreadable"] = dict(list(unreadable.items())[:limit])
            notes.append(f"{pluralize(len(unreadable), 'file')} could not be read.")
            if len(unreadable) > limit:
                notes.append("An empty query lists them all.")
        if notes:
            result["note"] = " ".join(notes)
        return result

    async def _search_in_thread(self, query: str) -> "Findings":
        from agent_cli.sources.docs.search import Search  # A run may never search.

        call = current_call()
        cancelled = threading.Event()
        search = Search(self._root, call.restrictions.may_read, call.show_output, cancelled)
        worker = asyncio.create_task(threads.in_thread(lambda: search.run(query)))
        try:
            await asyncio.wait([worker])
            return worker.result()
        except asyncio.CancelledError:
            # The thread gets a moment to commit what it has read, before the process may exit.
            cancelled.set()
            await asyncio.wait([worker], timeout=threads.SECONDS_TO_STOP)
            raise
        finally:
            worker.cancel()  # On a finished task, this silences an exception that nobody wants.

    def _shown(self, name: str) -> str:
        """A file's path as the file tools take it."""
        path = self._root / name
        cwd = current_call().environment.cwd
        return fix_surrogates(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path))

    def _warn_of(self, unreadable: dict[str, str]) -> None:
        """Tell the user once, since the model may not pass it on."""
        names = [name for name in unreadable if name not in self._warned_of]
        if not names:
            return
        self._warned_of.update(names)
        causes = [
            f"{one_line(name, 200)}: {unreadable[name]}"
            for name in names[:MAX_UNREADABLE_IN_WARNING]
        ]
        if len(names) > len(causes):
            causes.append(f"And {len(names) - len(causes):,} more.")
        count = pluralize(len(names), "file")
        warning = f"{self._label} could not read {count}. {' '.join(causes)}"
        self._source.warnings.append(printable(warning))
