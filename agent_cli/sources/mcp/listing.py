"""What a server offers, as plain data that is cached on disk between runs."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from agent_cli import __version__
from agent_cli.sources.mcp.command import ServerCommand
from agent_cli.sources.mcp.settings import ServerOptions
from agent_cli.system import paths
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

_MAX_AGE_SECONDS = 24 * 60 * 60


@quick_dataclass
class ListedTool:
    name: str
    description: str
    parameters: Json
    read_only: bool


@quick_dataclass
class ListedPrompt:
    name: str
    description: str
    arguments: dict[str, bool]
    """Whether each argument is required, by its name."""


@quick_dataclass(kw_only=True)
class ServerListing:
    tools: list[ListedTool]
    prompts: list[ListedPrompt]
    has_resources: bool
    summary: str
    instructions: str
    warnings: list[str]
    seconds_valid: float | None = None
    """How long the server lets its lists be kept. None if its protocol has no way to say."""


class ListingCache:
    """Stores one server's listing. If its file cannot be used, the server is started instead."""

    def __init__(
        self, config: SourceConfig, options: ServerOptions, command: ServerCommand | None = None
    ) -> None:
        identity: list[object] = [__version__, config.name, options.url, options.headers]
        identity += [options.client_id, options.client_metadata_url]
        if command:
            # Whoever edits or upgrades a server expects its new tools at once.
            program = command.program
            times = [_modification_time(program.cwd / word) for word in program.argv]
            identity += [str(program.cwd), program.argv, options.env, times]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        self._path = paths.data_dir() / "mcp-listings" / f"{digest}.json"

    def read(self) -> ServerListing | None:
        try:
            fields = json.loads(self._path.read_bytes())
            fields["tools"] = [ListedTool(**tool) for tool in fields["tools"]]
            fields["prompts"] = [ListedPrompt(**prompt) for prompt in fields["prompts"]]
            listing = ServerListing(**fields)
            if _has_expired(self._path, listing.seconds_valid):
                return None
        except (OSError, ValueError, TypeError, KeyError):
            return None
        # With no tool to call, nothing would ever start the server and refresh the listing.
        return listing if listing.tools or listing.has_resources else None

    def write(self, listing: ServerListing) -> None:
        """Store the listing, and delete the expired ones of all servers."""
        with suppress(OSError):
            paths.write_privately(self._path, json.dumps(asdict(listing)))
            for path in filter(_has_expired, self._path.parent.iterdir()):
                path.unlink()

    def delete(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _has_expired(path: Path, seconds_valid: float | None = None) -> bool:
    age = abs(time.time() - path.stat().st_mtime)
    return age > _MAX_AGE_SECONDS or (seconds_valid is not None and age >= seconds_valid)


def _modification_time(path: Path) -> int | None:
    with suppress(OSError, ValueError):  # Most arguments are not paths.
        if path.is_file():
            return path.stat().st_mtime_ns
    return None
