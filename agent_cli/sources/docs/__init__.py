"""`[docs.NAME]`: a directory of documents that the model can search."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, DeniedError, ToolError, UsageError
from agent_cli.events import Display
from agent_cli.files.secret_files import is_secret, looks_secret
from agent_cli.sources.docs.directory import is_skipped
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import current_call
from agent_cli.tooling.results import ToolResult
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates, pluralize, printable

if TYPE_CHECKING:
    from agent_cli.sources.docs.library import Findings
    from agent_cli.sources.docs.meaning import Meaning

MAX_SECONDS = 24 * 60 * 60
"""The time limit of a call. The first one builds the index, which may outlast `tool_timeout`."""
MAX_UNREADABLE_IN_RESULT = 10
MAX_UNREADABLE_IN_WARNING = 3

_SEARCH_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "query": {
            "type": "string",
            "description": "Words that the passage would contain, in the documents' language.",
        }
    },
    "required": ["query"],
}
_READ_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "file": {"type": "string", "description": "As a passage names it."},
        "start_line": {"type": "integer", "minimum": 1, "default": 1},
    },
    "required": ["file"],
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
    root = _real_directory(config.path(options.path))
    # The user named the directory, so like a project it may lie in a hidden one.
    documents = _Documents(root, replace(config.environment, cwd=root), config.label, source)
    search = Tool(
        name=f"{config.name}_search",
        description=(
            f"Search the documents in '{config.name}'. Gives the best passages, each with its file "
            "and its line or page. Try other words before you say that something is not there. "
            f"{options.description}"
        ).strip(),
        parameters=_SEARCH_PARAMETERS,
        function=documents.search,
        timeout=MAX_SECONDS,
        mutates=False,
        display=Display(brief=True),
        source=config.label,
    )
    read = Tool(
        name=f"{config.name}_read",
        description=f"Read on in a file that {search.name} has found.",
        parameters=_READ_PARAMETERS,
        function=documents.read,
        mutates=False,
        display=Display(brief=True),
        source=config.label,
    )
    source.tools += [search, read]
    async with aclosing(documents):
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
    """The tools of one directory. They name each file by its path from there, and no other path."""

    def __init__(self, root: Path, environment: Environment, label: str, source: Source) -> None:
        self._root = root
        self._environment = environment
        self._label = label
        self._source = source
        self._meaning: Meaning | None = None
        self._warned_of: set[str] = set()

    async def aclose(self) -> None:
        if self._meaning:
            await self._meaning.aclose()

    async def search(self, query: str, **_: object) -> ToolResult:
        from agent_cli.sources.docs.library import Library  # A run may never search.

        call = current_call()
        library = Library(
            self._root, self._environment, call.restrictions.may_read, call.show_progress
        )
        scores: dict[str, float] = {}
        notes = []
        if call.embedder and query.strip():
            from agent_cli.sources.docs.meaning import Meaning

            self._meaning = self._meaning or Meaning(self._label, self._warn)
            scores, shortfall = await self._meaning.rank(query, library, call.embedder, call)
            notes += [shortfall] if shortfall else []
        findings = await library.run(lambda: library.search(query, scores))
        files = dict.fromkeys(fix_surrogates(match.file) for match in findings.matches)
        value = self._value(findings, notes, lists_all=not query.strip())
        return ToolResult(value, summary=", ".join(files) or "nothing found")

    def read(self, file: str, start_line: int = 1, **_: object) -> ToolResult:
        from agent_cli.files.documents import is_html
        from agent_cli.tooling.file_reading import read_lines

        given = Path(os.path.normpath(self._root / file.replace("\0", "")))
        real = Path(os.path.realpath(given))
        missing = ToolError(f"There is no document {file}. Give a file as a passage names it.")
        for path in (given, real):
            if not path.is_relative_to(self._root):
                raise missing
            is_hidden = any(map(is_skipped, path.relative_to(self._root).parts))
            if is_hidden or is_secret(path, self._environment):
                raise DeniedError(f"{file} is hidden or may hold secrets, so it is not read.")
            if not current_call().restrictions.may_read(path):
                raise DeniedError(f"A rule of the user's forbids reading {file}.")
        if not os.path.isfile(real):  # noqa: PTH113 - Path's raises for a name that is too long.
            raise missing
        return read_lines(real, file, start_line, render_html=is_html(real.name))

    def _value(self, findings: "Findings", notes: list[str], *, lists_all: bool) -> Json:
        passages = [
            {"file": fix_surrogates(match.file), **match.location, "text": match.text}
            | ({"note": match.note} if match.note else {})
            for match in findings.matches
        ]
        result: Json = {"passages": passages}
        if not passages:
            searched = pluralize(findings.files_searched, "file")
            notes.append(f"Nothing matches in {searched}. Try other words.")
            if findings.files_withheld:
                notes.append(f"{findings.files_withheld:,} more are hidden, secret or denied.")
        if unreadable := findings.unreadable:
            self._warn_of_unreadable(list(unreadable.values()))
            limit = len(unreadable) if lists_all else MAX_UNREADABLE_IN_RESULT
            result["unreadable"] = dict(list(unreadable.items())[:limit])
            notes.append(f"{pluralize(len(unreadable), 'file')} could not be read in full.")
            if len(unreadable) > limit:
                notes.append("An empty query lists them all.")
        if notes:
            result["note"] = " ".join(notes)
        return result

    def _warn_of_unreadable(self, causes: list[str]) -> None:
        new = [cause for cause in causes if cause not in self._warned_of]
        if not new:
            return
        self._warned_of.update(new)
        shown = new[:MAX_UNREADABLE_IN_WARNING]
        if len(new) > len(shown):
            shown.append(f"And {len(new) - len(shown):,} more.")
        count = pluralize(len(new), "file")
        self._warn(f"{self._label} could not read {count} in full. {' '.join(shown)}")

    def _warn(self, warning: str) -> None:
        """Tell the user once, since the model may not pass it on."""
        if warning not in self._warned_of:
            self._warned_of.add(warning)
            self._source.warnings.append(printable(warning))
