"""Gives each directory of plugins modules of its own, which no other code can import by accident.

Nothing is added to `sys.path`. A directory is a package below this module, and the `import`
statements in its files are pointed at that package, whenever they run. The package's name spells
out the directory, so that a worker process can import a function that it is sent.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Sequence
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

_PACKAGE = Path(__file__).parent.parent
# The wheel holds a copy of the checkout's tools/.
TOOLBOX = _PACKAGE / "toolbox" if (_PACKAGE / "toolbox").is_dir() else _PACKAGE.parent / "tools"

__path__: list[str] = []
_PREFIX = f"{__name__}."


def forget(directory: Path) -> None:
    """Have the directory's files read afresh."""
    package = _package(directory)
    for name in list(sys.modules):
        if name == package or name.startswith(f"{package}."):
            del sys.modules[name]
    importlib.invalidate_caches()


def load(file: Path) -> ModuleType:
    """Run a plugin, whatever its name and suffix, unless one beside it has imported it."""
    package = importlib.import_module(_package(file.parent)).__name__
    importable = file.suffix == ".py" and not (file.with_suffix("") / "__init__.py").exists()
    name = f"{package}.{_escaped(file.stem if importable else file.name)}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, loader=_PluginLoader(name, str(file)))
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def written_name(module: str) -> str:
    """A module's name as a plugin's author would write it."""
    return module.removeprefix(_PREFIX).partition(".")[2] if module.startswith(_PREFIX) else module


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace(".", "%2E")


def _package(directory: Path) -> str:
    return _PREFIX + _escaped(str(directory.absolute()))


def _directory(module: str) -> Path:
    return Path(unquote(module.removeprefix(_PREFIX).partition(".")[0]))


def _find(name: str, places: Sequence[str]) -> ModuleSpec | None:
    loaders = (ExtensionFileLoader, EXTENSION_SUFFIXES), (_PluginLoader, [".py"])
    return next(filter(None, (FileFinder(p, *loaders).find_spec(name) for p in places)), None)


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
        if _directory(fullname) == TOOLBOX:
            return super().get_code(fullname)
        # Bytecode need not match the source that the user read and trusted.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        imports = _Imports(_directory(self.name))
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": imports.statement}
        super().exec_module(module)


class _Imports:
    """The two ways to import, as a file in this directory gets them."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._package = directory, _package(directory)
        self._own: dict[str, bool] = {}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            __getattr__=partial(getattr, importlib), import_module=self._import_module
        )

    def statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        full = name if level else self._resolve(name)
        module = builtins.__import__(full, globals, locals, fromlist, level)
        if full != name and not fromlist:  # `import a.b` binds `a`.
            return sys.modules[self._resolve(name.partition(".")[0])]
        return self._importlib if module is importlib else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._resolve(name), package)

    def _resolve(self, name: str) -> str:
        if (top := name.partition(".")[0]) not in self._own:
            self._own[top] = self._is_own(top)
        return f"{self._package}.{name}" if self._own[top] else name

    def _is_own(self, name: str) -> bool:
        """A helper named `_…` always is. Any other file gives way to a module of that name."""
        here = bool(_find(name, [str(self._directory)]))
        if here and name.startswith("_") and not name.startswith("__"):
            return True
        if name in sys.modules:
            return False
        if not (usual := importlib.util.find_spec(name)):
            return here
        # A plugin may have put its directory on `sys.path`, and then Python looks here too.
        places = usual.submodule_search_locations or [usual.origin or ""]
        return all(Path(place).parent == self._directory for place in places)


sys.meta_path.insert(0, _PluginFinder())
