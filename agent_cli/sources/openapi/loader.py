"""Turns a document into the descriptions of its tools, once for all the assistants in a process.

What is shared holds no key, no header's value and no HTTP client. Each assistant still reads or
fetches the document itself, and uses the shared result only if the content is the same.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import httpx2

from agent_cli.sources.openapi.credentials import KeyPlacement, find_key_placement
from agent_cli.sources.openapi.descriptions import OperationDescriber, strip_markup
from agent_cli.sources.openapi.document import ApiDocument, ApiServer, OperationDetails
from agent_cli.sources.openapi.files import MAIN_FILE, ApiDocumentError, DocumentFiles
from agent_cli.sources.openapi.inputs import OperationInputs
from agent_cli.sources.openapi.operations import Operation, find_operations, select_operations
from agent_cli.sources.openapi.request import RequestTemplate
from agent_cli.sources.openapi.schema import SchemaConverter
from agent_cli.sources.openapi.sender import origin, web_url, without_credentials
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line

_MAX_CACHED_APIS = 16
_MAX_INSTRUCTION_CHARACTERS = 2000


@quick_dataclass(kw_only=True)
class LoadOptions:
    """All that the tools depend on, apart from the document."""

    patterns: tuple[str, ...] | None
    has_base_url: bool
    has_key: bool
    key_header: str
    header_names: frozenset[str]
    """The headers that the user sets, in lower case."""


@quick_dataclass(kw_only=True)
class LoadedOperation:
    name: str
    description: str
    group: str
    parameters: Json
    mutates: bool
    template: RequestTemplate
    server_url: httpx2.URL | None
    """The server that the document names. None if the user gives `base_url`."""
    key_placement: KeyPlacement | None


@quick_dataclass(kw_only=True)
class LoadedApi:
    operations: list[LoadedOperation]
    summary: str
    instructions: str
    problems: list[str]
    """For each operation that is left out, the reason."""
    file_versions: Mapping[str, str]


@dataclass
class _CacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    api: LoadedApi | None = None


# Without it, two threads that miss the cache at the same time would each get their own entry.
_cache_lock = threading.Lock()


@lru_cache(maxsize=_MAX_CACHED_APIS)
def _cache_entry(location: str, options: LoadOptions) -> _CacheEntry:
    return _CacheEntry()


def load_api(files: DocumentFiles, options: LoadOptions, label: str) -> LoadedApi:
    """Loads the API, or reuses an earlier result. It blocks, also while another thread loads it."""
    files.read(MAIN_FILE)  # Before the lock, so that a slow server delays no other assistant.
    with _cache_lock:
        entry = _cache_entry(str(files.location), options)
    with entry.lock:
        if entry.api is None or not files.have_versions(entry.api.file_versions):
            entry.api = _Loader(files, options).load(label)
        return entry.api


class _Loader:
    def __init__(self, files: DocumentFiles, options: LoadOptions) -> None:
        self._files = files
        self._options = options
        self._document = ApiDocument(files)
        self._converter = SchemaConverter(self._document)
        self._describer = OperationDescriber(self._document)

    def load(self, label: str) -> LoadedApi:
        operations, problems = find_operations(self._document)
        if not operations and not problems:
            raise ApiDocumentError("It lists no operation under `paths`. Check that it is whole.")
        patterns = self._options.patterns
        if operations and patterns is not None:
            operations = select_operations(operations, patterns, label)
        loaded = []
        for operation in operations:
            try:
                loaded.append(self._load_operation(operation))
            except (ApiDocumentError, RecursionError) as error:
                cause = error if isinstance(error, ApiDocumentError) else "It is nested too deeply."
                problem = f"{operation.route}: {cause}"
                if any(name in (patterns or ()) for name in operation.aliases):
                    raise ApiDocumentError(problem) from None
                problems.append(problem)
        if problems and not loaded:
            raise ApiDocumentError(problems[0])
        description = self._info("description")
        summary = [self._info("title"), one_line(strip_markup(description), 160)]
        return LoadedApi(
            operations=loaded,
            summary=" - ".join(filter(None, summary)),
            instructions=description[:_MAX_INSTRUCTION_CHARACTERS],
            problems=problems,
            file_versions=self._files.versions(),
        )

    def _info(self, key: str) -> str:
        info = self._document.root.info
        return str(info.get(key) or "").strip() if isinstance(info, dict) else ""

    def _load_operation(self, operation: Operation) -> LoadedOperation:
        details = self._document.details(operation.node, operation.path_item)
        key_placement = self._key_placement(details)
        preset = {("header", name) for name in self._options.header_names}
        if key_placement:
            preset.add((key_placement.location, key_placement.name.lower()))
        inputs = OperationInputs(operation, details, preset, self._document, self._converter)
        return LoadedOperation(
            name=operation.name,
            description=self._describer.describe(operation.route, details),
            group=operation.group,
            parameters=inputs.schema,
            mutates=operation.mutates(details.summary or ""),
            template=inputs.template,
            server_url=None if self._options.has_base_url else self._server_url(details.servers),
            key_placement=key_placement,
        )

    def _key_placement(self, details: OperationDetails) -> KeyPlacement | None:
        if not self._options.has_key:
            return None
        if self._options.key_header:
            return KeyPlacement("header", self._options.key_header)
        security = self._document.root.security if details.security is None else details.security
        return find_key_placement(security, self._document)

    def _server_url(self, servers: list[ApiServer]) -> httpx2.URL:
        server = servers[0] if servers else ApiServer(url="/")
        address = server.url
        for name, variable in server.variables.items():
            address = address.replace(f"{{{name}}}", variable.default)
        location = self._files.location
        fetched_from = location if isinstance(location, httpx2.URL) else None
        url = web_url(address, fetched_from)
        if "{" in address or not url:
            raise ApiDocumentError("It gives no absolute URL for its server. Set 'base_url'.")
        sends_secrets = self._options.has_key or self._options.header_names
        if sends_secrets and fetched_from and origin(url) != origin(fetched_from):
            raise ApiDocumentError(
                f"Your key or headers would go to {origin(url)}, which is not where the document "
                f'came from. If that is right, set base_url = "{without_credentials(url)}".'
            )
        return url
