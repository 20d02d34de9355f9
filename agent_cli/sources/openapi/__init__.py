"""`[openapi.NAME]`: one tool for each operation of an OpenAPI 3 or Swagger 2 document."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial

import httpx2

from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.sources.openapi.credentials import ApiKey
from agent_cli.sources.openapi.files import ApiDocumentError, DocumentFiles
from agent_cli.sources.openapi.loader import LoadedApi, LoadedOperation, LoadOptions, load_api
from agent_cli.sources.openapi.options import ApiSettings, code_paths, read_settings
from agent_cli.sources.openapi.response import read_response
from agent_cli.sources.openapi.sender import (
    ApiSender,
    RequestError,
    UnreachableError,
    document_fetcher,
    without_credentials,
)
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import current_call_or_process
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, pluralize, printable

__all__ = ["code_paths", "open_source"]

_MAX_RESPONSE_BYTES = 10_000_000
"""Unless the caller, such as a script, takes a larger result."""
_MAX_PROBLEMS_SHOWN = 3


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    settings = read_settings(entry)
    key = await in_thread(lambda: ApiKey.find(settings.options, entry))
    async with aclosing(ApiSender()) as sender:
        files = DocumentFiles(settings.spec, document_fetcher(sender, settings.document_headers))
        client = _ApiClient(settings, key, sender)
        yield await in_thread(lambda: _build_source(files, client, entry.label))


@quick_dataclass
class _ApiClient:
    """Calls operations for one assistant, with that assistant's key and headers."""

    settings: ApiSettings
    key: ApiKey | None
    sender: ApiSender

    async def call(self, operation: LoadedOperation, /, **arguments: object) -> object:
        request = await in_thread(lambda: self._request(operation, arguments))
        key = await self._key_for(operation)

        def authorize(request: httpx2.Request) -> None:
            request.headers.update(self.settings.headers)
            if key and operation.key_placement:
                operation.key_placement.apply(key, request)

        max_bytes = max(_MAX_RESPONSE_BYTES, current_call_or_process().result_bytes)
        try:
            response = await self.sender.send(request, max_bytes, authorize)
        except UnreachableError as error:
            doubt = "It may have taken effect all the same. " if operation.mutates else ""
            raise ToolError(f"{error}. {doubt}Tell the user so, and guess no result.") from None
        except RequestError as error:
            raise ToolError(f"{error}.") from None
        if self.key and key and response.head.status_code == httpx2.codes.UNAUTHORIZED:
            self.key.mark_rejected(key)
        return await in_thread(lambda: read_response(response, self._unauthorized_advice()))

    def preview(self, operation: LoadedOperation, /, **arguments: object) -> str:
        request = self._request(operation, arguments)
        lines = [f"{request.method} {without_credentials(request.url)}"]
        for path in operation.template.uploads(arguments):
            lines.append(f"Uploads {path} ({pluralize(path.stat().st_size, 'byte')})")
        return "\n".join(lines)

    def target(self, operation: LoadedOperation, arguments: Json) -> tuple[str, list[object]]:
        """Variables fill in the address and the headers, and an approver may have other ones."""
        base_url = self.settings.base_url or operation.server_url
        address = base_url and without_credentials(base_url)
        headers = [f"{name}: {redact(value)}" for name, value in self.settings.headers.items()]
        place = f"{operation.template.method} {address} {operation.template.path} {headers}"
        return place, operation.template.named_files(arguments)

    def _request(self, operation: LoadedOperation, arguments: dict[str, object]) -> httpx2.Request:
        base_url = self.settings.base_url or operation.server_url
        assert base_url, "the loader leaves out an operation that has neither"
        return operation.template.request(base_url, arguments)

    async def _key_for(self, operation: LoadedOperation) -> str | None:
        if not (self.key and operation.key_placement):
            return None
        try:
            return await in_thread(self.key.current)
        except AgentError as error:
            raise ToolError(str(error)) from None

    def _unauthorized_advice(self) -> str:
        if self.key:
            return self.key.advice
        return "check 'headers', or set api_key_env" if self.settings.headers else "set api_key_env"


def _build_source(files: DocumentFiles, client: _ApiClient, label: str) -> Source:
    """Loads the document and makes its tools. It blocks."""
    settings = client.settings
    patterns = settings.options.tools
    options = LoadOptions(
        patterns=None if patterns is None else tuple(patterns),
        has_base_url=settings.base_url is not None,
        has_key=client.key is not None,
        key_header=settings.options.api_key_header,
        header_names=frozenset(name.lower() for name in settings.headers),
    )
    try:
        api = load_api(files, options, label)
    except ApiDocumentError as error:
        raise _load_failure(error, files, label) from None
    return Source(
        tools=[_tool(operation, client, label) for operation in api.operations],
        summary=api.summary,
        instructions=api.instructions,
        warnings=[_left_out_warning(api, label)] if api.problems else [],
    )


def _tool(operation: LoadedOperation, client: _ApiClient, label: str) -> AnyTool:
    tool = Tool(
        name=operation.name,
        description=operation.description,
        parameters=operation.parameters,
        function=partial(client.call, operation),
        confirm=operation.mutates,
        mutates=operation.mutates,
        preview=partial(client.preview, operation),
        target=partial(client.target, operation),
        source=label,
        group=operation.group,
    )
    optional = operation.parameters["properties"].keys() - operation.parameters.get("required", [])

    def convert(arguments: Json) -> Json:
        """An optional argument that is null counts as not given, whatever its schema allows."""
        given = {k: v for k, v in arguments.items() if v is not None or k not in optional}
        return tool.validate(given)

    return replace(tool, convert=convert)


def _load_failure(error: ApiDocumentError, files: DocumentFiles, label: str) -> AgentError:
    """A bad file stops the run. A service that is down loses only its own tools."""
    if isinstance(files.location, httpx2.URL):
        url = without_credentials(files.location)
        return AgentError(printable(redact(f"{label} cannot use {url}: {error}")))
    return UsageError(printable(redact(f"{label} cannot use {files.location}: {error}")))


def _left_out_warning(api: LoadedApi, label: str) -> str:
    total = pluralize(len(api.problems) + len(api.operations), "operation")
    sentences = [f"{label} leaves out {len(api.problems):,} of its {total}."]
    sentences += [one_line(problem, 300) for problem in api.problems[:_MAX_PROBLEMS_SHOWN]]
    if len(api.problems) > _MAX_PROBLEMS_SHOWN:
        sentences.append("Name another in 'tools' to see why.")
    return printable(redact(" ".join(sentences)))
