"""Finds the tools in Python files and installed packages. A broken one costs only itself."""

import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from agent_cli.text import one_line
from agent_cli.tooling.tool import AnyTool, Tool

ENTRY_POINT_GROUP = "agent_cli.tools"
Warn = Callable[[str], None]

_directories: list[str] = []
_helpers: set[str] = set()


def plugin_files(path: Path) -> list[Path]:
    """The file itself, or a directory's Python files but those named `_…` or `.…`."""
    if not path.is_dir():
        return [path]
    files = (file for file in path.iterdir() if file.suffix.lower() == ".py")
    return sorted(file for file in files if not file.name.startswith(("_", ".")))


def load_files(files: list[Path], warn: Warn, source: str | None = None) -> list[AnyTool]:
    """Load files of one directory. They and their helpers are read afresh each time."""
    if not files:
        return []
    tools, stems = [], {file.stem for file in files}
    with _helpers_beside(files[0].parent):
        for file in files:
            try:
                found = _tools_in(_run(file), source or str(file))
            except (Exception, SystemExit) as error:
                warn(f"The plugin {file} did not load: {_cause(error, file)}")
            else:
                # A tool that it imports from another plugin is that plugin's to offer.
                tools += [t for t in found if getattr(t.function, "__module__", "") not in stems]
    return tools


def load_entry_points(warn: Warn) -> list[AnyTool]:
    from importlib.metadata import entry_points

    tools = []
    for point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            tools += _tools_in(point.load(), f"package {point.module}")
        except (Exception, SystemExit) as error:
            warn(f"The installed plugin {point.value} did not load: {_cause(error, None)}")
    return tools


def _run(file: Path) -> ModuleType:
    # A name of its own, so that a plugin called json.py hides nothing.
    name = f"agent_plugin_{zlib.crc32(bytes(file)):08x}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def _tools_in(found: object, source: str) -> list[AnyTool]:
    values = vars(found).values() if isinstance(found, ModuleType) else [found]
    tools = {id(value): value for value in values if isinstance(value, Tool)}
    return [replace(tool, source=source) for tool in tools.values()]


@contextmanager
def _helpers_beside(directory: Path) -> Iterator[None]:
    """Last on the path, so that a helper hides no package. Other directories' are forgotten."""
    while _helpers:
        sys.modules.pop(_helpers.pop(), None)
    # It stays there for imports inside a tool, ahead of the directories loaded before it.
    if str(directory) not in sys.path or str(directory) in _directories:
        _directories.insert(0, str(directory))
        sys.path[:] = [p for p in sys.path if p not in _directories] + list(
            dict.fromkeys(_directories)
        )
    invalidate_caches()
    # Bytecode is dated to the second, and would hide an edit made just before /reload.
    wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    before = set(sys.modules)
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        for name in set(sys.modules) - before:
            home = str(directory / name.partition(".")[0])
            if str(getattr(sys.modules[name], "__file__", "")).startswith(home):
                _helpers.add(name)


def _cause(error: BaseException, file: Path | None) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs {error.name}. Install that for {sys.executable}, as docs/tools.md shows."
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    where = f" (line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {one_line(str(error), 300)}{where}"
