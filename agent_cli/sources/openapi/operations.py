"""Finds a document's operations, names them, and picks those that the user asked for."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from agent_cli.errors import UsageError
from agent_cli.sources.openapi.document import ApiDocument, PathItem
from agent_cli.sources.openapi.files import ApiDocumentError
from agent_cli.sources.openapi.schema import claim_name, plain_name
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import printable, suggest, tool_name

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
# Path segments that name no resource: `api`, a version, a placeholder or a file.
_GENERIC_SEGMENT = re.compile(r"apis?|v?\d.*|.*[{.].*|")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING_VERBS = {
    *("check", "count", "describe", "download", "fetch", "find", "get", "list", "lookup"),
    *("preview", "query", "read", "retrieve", "search", "show", "view"),
}
_DESTROYING_VERBS = {"delete", "destroy", "erase", "purge", "remove", "revoke", "truncate", "wipe"}
_CHANGING_VERBS = _DESTROYING_VERBS | {
    *("activate", "add", "approve", "cancel", "clear", "create", "deactivate", "disable", "drop"),
    *("enable", "execute", "insert", "kill", "logout", "modify", "pay", "publish", "reboot"),
    *("refund", "reject", "rename", "reset", "restart", "send", "set", "shutdown", "submit"),
    *("subscribe", "terminate", "unsubscribe", "update"),
}


@quick_dataclass
class Operation:
    name: str
    operation_id: str
    method: str
    path: str
    path_item: PathItem
    node: object
    """The operation's object. It is validated later, and only if the operation is selected."""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def aliases(self) -> tuple[str, ...]:
        """The names by which the setting `tools` can select it."""
        return (self.name, self.operation_id, self.route)

    @property
    def group(self) -> str:
        """The first tag, or else the first segment of the path that names a resource."""
        tags = self.node.get("tags") if isinstance(self.node, dict) else None
        if tags and isinstance(tags, list):
            return str(tags[0])
        segments = self.path.split("/")
        return next((each for each in segments if not _GENERIC_SEGMENT.fullmatch(each)), "")

    @property
    def has_safe_method(self) -> bool:
        return self.method in ("GET", "HEAD")

    def mutates(self, summary: str) -> bool:
        """Whether it may change things. Some APIs do that with a GET, and only its words tell."""
        segments = [each for each in self.path.split("/") if each and "{" not in each]
        path_verb = _words(segments[-1])[:1] if segments else []
        summary_verb = _words(summary)[:1]
        if len(summary.split()) > 1:  # "Deletes an order" has a verb, and "Refunds" has none.
            summary_verb = [word.removesuffix("s") for word in summary_verb]
        if not self.has_safe_method or _DESTROYING_VERBS.intersection(path_verb + summary_verb):
            return True
        # The first verb decides, so that `get_refund` only reads.
        words = [*_words(self.operation_id), *summary_verb, *path_verb]
        verbs = (word for word in words if word in _READING_VERBS or word in _CHANGING_VERBS)
        return next(verbs, "get") in _CHANGING_VERBS

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(alias, pattern) for alias in self.aliases)


def find_operations(document: ApiDocument) -> tuple[list[Operation], list[str]]:
    """The document's operations, and a message for each path that cannot be read."""
    operations = []
    problems = []
    taken_names: set[str] = set()
    for path, item in document.follow(document.root.paths, "`paths`").items():
        if path.startswith("x-"):
            continue
        try:
            path_item = document.read(PathItem, item, "the path")
        except ApiDocumentError as error:
            problems.append(f"{path}: {error}")
            continue
        for method, node in (path_item.model_extra or {}).items():
            if method not in _METHODS:
                continue
            operation_id = _operation_id(document, node)
            name = tool_name(claim_name(_readable_name(operation_id, method, path), taken_names))
            operations.append(Operation(name, operation_id, method.upper(), path, path_item, node))
    return operations, problems


def select_operations(
    operations: list[Operation], patterns: Sequence[str], label: str
) -> list[Operation]:
    """The operations that match a pattern. A pattern that matches none is an error."""
    for pattern in patterns:
        if any(operation.matches(pattern) for operation in operations):
            continue
        is_route = "/" in pattern and " " in pattern
        known = [operation.route if is_route else operation.name for operation in operations]
        hint = printable(suggest(pattern, known))
        raise UsageError(f"'{pattern}' in 'tools' of {label} matches no operation. {hint}")
    return [operation for operation in operations if any(map(operation.matches, patterns))]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _operation_id(document: ApiDocument, node: object) -> str:
    try:
        return str(document.follow(node, "the operation").get("operationId") or "")
    except ApiDocumentError:
        return ""  # The error is reported later, if the operation is selected.


def _readable_name(operation_id: str, method: str, path: str) -> str:
    # FastAPI adds the path and the method to the function's name: read_pet_pets__id__get.
    name = operation_id.removesuffix(re.sub(r"\W", "_", path) + f"_{method}")
    return plain_name(name) or plain_name(method + path.replace("{", "by_"))
