"""Defers the parts of `import openai` that sending a request does not need.

Most of that import builds classes for every API the SDK covers, and this program reads replies as
plain JSON. The packages named here run their `__init__` when a name is first asked of them, so a
plugin that uses the SDK still gets all of it. `importlib.util.LazyLoader` would not do: importing a
submodule triggers it.
"""

import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_PACKAGES = {
    "openai",
    "openai.lib",
    "openai.types",
    "openai.types.shared",
    "httpcore2",
    "httpcore2._async",
    # HTTPX imports these for SOCKS proxies, host names that are not ASCII, and TLS.
    "socksio",
    "idna",
    "truststore",
    # It imports a parser for each style, and most docstrings are in Google's.
    "docstring_parser",
}

# The modules that define what a request needs. Their classes need no `__init__`.
_ESSENTIAL_MODULES = {
    "openai": ("_types", "_exceptions", "_streaming", "_client"),
    "httpcore2": ("_exceptions", "_models", "_async.connection_pool"),
}
_loading = threading.RLock()


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    _leave_out_pydantics_plugins()


def _leave_out_pydantics_plugins() -> None:
    """Pydantic reads every package's metadata to find them, and would show them all our values.

    Its own switch is a variable, which the user's commands would inherit.
    """
    loader = ModuleType("pydantic.plugin._loader")
    vars(loader)["get_plugins"] = tuple
    sys.modules.setdefault(loader.__name__, loader)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PACKAGES else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """Leaves a package empty but for a `__getattr__`, which loads what is asked for."""

    def exec_module(self, module: ModuleType) -> None:
        self._package = module
        self._is_loaded = False
        vars(module)["__getattr__"] = self._get

    def _get(self, name: str) -> object:
        full_name = f"{self.name}.{name}"
        if name.startswith("_"):
            if PathFinder.find_spec(full_name, self._package.__path__):
                return import_module(full_name)
        else:
            for submodule in _ESSENTIAL_MODULES.get(self.name, ()):
                module = import_module(f"{self.name}.{submodule}")
                value = getattr(module, name, None)
                if getattr(value, "__module__", None) in (module.__name__, self.name):
                    setattr(self._package, name, value)
                    return value
        self._load()
        namespace = vars(self._package)
        if name in namespace:
            return namespace[name]
        if namespace["__getattr__"] != self._get:  # The package has brought its own.
            return getattr(self._package, name)
        raise AttributeError(f"module {self.name!r} has no attribute {name!r}")

    def _load(self) -> None:
        with _loading:
            if self._is_loaded:
                return
            self._is_loaded = True
            namespace = vars(self._package)
            # A plugin may have assigned one, such as `openai.api_key`.
            assigned = {name: value for name, value in namespace.items() if name[0] != "_"}
            super().exec_module(self._package)
            namespace.update(assigned)
