"""Gives each directory of plugins modules of its own, which no other code can import by accident.

Nothing is added to `sys.path`. A directory is a package below this module, and the `import`
statements in its files are pointed at that package, whenever they run. The package's name holds
the namespace and the directory, so that a worker process can import a function that it is sent.
"""

import builtins
import importlib
import importlib.util
import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
)
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from urllib.parse import unquote

__path__: list[str] = []
_PREFIX = f"{__name__}."
_numbers = itertools.count()
# A bundled tool's module is in `sys.modules` while it runs, where another thread must not find it.
_loading = threading.RLock()
_running: ContextVar[str] = ContextVar("running_module", default="")
"""The module whose top level is running, if one is."""
_with_connections: set[str] = set()
"""The modules that opened an SQLite connection at their top, or that import one that did."""


class Namespace:
    """One loading of plugins. A file that is loaded in two namespaces gives two modules."""

    def __init__(self) -> None:
        self._prefix = f"{_PREFIX}{next(_numbers)}:"
        self._connection_lock = threading.RLock()

    def load(self, file: Path) -> ModuleType:
        """Run a plugin, whatever its name and suffix, unless one beside it has imported it."""
        with _loading:
            package = self._prefix + _escaped(str(file.parent.absolute()))
            importlib.import_module(package)
            has_package_of_same_name = (file.with_suffix("") / "__init__.py").exists()
            is_importable = file.suffix == ".py" and not has_package_of_same_name
            name = f"{package}.{_escaped(file.stem if is_importable else file.name)}"
            if name not in sys.modules:
                _run_module(name, file)
            return sys.modules[name]

    def holds(self, module: str) -> bool:
        return module.startswith(self._prefix)

    def lock_for(self, function: Callable[..., Any]) -> "threading.RLock | None":
        """What a call must hold, if it may use a connection that other calls use too."""
        is_shared = getattr(function, "__module__", "") in _with_connections
        return self._connection_lock if is_shared else None

    def close(self) -> None:
        """Let go of the modules."""
        for name in list(sys.modules):
            if self.holds(name):
                del sys.modules[name]
                _with_connections.discard(name)
                globals().pop(name.removeprefix(_PREFIX), None)  # An import binds it here too.


SHARED = Namespace()
"""The namespace of the bundled tools. They keep no state, so all assistants share them."""


def _run_module(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, loader=_PluginLoader(name, str(file)))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def written_name(module: str) -> str:
    """A module's name as a plugin's author would write it."""
    if not module.startswith(_PREFIX):
        return module
    return module.removeprefix(_PREFIX).partition(".")[2]


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace(".", "%2E")


def _package_of(module: str) -> str:
    return _PREFIX + module.removeprefix(_PREFIX).partition(".")[0]


def _directory(module: str) -> Path:
    return Path(unquote(_package_of(module).partition(":")[2]))


def _find(name: str, places: Sequence[str]) -> ModuleSpec | None:
    loaders = [(ExtensionFileLoader, EXTENSION_SUFFIXES), (_PluginLoader, [".py"])]
    for place in places:
        if spec := FileFinder(place, *loaders).find_spec(name):
            return spec
    return None


class _PluginFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        if not written_name(name):
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(_directory(name))]
            return package
        if spec := _find(name, path or []):
            return spec
        # Python's own finder would go on to take a file of bytecode that has no source.
        raise ModuleNotFoundError(f"No module named {written_name(name)!r}", name=name)


class _PluginLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if SHARED.holds(fullname):
            return super().get_code(fullname)
        # Bytecode need not match the source that the user read and trusted.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        imports = _Imports(self.name)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": imports.statement}
        token = _running.set(self.name)
        try:
            super().exec_module(module)
        finally:
            _running.reset(token)


class _Imports:
    """The `import` statement and `importlib`, as one file of a plugin directory gets them."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._package = _package_of(module)
        self._directory = _directory(module)
        self._own: dict[str, bool] = {}

    def statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        full = name if level else self._resolve(name)
        module = builtins.__import__(full, globals, locals, fromlist, level)
        own_name = getattr(module, "__name__", "")
        imported = [full, own_name, *(f"{own_name}.{each}" for each in fromlist or ())]
        if not _with_connections.isdisjoint(imported):
            _with_connections.add(self._module)
        if full != name and not fromlist:  # `import a.b` binds `a`.
            return sys.modules[self._resolve(name.partition(".")[0])]
        if module is importlib:
            return _changed(module, import_module=self._import_module)
        if module is sys.modules.get("sqlite3"):
            return _changed(module, connect=_connect)
        return module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._resolve(name), package)

    def _resolve(self, name: str) -> str:
        top = name.partition(".")[0]
        if top not in self._own:
            self._own[top] = self._is_own(top)
        return f"{self._package}.{name}" if self._own[top] else name

    def _is_own(self, name: str) -> bool:
        """Whether the name means a file in this directory.

        A helper named `_…` always does. Any other file gives way to an installed module.
        """
        is_helper = name.startswith("_") and not name.startswith("__")
        if name in sys.modules and not is_helper:
            return False
        here = bool(_find(name, [str(self._directory)]))
        if here and is_helper:
            return True
        if name in sys.modules:
            return False
        usual = importlib.util.find_spec(name)
        if not usual:
            return here
        # A plugin may have put its directory on `sys.path`, and then Python looks here too.
        places = usual.submodule_search_locations or [usual.origin or ""]
        return all(Path(place).parent == self._directory for place in places)


def _changed(module: ModuleType, **functions: Callable[..., Any]) -> ModuleType:
    """A stand-in for the module, with these functions in place of its own."""
    stand_in = ModuleType(module.__name__)
    vars(stand_in).update(functions, __getattr__=partial(getattr, module))
    return stand_in


def _connect(*arguments: Any, **options: Any) -> Any:
    """Tools run on other threads than the top of their file, so they take turns at its database."""
    if (module := _running.get()) and "check_same_thread" not in options:
        _with_connections.add(module)
        options["check_same_thread"] = False
    return sys.modules["sqlite3"].connect(*arguments, **options)


sys.meta_path.insert(0, _PluginFinder())
