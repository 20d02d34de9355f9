"""Tools without a model: what `agent tools list` and `agent tools run` do."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from agent_cli.cli import running, wiring
from agent_cli.cli.options import ToolOptions, Where
from agent_cli.config import file
from agent_cli.config.resolve import resolve
from agent_cli.core.size import tokens_of_tool
from agent_cli.errors import UsageError
from agent_cli.frontends.streams import Streams, emit, emit_json, tell
from agent_cli.frontends.wording import columns, result_text
from agent_cli.llm.request import Request, Speller
from agent_cli.messages import Call, Json, ToolMessage, parse_json
from agent_cli.text import one_line, tool_name
from agent_cli.tooling import toolbox
from agent_cli.tooling.permissions import Consent, Permissions
from agent_cli.tooling.runner import Runner
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolset import Toolset


class Workbench:
    def __init__(self, where: Where, options: ToolOptions) -> None:
        self._streams, self._options = Streams(), options
        self._config = file.load()
        self._settings = resolve(self._config, wiring.choice_from(where, options))

    def _warn(self, message: str) -> None:
        tell(self._streams.err, f"agent: {message}")

    def list_tools(self, name: str | None, as_json: bool) -> None:
        async def describe() -> list[Json]:
            async with self._loaded(name) as toolset:
                return list(map(self._row, [toolset.find(name)] if name else toolset.all.values()))

        rows, out = running.run(describe()), self._streams.out
        if as_json or name:
            emit_json(out, rows if as_json else rows[0], indent=2)
            return
        table = [["TOOL", "CONSENT", "TOKENS", "SOURCE"]]
        for row in rows:
            signature = f"{row['name']}({', '.join(row['parameters'].get('properties', {}))})"
            table.append(
                [one_line(signature, 50), row["consent"], str(row["tokens"]), row["source"]]
            )
        emit(out, columns(table))
        if more := [name for name in toolbox.names() if name not in self._settings.toolbox]:
            tell(self._streams.err, f"\n--toolbox NAME adds any of: {', '.join(more)}.")
        tell(self._streams.err, "`agent tools list NAME` shows a schema as the model sees it.")

    def run_tool(self, name: str, words: list[str]) -> int:
        result = running.run(self._call(name, words))
        value = json.loads(result.content)
        emit_json(self._streams.out, value)
        if result.status == "error" and not self._streams.out.isatty():
            self._warn(result_text(value))
        return 0 if result.status == "ok" else 1

    async def _call(self, name: str, words: list[str]) -> ToolMessage:
        settings, streams = self._settings, self._streams
        gate = Consent(warn=self._warn, allow_all=self._options.yes)
        if streams.keyboard is not None:
            from agent_cli.frontends.line_screen import LineScreen

            gate.ask = LineScreen(streams, streams.err, streams.keyboard).consent
        async with self._loaded(name) as toolset:
            tool = toolset.find(name)
            call = Call("by hand", tool.name, json.dumps(_arguments(words, tool)))
            return await Runner(
                permissions=Permissions(gate, Path.cwd(), settings.allow),
                timeout=settings.tool_timeout,
                result_limit=settings.max_result_bytes,
            ).run(call, toolset.all)

    @asynccontextmanager
    async def _loaded(self, name: str | None) -> AsyncIterator[Toolset]:
        """A bundled tool can be named even if the profile does not offer it."""
        settings = self._settings
        if name in toolbox.names():
            settings = replace(settings, toolbox=[name])
        toolset = wiring.toolset_from(self._config, self._options, self._warn)
        try:
            await toolset.load(settings)
            running.resume_collection()
            yield toolset
        finally:
            await toolset.close()

    def _row(self, tool: AnyTool) -> Json:
        body = Speller(self._settings).spell(Request("", [], [tool.spec]), frozenset()).body
        consent = "sometimes" if callable(tool.confirm) else "asks" if tool.confirm else "no"
        if tool.confirm and tool.name in map(tool_name, self._settings.allow):
            consent = "allowed"
        seen: Json = body["tools"][0]["function"]
        return seen | {
            "source": tool.source,
            "consent": consent,
            "tokens": tokens_of_tool(tool.spec),
        }


def _arguments(words: list[str], tool: AnyTool) -> object:
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        try:
            return parse_json(words[0])
        except ValueError as error:
            raise UsageError(f"The arguments are not JSON: {error}.") from None
    arguments: Json = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UsageError(f"Write '{word}' as KEY=VALUE, or give one JSON object.")
        arguments[key] = text
        if not _takes_text(tool.spec.parameters["properties"].get(key)):
            with suppress(ValueError):
                arguments[key] = parse_json(text)
    return arguments


def _takes_text(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    return "string" in schema.get("type", "") or any(map(_takes_text, schema.get("anyOf", [])))
