"""Starts the configured sources of tools side by side, and stops them."""

import asyncio
from collections.abc import Callable, Sequence
from importlib import import_module

from agent_cli.config import paths
from agent_cli.config.file import Config
from agent_cli.errors import AgentError, UsageError
from agent_cli.text import suggest
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.tool import AnyTool

KINDS = ("commands", "mcp", "openapi", "sqlite")


def configured_entries(config: Config, wanted: list[str] | None) -> list[SourceConfig]:
    home = paths.config_dir()
    entries = [
        SourceConfig(kind, name, value, home)
        for kind in KINDS
        for name, value in getattr(config, kind).items()
    ]
    if (home / "mcp.json").is_file():
        from agent_cli.tooling.sources.mcp import read_servers

        entries += [e for e in read_servers(home / "mcp.json") if e.name not in config.mcp]
    names = [entry.name for entry in entries]
    for name in wanted or []:
        if name not in names:
            raise UsageError(f"'{name}' in sources is not in the config. {suggest(name, names)}")
    return [entry for entry in entries if wanted is None or entry.name in wanted]


class Source:
    """One task holds the source open, since its library must be left where it was entered."""

    def __init__(self, entry: SourceConfig) -> None:
        self.entry = entry
        self.tools: list[AnyTool] = []
        self.failure: Exception | None = None
        self._settled, self._stop = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def settled(self) -> None:
        await self._settled.wait()

    async def close(self) -> None:
        self._stop.set()
        if not self._settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self) -> None:
        try:
            kind = import_module(f"agent_cli.tooling.sources.{self.entry.kind}")
            async with kind.open_source(self.entry) as source:
                self.tools = source.tools
                self._settled.set()
                await self._stop.wait()
        except Exception as error:
            self.failure = error
        finally:
            self._settled.set()


async def report_failures(sources: Sequence[Source], warn: Callable[[str], None]) -> None:
    """A wrong entry is the user's to mend now. Any other failure costs only that source."""
    for source in sources:
        await source.settled()
        if not (failure := source.failure):
            continue
        if isinstance(failure, UsageError):
            raise failure
        if not isinstance(failure, AgentError):
            failure = AgentError(f"{source.entry.label} failed: {failure!r}.")
        if source.entry.required:
            raise UsageError(str(failure))
        warn(str(failure))
