"""`agent tools install` and `agent tools add`. Neither runs any code before the user's answer."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from agent_cli.assistant.options import Options
from agent_cli.assistant.tool_selection import select_tools
from agent_cli.assistant.workspace import Workspace
from agent_cli.errors import UsageError
from agent_cli.system import paths, signals
from agent_cli.system.terminal import discard_typed
from agent_cli.terminal.streams import Streams, emit, tell
from agent_cli.tooling.plugins import is_sql, plugin_files
from agent_cli.tooling.plugins.installing import InstallError, install
from agent_cli.tooling.plugins.packages import (
    NotInstalledError,
    PackageError,
    Packages,
    own_path,
    packages_dir,
    read_header,
)
from agent_cli.util.network import is_loopback
from agent_cli.util.text import printable

MAX_PLUGIN_BYTES = 1_000_000
MAX_DOWNLOAD_SECONDS = 60
_FILE_NAME = re.compile(r"\w[\w.-]{0,100}\.(py|sql)", re.ASCII | re.IGNORECASE)


class Installer:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._streams = Streams()

    def install(self) -> int:
        """Install what the plugins lack, and return the exit code."""
        plugins, unreadable = self._read_plugins()
        problems = _problems(plugins)
        if not problems:
            self._say("Nothing is missing." if not unreadable else "Nothing else is missing.")
        else:
            self._show_packages({file: plugins[file] for file in problems})
            if not self._agrees("Install them?"):
                return 1
        return int(not self._install(plugins, list(problems)) or unreadable)

    def add(self, place: str) -> int:
        """Copy a plugin from a path or a URL to the tools directory, and return the exit code."""
        is_url = bool(re.match(r"https?://", place, re.IGNORECASE))
        name = PurePosixPath(unquote(urlsplit(place).path) if is_url else place).name
        if not _FILE_NAME.fullmatch(name):
            raise UsageError(f"{place} does not end in the name of a plugin, such as rates.py.")
        target = paths.tools_dir() / name
        if target.exists() or target.is_symlink():
            raise _taken(target)
        source = signals.run(_download(place)) if is_url else self._read(place)
        text, packages = _checked(source, place, target)
        emit(self._streams.err, f"{printable(text).rstrip()}\n\n")
        self._say(f"That is {name}. A plugin runs with all your rights, each time agent starts.")
        lacks_packages = bool(_problems({target: packages}))
        if lacks_packages:
            self._show_packages({target: packages})
        if not self._agrees(f"Add it{' and install them' if lacks_packages else ''}?"):
            return 1
        create_plugin(target, source)
        self._say(f"Added {target}.")
        others, _ = self._read_plugins()
        plugins = others | {target: packages}
        return int(not self._install(plugins, [target] if target in _problems(plugins) else []))

    def _read_plugins(self) -> tuple[dict[Path, Packages], bool]:
        """Each plugin's packages in the order of loading, and whether any could not be read."""
        with closing(Workspace(self._options)) as workspace:
            workspace.check_trust()
            for warning in workspace.notices.warnings:
                self._say(f"agent: {warning}")
            selection = select_tools(workspace, workspace.options, workspace.settings.tools)
        places = [place.resolve() for place in [*selection.plugins, *selection.named_plugins]]
        files = [file for place in places for file in plugin_files(place) if not is_sql(file)]
        plugins = {}
        for file in files:
            try:
                plugins[file] = read_header(file.read_bytes())
            except (OSError, PackageError) as error:
                self._say(f"agent: {file} is left out: {getattr(error, 'strerror', error)}")
        return plugins, len(plugins) < len(set(files))

    def _install(self, plugins: dict[Path, Packages], wanted: Sequence[Path]) -> bool:
        """Install the packages of these files, and say whether each can now have them."""
        failed = set()
        for file in wanted:
            self._say(f"Installing for {file.name}…")
            try:
                install(plugins[file], list(plugins.values()), self._options.environment.variables)
            except InstallError as error:
                failed.add(file)
                self._say(f"agent: pip could not install the packages of {file}:\n{error}")
                self._say("Correct its header or the cause, and run `agent tools install`.")
        problems = _problems(plugins)
        for file, problem in problems.items():
            if file not in failed and (
                file in wanted or not isinstance(problem, NotInstalledError)
            ):
                failed.add(file)
                self._say(f"agent: {file} is left out: {problem}")
        if wanted and not failed:
            self._say("Installed.")
        return not failed

    def _show_packages(self, plugins: dict[Path, Packages]) -> None:
        for file, packages in plugins.items():
            self._say(f"{file} needs:")
            for requirement in packages.missing(own_path()) or packages.requirements:
                emit(self._streams.err, printable(f"  {requirement}\n"))
        self._say(f"They go into {packages_dir()}. Installing a package can run its code.")

    def _agrees(self, question: str) -> bool:
        if self._options.approve_all:
            return True
        if (keyboard := self._streams.keyboard) is None:
            raise UsageError("There is no terminal to ask on. To agree to all this, add --yes.")
        discard_typed(keyboard)
        emit(self._streams.err, f"{question} y or n: ")
        if not (agrees := os.read(keyboard, 4096).strip().lower() in (b"y", b"yes")):
            self._say("Nothing was changed.")
        return agrees

    def _read(self, place: str) -> bytes:
        try:
            with self._options.environment.path(place).open("rb") as file:
                return file.read(MAX_PLUGIN_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {place}: {error.strerror}. Check the path.") from None

    def _say(self, message: str) -> None:
        tell(self._streams.err, message)


def create_plugin(path: Path, source: bytes) -> None:
    """Write a new file in the tools directory. It never replaces one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(source)
    except FileExistsError:
        raise _taken(path) from None
    except OSError as error:
        with suppress(OSError):
            path.unlink()
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check the directory.") from None


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} exists already, and stays as it is. Move it away, or edit it.")


def _problems(plugins: dict[Path, Packages]) -> dict[Path, PackageError]:
    """Why each plugin that would be left out is, if they were loaded in this order."""
    path = own_path()
    problems = {}
    for file, packages in plugins.items():
        try:
            path += filter(None, [packages.directory_to_add(path)])
        except PackageError as error:
            problems[file] = error
    return problems


def _checked(source: bytes, place: str, target: Path) -> tuple[str, Packages]:
    """The text as Python will read it, whatever encoding it declares, and its packages."""
    if len(source) > MAX_PLUGIN_BYTES:
        raise UsageError(f"{place} has over {MAX_PLUGIN_BYTES:,} bytes, too many to read through.")
    try:
        if is_sql(target):
            return source.decode("utf-8-sig"), Packages(())
        compile(source, target.name, "exec", dont_inherit=True)
        return decode_source(source), read_header(source)
    except PackageError as error:
        raise UsageError(f"{place} cannot be added: {error}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(
            f"{place} is not a plugin's source: {error}. For a URL, give that of the raw file."
        ) from None


async def _download(url: str) -> bytes:
    import httpx2

    from agent_cli.util.network import http_client

    async def require_privacy(request: httpx2.Request) -> None:
        if request.url.scheme != "https" and not is_loopback(str(request.url)):
            raise UsageError(f"{request.url} could be changed on its way. Use an https:// URL.")

    source = b""
    try:
        client = http_client(url, follow_redirects=True, event_hooks={"request": [require_privacy]})
        async with (
            asyncio.timeout(MAX_DOWNLOAD_SECONDS),
            client,
            client.stream("GET", url) as reply,
        ):
            if not reply.is_success:
                raise UsageError(f"{url} answered with status {reply.status_code}. Check the URL.")
            async for piece in reply.aiter_bytes():
                source += piece
                if len(source) > MAX_PLUGIN_BYTES:
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        cause = str(error) or "it took too long"
        raise UsageError(f"Cannot fetch {url}: {cause}. Check the URL and the network.") from None
    return source
