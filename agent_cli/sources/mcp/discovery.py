"""Asks a running server what it offers. An invalid entry is skipped with a warning."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from mcp import Client, MCPError, types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from agent_cli.errors import AgentError
from agent_cli.sources.mcp.listing import ListedPrompt, ListedTool, ServerListing
from agent_cli.sources.mcp.transport import MAX_MESSAGE_BYTES
from agent_cli.util.json_values import Json, parse_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates, one_line, printable

T = TypeVar("T")
_FIRST_VERSION_WITH_TTL = "2026-07-28"
_MAX_PAGES = 1000
_OPTIONAL_TIMEOUT_SECONDS = 5
_MAX_SUMMARY_CHARACTERS = 200
# For each method: the key of its list, and the keys of an entry that are used here.
_LIST_METHODS = {
    "tools/list": ("tools", ("name", "title", "description", "inputSchema", "annotations")),
    "prompts/list": ("prompts", ("name", "title", "description", "arguments")),
    "resources/list": ("resources", ("uri", "name", "description", "mimeType")),
    "resources/templates/list": ("resourceTemplates", ("uriTemplate", "name", "description")),
}


class Discovery:
    """Lists the tools, prompts and resources of one server, and collects the warnings."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._warnings: list[str] = []
        self._lifetimes: list[float] = []
        """For how many seconds each page of the listing that is being made may be kept."""

    async def drop_invalid_entries(
        self, message: Any, send: Callable[[Any], Awaitable[Json]]
    ) -> Json:
        """Middleware for the SDK's client, which would reject a whole page for one bad entry."""
        page = await send(message)
        if message.method not in _LIST_METHODS:
            return page
        key, used_keys = _LIST_METHODS[message.method]
        version = message.context.protocol_version
        if key in ("tools", "prompts") and ("ttlMs" in page or version >= _FIRST_VERSION_WITH_TTL):
            ttl = page.get("ttlMs")
            self._lifetimes.append(ttl / 1000 if isinstance(ttl, int | float) else 0)
        entries = page.get(key) or []
        if not isinstance(entries, list):
            return page
        valid = []
        for entry in entries:
            try:
                normalized = _normalize(entry, used_keys)
                validate_server_result(message.method, version, page | {key: [normalized]})
                valid.append(normalized)
            except ValueError as error:
                name = entry.get("name") if isinstance(entry, dict) else entry
                self._warn_skipped(f"{name!r} in the {key}", error)
        return page | {key: valid}

    async def tools(self, client: Client) -> list[ListedTool]:
        try:
            found = await self._entries(client.list_tools, "tools")
        except MCPError as error:
            if client.server_capabilities.tools or type(error) is not MCPError:
                raise
            return []
        return [
            ListedTool(
                tool.name,
                tool.description or tool.title or "",
                tool.input_schema,
                read_only=bool(tool.annotations and tool.annotations.read_only_hint),
            )
            for tool in found
        ]

    async def listing(self, client: Client, tools: list[ListedTool]) -> ServerListing:
        prompts = None
        if client.server_capabilities.prompts:
            prompts = await self._optional("prompts", self._prompts(client))
        has_resources = None
        if client.server_capabilities.resources:
            has_resources = await self._optional("resources", _has_resources(client))
        instructions = fix_surrogates(redact(client.instructions or "")).strip()
        about = client.server_info and (client.server_info.description or client.server_info.title)
        summary = about or instructions or ", ".join(tool.name for tool in tools)
        warnings = list(dict.fromkeys(self._warnings))
        seconds_valid = min(self._lifetimes, default=None)
        self._warnings.clear()
        self._lifetimes.clear()
        return ServerListing(
            tools=tools,
            prompts=prompts or [],
            has_resources=bool(has_resources),
            summary=one_line(fix_surrogates(redact(summary)), _MAX_SUMMARY_CHARACTERS),
            instructions=instructions,
            warnings=warnings,
            seconds_valid=seconds_valid,
        )

    async def resources(self, client: Client) -> Json:
        found: Json = {}
        for key, fetch in _resource_lists(client).items():
            try:
                entries = await self._entries(fetch, key)
            except MCPError as error:
                if error.code != types.METHOD_NOT_FOUND:
                    raise
            else:
                found[key] = [entry.model_dump(exclude_none=True) for entry in entries]
        return found

    async def _prompts(self, client: Client) -> list[ListedPrompt]:
        return [
            ListedPrompt(
                prompt.name,
                prompt.description or prompt.title or "",
                {argument.name: bool(argument.required) for argument in prompt.arguments or []},
            )
            for prompt in await self._entries(client.list_prompts, "prompts")
        ]

    async def _optional(self, kind: str, request: Awaitable[T]) -> T | None:
        """Await a request whose failure is only a warning, because the tools work without it."""
        try:
            return await asyncio.wait_for(request, _OPTIONAL_TIMEOUT_SECONDS)
        except (MCPError, ValidationError, AgentError, TimeoutError) as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                self._warn_skipped(f"the {kind}", error)
            return None

    async def _entries(self, fetch: Callable[..., Awaitable[Any]], key: str) -> list[Any]:
        """Fetch all the pages of a list.

        An empty cursor is valid, but some servers use it to mark the end. When it is sent back,
        they reject it or start over.
        """
        entries: dict[str, Any] = {}
        cursor: str | None = None
        seen_cursors: set[str | None] = set()
        total_size = 0
        for _ in range(_MAX_PAGES):
            try:
                page = await fetch(cursor=cursor)
            except MCPError as error:
                if cursor == "" and type(error) is MCPError:
                    return list(entries.values())
                raise
            seen_cursors.add(cursor)
            count_before = len(entries)
            for entry in getattr(page, key):
                entries[getattr(entry, "uri", entry.name)] = entry
            cursor = page.next_cursor
            if cursor is None or (cursor in seen_cursors and len(entries) == count_before):
                return list(entries.values())
            total_size += len(page.model_dump_json())
            if total_size > MAX_MESSAGE_BYTES:
                break
        raise AgentError(f"{self._label} sends a list that does not end. Tell its authors.")

    def _warn_skipped(self, what: str, error: Exception) -> None:
        reason = first_problem(error) if isinstance(error, ValidationError) else str(error)
        warning = f"Skipping {what} of {self._label} ({reason or 'no answer'})."
        self._warnings.append(printable(one_line(redact(warning), 400)))


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _resource_lists(client: Client) -> dict[str, Callable[..., Awaitable[Any]]]:
    return {
        "resources": client.list_resources,
        "resource_templates": client.list_resource_templates,
    }


async def _has_resources(client: Client) -> bool:
    for key, fetch in _resource_lists(client).items():
        with suppress(MCPError):  # Many servers have only one of the two methods.
            if getattr(await fetch(), key):
                return True
    return False


def _normalize(entry: object, used_keys: tuple[str, ...]) -> Json:
    """The used keys of a list's entry, with credentials masked and common mistakes fixed."""
    if not isinstance(entry, dict) or not entry.get("name"):
        raise ValueError("it has no name")
    used = {key: entry[key] for key in used_keys if entry.get(key)}
    normalized: Json = parse_json(redact(json.dumps(used, ensure_ascii=False)))
    if "inputSchema" in used_keys:
        hints = normalized.get("annotations")
        read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
        normalized["annotations"] = {"readOnlyHint": read_only}
        normalized["inputSchema"] = _normalize_schema(normalized.get("inputSchema", {}))
    return normalized


def _normalize_schema(schema: object) -> object:
    if not isinstance(schema, dict):
        return schema
    # Go writes an empty list as null, and PHP writes an empty object as a list.
    empty = [key for key in ("type", "properties", "required") if schema.get(key) in (None, [])]
    return {"type": "object"} | {key: value for key, value in schema.items() if key not in empty}
