"""Finds a document's operations, names them, and picks the wanted ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agent_cli.errors import UsageError
from agent_cli.text import printable, suggest, tool_name
from agent_cli.tooling.sources.openapi.document import Document, PathItem
from agent_cli.tooling.sources.openapi.names import claim_name, plain_name

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")


@dataclass(frozen=True)
class Operation:
    name: str
    identifier: str
    method: str
    path: str
    path_item: PathItem
    node: object
    """Not checked yet, so that the filter can leave a faulty operation out."""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(text, pattern) for text in (self.name, self.identifier, self.route))


def find_operations(document: Document) -> Iterator[Operation]:
    taken: set[str] = set()
    for path, item in document.root.paths.items():
        if path.startswith("x-"):
            continue
        path_item = document.read(PathItem, item, f"the path {path}")
        for method, node in (path_item.model_extra or {}).items():
            if method in _METHODS:
                identifier = str(node.get("operationId") or "") if isinstance(node, dict) else ""
                name = tool_name(claim_name(_readable_name(identifier, method, path), taken))
                yield Operation(name, identifier, method.upper(), path, path_item, node)


def select(operations: list[Operation], patterns: list[str], label: str) -> list[Operation]:
    for pattern in patterns:
        if not any(operation.matches(pattern) for operation in operations):
            known = [
                each.route if "/" in pattern and " " in pattern else each.name
                for each in operations
            ]
            hint = printable(suggest(pattern, known))
            raise UsageError(f"'{pattern}' in 'tools' of {label} matches no operation. {hint}")
    return [operation for operation in operations if any(map(operation.matches, patterns))]


def _readable_name(identifier: str, method: str, path: str) -> str:
    # FastAPI adds the path and the method to the function's name: read_pet_pets__id__get.
    name = identifier.removesuffix(re.sub(r"\W", "_", path) + f"_{method}")
    return plain_name(name) or plain_name(method + path.replace("{", "by_"))
