"""Starts the sources of tools concurrently, and holds them open."""

import asyncio
from collections.abc import Collection, Sequence

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources import module_of
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import tool_name


@quick_dataclass
class OpenedSources:
    working: dict[str, Source]
    failures: dict[str, str]
    """Why a source is missing, by its name."""


class SourcePool:
    def __init__(self) -> None:
        self._held: list[_HeldSource] = []

    def start(self, configs: Sequence[SourceConfig]) -> None:
        """Start those that are not running. They come up while the caller goes on."""
        running = [held.config for held in self._held if not held.failure]
        for config in configs:
            if config.fresh or config not in running:
                self._held.append(_HeldSource(config))

    async def wait_for(self, configs: Sequence[SourceConfig]) -> OpenedSources:
        """Raises UsageError for a wrong entry, or if a required source fails."""
        opened = OpenedSources({}, {})
        for config in configs:
            held = next(held for held in reversed(self._held) if held.config == config)
            await held.ready.wait()
            if held.source:
                is_taken = config.name in opened.working
                opened.working[tool_name(config.label) if is_taken else config.name] = held.source
            elif config.required or isinstance(held.failure, UsageError):
                raise UsageError(str(held.failure))
            else:
                opened.failures[config.name] = str(held.failure)
        return opened

    async def close(self, keep: Collection[Source] = ()) -> None:
        leaving = [held for held in self._held if not any(held.source is kept for kept in keep)]
        self._held = [held for held in self._held if held not in leaving]
        await asyncio.gather(*(held.close() for held in leaving))


class _HeldSource:
    """One task holds the source open, because its context must exit in the task that entered."""

    def __init__(self, config: SourceConfig) -> None:
        self.config = config
        self.source: Source | None = None
        self.failure: AgentError | None = None
        self.ready = asyncio.Event()
        """Set once the source is open, or has failed."""
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def close(self) -> None:
        self._stop.set()
        if not self.ready.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self) -> None:
        try:
            async with module_of(self.config.kind).open_source(self.config) as source:
                self.source = source
                self.ready.set()
                await self._stop.wait()
        except AgentError as error:
            self.failure = error
        except Exception as error:
            self.failure = AgentError(f"{self.config.label} failed: {error!r}.")
        finally:
            self.ready.set()
