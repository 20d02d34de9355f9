"""From a choice of profile to a model that can be asked: its key, its server and its fallback."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agent_cli import local
from agent_cli.config import paths
from agent_cli.config.file import Config
from agent_cli.config.keys import find_key
from agent_cli.config.resolve import Choice, resolve
from agent_cli.config.settings import Settings
from agent_cli.errors import UsageError
from agent_cli.tooling.threads import in_thread

if TYPE_CHECKING:
    from agent_cli.llm.endpoint import Endpoint
    from agent_cli.llm.model import Model

Reporting = AbstractContextManager[local.Reporter]
_STARTER_NOTICE = (
    "This is the starter model: small, and often wrong. "
    "Run `agent init` to move to a gateway or a stronger Ollama model."
)


@dataclass(frozen=True)
class Ready:
    choice: Choice
    settings: Settings
    key: str | None


class _NoDownloads:
    """Stands in where nobody could be asked, or could stop a download."""

    def say(self, message: str) -> None:
        pass

    def confirm(self, question: str) -> bool:
        raise UsageError(
            "The local model is not installed. Fetch it with `agent doctor --provider local`."
        )

    def progress(self, label: str, done: int, total: int | None) -> None:
        pass


class Connector:
    """Closing it stops the local servers that it started."""

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        self.config = config
        self._warn = warn
        self._servers = ExitStack()
        self._served: dict[str, local.LocalModel] = {}

    def close(self) -> None:
        self._servers.close()

    def prepare(self, choice: Choice, reporter: Reporting | None = None) -> Ready:
        """Blocks while a key command runs or a local server starts."""
        settings = resolve(self.config, choice)
        if settings.starts_server and not settings.base_url:
            served = self._serve(settings.model, reporter or nullcontext(_NoDownloads()))
            settings = resolve(self.config, choice.changed(model=served.model))
            settings = replace(settings, base_url=served.base_url)
        ready = Ready(choice, settings, find_key(settings))
        if settings.notice:
            self._tell_once(settings.notice)
        return ready

    def model(self, ready: Ready) -> "Model":
        from agent_cli.llm.model import Model

        async def fallback() -> "Endpoint":
            return _endpoint(await in_thread(lambda: self.prepare(self._fallback_of(ready))))

        return Model(_endpoint(ready), fallback if ready.settings.fallback else None)

    def _fallback_of(self, ready: Ready) -> Choice:
        name = str(ready.settings.fallback)
        if name in self.config.profiles:
            return ready.choice.of_profile(name)
        return ready.choice.changed(model=name)

    def _serve(self, model: str, reporting: Reporting) -> local.LocalModel:
        if model not in self._served:
            with reporting as reporter:
                served = self._servers.enter_context(local.serve(model or None, reporter))
            self._served[model] = self._served[served.model] = served
            if served.is_starter:
                self._warn(_STARTER_NOTICE)
        return self._served[model]

    def _tell_once(self, notice: str) -> None:
        mark = paths.data_dir() / "told" / f"{zlib.crc32(notice.encode()):08x}"
        with suppress(OSError):
            if mark.exists():
                return
            paths.write_privately(mark, notice)
        self._warn(notice)


def _endpoint(ready: Ready) -> "Endpoint":
    from agent_cli.llm.endpoint import Endpoint

    return Endpoint(ready.settings, ready.key)
