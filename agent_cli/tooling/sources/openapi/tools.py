"""Makes a tool of each wanted operation."""

from dataclasses import dataclass

import httpx2

from agent_cli.errors import ToolError
from agent_cli.text import one_line
from agent_cli.tooling.sources.openapi.credential import Credential, place_key
from agent_cli.tooling.sources.openapi.document import (
    Document,
    DocumentError,
    OperationDetails,
    Server,
)
from agent_cli.tooling.sources.openapi.endpoint import Endpoint
from agent_cli.tooling.sources.openapi.inputs import UnsupportedError, read_inputs
from agent_cli.tooling.sources.openapi.operations import Operation, find_operations, select
from agent_cli.tooling.sources.openapi.options import Options
from agent_cli.tooling.sources.openapi.results import read_answer
from agent_cli.tooling.sources.openapi.transport import (
    Transport,
    TransportError,
    origin,
    shown,
    web_url,
)
from agent_cli.tooling.tool import AnyTool, Tool

_LARGEST_ANSWER = 10_000_000
_LONGEST_DESCRIPTION = 1024


@dataclass(frozen=True, repr=False)
class ToolMaker:
    document: Document
    options: Options
    key: str
    transport: Transport
    label: str

    def tools(self) -> list[AnyTool]:
        if not (operations := list(find_operations(self.document))):
            raise DocumentError("It lists no operation under `paths`. Check that it is complete.")
        patterns = ["*"] if self.options.tools is None else self.options.tools
        tools = []
        for operation in select(operations, patterns, self.label):
            try:
                tools.append(self._tool(operation))
            except RecursionError:
                raise DocumentError(f"{operation.route} is nested too deeply. Use $ref.") from None
            except DocumentError as error:
                asked_for = {operation.name, operation.identifier, operation.route} & {*patterns}
                if asked_for or len(operations) == 1 or not isinstance(error, UnsupportedError):
                    raise DocumentError(f"{operation.route}: {error}") from None
        return tools

    def _tool(self, operation: Operation) -> AnyTool:
        details = self.document.read(OperationDetails, operation.node, "the operation")
        credential = self._credential(details)
        inputs = read_inputs(operation, details, credential, self.document)
        servers = details.servers or operation.path_item.servers or self.document.root.servers
        endpoint = Endpoint(
            operation.method,
            self._base_url(servers),
            operation.path,
            inputs.parameters,
            inputs.body,
        )
        authorize = credential.authorize if credential else None

        async def call(**arguments: object) -> object:
            request = endpoint.request(arguments)
            try:
                answer = await self.transport.send(request, _LARGEST_ANSWER, authorize)
            except TransportError as error:
                raise ToolError(f"{error}.") from None
            return read_answer(answer, self.options.api_key_env)

        def preview(**arguments: object) -> str:
            return f"{operation.method} {shown(endpoint.request(arguments).url)}"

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

    def _base_url(self, servers: list[Server]) -> httpx2.URL:
        if self.options.base_url:
            return httpx2.URL(self.options.base_url)
        server = servers[0] if servers else Server(url="/")
        address = server.url
        for name, variable in server.variables.items():
            address = address.replace(f"{{{name}}}", variable.default)
        fetched_from = self.options.spec_url
        if "{" in address or not (url := web_url(address, fetched_from)):
            raise DocumentError("No whole URL is given under `servers`. Set 'base_url'.")
        if self.key and fetched_from and origin(url) != origin(fetched_from):
            raise DocumentError(
                f"The key would go to {origin(url)}, which is not where the document came from. "
                f'If that is right, set base_url = "{shown(url)}".'
            )
        return url
