"""Finds the tools in plugin files and installed packages. A broken plugin costs only itself."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from traceback import extract_tb
from types import ModuleType

from agent_cli.errors import UsageError, Warn
from agent_cli.system.paths import tools_dir
from agent_cli.tooling.plugins.imports import Namespace as Namespace
from agent_cli.tooling.plugins.imports import written_name
from agent_cli.tooling.plugins.worker import run_in_worker
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.tooling.tracebacks import log_traceback
from agent_cli.util.text import one_line

ENTRY_POINT_GROUP = "agent_cli.tools"
SUFFIXES = (".py", ".sql")
_HEADER_START = b"# /// script"

ReadSql = Callable[[Path], AnyTool | None]
"""Gives the tool of a `.sql` file, or None if it is not meant as one. Raises UsageError."""


def load_plugins(
    places: Sequence[Path], namespace: Namespace, warn: Warn, read_sql: ReadSql | None = None
) -> list[AnyTool]:
    """Load the tools of these files and directories."""
    tools: list[AnyTool] = []
    for place in dict.fromkeys(place.resolve() for place in places):
        files = plugin_files(place)
        for tool, file in load_files([each for each in files if not is_sql(each)], namespace, warn):
            tools.append(replace(_in_worker(tool, namespace), source=str(file)))
        for file in filter(is_sql, files):
            try:
                if read_sql and (query := read_sql(file)):
                    tools.append(replace(query, source=str(file)))
            except UsageError as error:
                warn(str(error))
    return tools


def load_entry_points(warn: Warn) -> list[AnyTool]:
    """Load the tools of installed packages."""
    from importlib.metadata import distributions

    # `entry_points` would parse those of every package, at each start.
    points = {
        point.value: point
        for package in distributions()
        if ENTRY_POINT_GROUP in (package.read_text("entry_points.txt") or "")
        for point in package.entry_points.select(group=ENTRY_POINT_GROUP)
    }
    tools = []
    for point in points.values():
        try:
            found = _tools_in(point.load())
        except (Exception, SystemExit) as error:
            warn(f"The installed plugin {point.value} did not load: {_cause(error, None)}")
        else:
            tools += [replace(_in_worker(tool), source=f"package {point.module}") for tool in found]
    return tools


def load_files(
    files: Sequence[Path], namespace: Namespace, warn: Warn
) -> list[tuple[AnyTool, Path]]:
    """Run these Python files, and give each of their tools with its file."""
    found: dict[int, tuple[AnyTool, Path]] = {}
    for file in files:
        try:
            _activate_packages(file)
            module = namespace.load(file)
        except (Exception, SystemExit) as error:
            warn(f"The plugin {file} did not load: {_cause(error, file)}")
            continue
        for tool in _tools_in(module):
            # A tool that one plugin imports from another counts once, for the one that defines it.
            is_defined_here = getattr(tool.function, "__module__", "") == module.__name__
            if is_defined_here or id(tool) not in found:
                found[id(tool)] = (tool, file)
    return list(found.values())


def plugin_files(place: Path) -> list[Path]:
    """The file itself, or a directory's plugins, which are not named `_…` or `.…`."""
    try:
        place.stat()
        if not place.is_dir():
            return [place]
        files = [file for file in place.iterdir() if file.suffix.lower() in SUFFIXES]
    except OSError as error:
        message = f"Cannot read tools from {place}: {error.strerror}. Check the path."
        raise UsageError(message) from None
    return sorted(file for file in files if not file.name.startswith(("_", ".")))


def is_sql(file: Path) -> bool:
    return file.suffix.lower() == ".sql"


def _activate_packages(file: Path) -> None:
    if _HEADER_START in (source := file.read_bytes()):
        from agent_cli.tooling.plugins.packages import NotInstalledError, read_header

        try:
            read_header(source).activate()
        except NotInstalledError as error:
            raise UsageError(f"{error} Run `{_install_command(file)}`.") from None


def _install_command(file: Path) -> str:
    is_found_unasked = file.parent == tools_dir().resolve() or file.parent.match(".agent/tools")
    return "agent tools install" + (
        "" if is_found_unasked else f" --tools {shlex.quote(str(file))}"
    )


def _tools_in(found: object) -> list[AnyTool]:
    values = vars(found).values() if isinstance(found, ModuleType) else [found]
    by_identity = {id(value): value for value in values if isinstance(value, Tool)}
    return list(by_identity.values())


def _in_worker(tool: AnyTool, namespace: Namespace | None = None) -> AnyTool:
    """A copy that runs none of its code on the caller's event loop, which it might block."""
    if tool.runs_tools:  # Its calls pass the hooks, which live on that loop.
        return tool
    wrap = partial(run_in_worker, lock=namespace.lock_for(tool.function) if namespace else None)
    return replace(
        tool,
        function=wrap(tool.function),
        confirm=wrap(tool.confirm) if callable(tool.confirm) else tool.confirm,
        preview=wrap(tool.preview) if tool.preview else None,
    )


def _cause(error: BaseException, file: Path | None) -> str:
    if isinstance(error, UsageError):
        return str(error)
    lines = [
        frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(file)
    ]
    where = f" (line {lines[-1]})" if lines else ""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        log_traceback(error)
        return f"{type(error).__name__}: {one_line(str(error), 300)}{where}"
    cure = "Install that beside it."
    if file:
        cure = f"List its package in a `# /// script` header, and run `{_install_command(file)}`."
    return f"it needs {written_name(error.name)}{where}. {cure}"
