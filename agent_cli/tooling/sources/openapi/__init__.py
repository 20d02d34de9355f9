"""One tool for each operation of an OpenAPI 3 document."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import httpx2

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.secrets import redact
from agent_cli.text import one_line, printable
from agent_cli.tooling.sources import Source, SourceConfig
from agent_cli.tooling.sources.openapi.document import (
    ApiDocument,
    ApiDocumentError,
    ApiServer,
    OperationDetails,
    load,
)
from agent_cli.tooling.sources.openapi.operations import (
    Operation,
    UnsupportedError,
    find_operations,
    read_inputs,
    select,
)
from agent_cli.tooling.sources.openapi.request import (
    Credential,
    RequestTemplate,
    place_key,
    read_key,
)
from agent_cli.tooling.sources.openapi.sender import (
    ApiSender,
    NoAnswerError,
    origin,
    read_answer,
    shown,
    web_url,
)
from agent_cli.tooling.tool import AnyTool, Tool

__all__ = ["open_source"]
_LARGEST_ANSWER = 10_000_000
_LONGEST_DESCRIPTION = 1024


@dataclass(frozen=True)
class ApiOptions:
    spec: str
    base_url: str = ""
    tools: list[str] | None = None
    api_key_env: str = ""
    api_key_header: str = ""

    @property
    def spec_url(self) -> httpx2.URL | None:
        return web_url(self.spec)


def read_options(entry: SourceConfig) -> ApiOptions:
    table = entry.table("spec")
    options = parse_table(ApiOptions, table, entry.label)
    if "://" in options.spec and not options.spec_url:
        raise UsageError(f"Fix 'spec' in {entry.label}: give a file, or an http(s):// URL.")
    if options.base_url and not web_url(options.base_url):
        raise UsageError(f"Fix 'base_url' in {entry.label}: give an http:// or https:// URL.")
    if options.api_key_env and not options.api_key_env.isidentifier():
        raise UsageError(f"Fix 'api_key_env' in {entry.label}: give a variable's name, not a key.")
    if options.api_key_header and not options.api_key_env:
        raise UsageError(f"Add 'api_key_env' to {entry.label}: 'api_key_header' needs it.")
    return options


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = read_options(entry)
    key = read_key(options.api_key_env, entry.label)
    source = options.spec_url or entry.path(options.spec)
    async with aclosing(ApiSender()) as sender:
        try:
            document = await load(source, sender)
            tools = ToolMaker(document, options, key, sender, entry.label).tools()
        except ApiDocumentError as error:
            # A file is the user's to mend. A service that is down costs only its own tools.
            failure = AgentError if options.spec_url else UsageError
            place = shown(options.spec_url) if options.spec_url else source
            message = f"{entry.label} cannot use {place}: {error}"
            raise failure(printable(redact(message))) from None
        yield Source(tools=tools)


@dataclass(frozen=True, repr=False)
class ToolMaker:
    document: ApiDocument
    options: ApiOptions
    key: str
    sender: ApiSender
    label: str

    def tools(self) -> list[AnyTool]:
        if not (operations := list(find_operations(self.document))):
            raise ApiDocumentError(
                "It lists no operation under `paths`. Check that it is complete."
            )
        patterns = ["*"] if self.options.tools is None else self.options.tools
        tools = []
        for operation in select(operations, patterns, self.label):
            try:
                tools.append(self._tool(operation))
            except RecursionError:
                raise ApiDocumentError(
                    f"{operation.route} is nested too deeply. Use $ref."
                ) from None
            except ApiDocumentError as error:
                asked_for = {operation.name, operation.identifier, operation.route} & {*patterns}
                if asked_for or len(operations) == 1 or not isinstance(error, UnsupportedError):
                    raise ApiDocumentError(f"{operation.route}: {error}") from None
        return tools

    def _tool(self, operation: Operation) -> AnyTool:
        details = self.document.read(OperationDetails, operation.node, "the operation")
        credential = self._credential(details)
        inputs = read_inputs(operation, details, credential, self.document)
        servers = details.servers or operation.path_item.servers or self.document.root.servers
        template = RequestTemplate(
            operation.method,
            self._base_url(servers),
            operation.path,
            inputs.parameters,
            inputs.body,
        )
        authorize = credential.authorize if credential else None

        async def call(**arguments: object) -> object:
            request = template.request(arguments)
            try:
                answer = await self.sender.send(request, _LARGEST_ANSWER, authorize)
            except NoAnswerError as error:
                raise ToolError(f"{error}.") from None
            return read_answer(answer, self.options.api_key_env)

        def preview(**arguments: object) -> str:
            return f"{operation.method} {shown(template.request(arguments).url)}"

        words = dict.fromkeys(filter(None, (details.summary, details.description)))
        return Tool(
            name=operation.name,
            description=one_line(" - ".join([operation.route, *words]), _LONGEST_DESCRIPTION),
            parameters=inputs.schema,
            function=call,
            confirm=operation.method not in ("GET", "HEAD"),
            preview=preview,
            source=self.label,
        )

    def _credential(self, details: OperationDetails) -> Credential | None:
        if not self.key:
            return None
        if self.options.api_key_header:
            return Credential("header", self.options.api_key_header, self.key)
        security = self.document.root.security if details.security is None else details.security
        return place_key(self.key, security, self.document)

    def _base_url(self, servers: list[ApiServer]) -> httpx2.URL:
        if self.options.base_url:
            return httpx2.URL(self.options.base_url)
        server = servers[0] if servers else ApiServer(url="/")
        address = server.url
        for name, variable in server.variables.items():
            address = address.replace(f"{{{name}}}", variable.default)
        fetched_from = self.options.spec_url
        if "{" in address or not (url := web_url(address, fetched_from)):
            raise ApiDocumentError("No whole URL is given under `servers`. Set 'base_url'.")
        if self.key and fetched_from and origin(url) != origin(fetched_from):
            raise ApiDocumentError(
                f"The key would go to {origin(url)}, which is not where the document came from. "
                f'If that is right, set base_url = "{shown(url)}".'
            )
        return url
