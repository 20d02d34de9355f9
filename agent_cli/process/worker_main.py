"""The script that a `Worker` runs: pickled requests on stdin, and pickled replies on stdout.

A reply is its length and then a pair: "progress", "result" or "error", and a value. The script's
arguments are the directories of the installed packages.
"""

import os
import pickle
import sys
import threading
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def main() -> None:
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # Nothing that a library reads or prints may touch those two.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path += sys.argv[1:]
    _import_agent()
    lock = threading.Lock()

    def send(kind: str, value: object) -> None:
        reply = pickle.dumps((kind, value))
        with lock:
            replies.writelines([len(reply).to_bytes(8), reply])
            replies.flush()

    while requests.peek(1):
        function, arguments, wants_progress = pickle.load(requests)
        module, _, name = function.partition(":")
        keywords = {"progress": lambda *values: send("progress", values)} if wants_progress else {}
        try:
            send("result", getattr(import_module(module), name)(*arguments, **keywords))
        except Exception as error:
            send("error", _portable(error))


def _import_agent() -> None:
    """Import the package without putting its parent, which may be a project, on the path."""
    parent = __file__.rsplit("/", 3)[0]
    spec = PathFinder.find_spec("agent_cli", [parent])
    assert spec and spec.loader
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _portable(error: Exception) -> Exception:
    """The error, or its text if the parent would have to import a library to load it."""
    package = type(error).__module__.partition(".")[0]
    if package == "agent_cli" or package in sys.stdlib_module_names:
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:
            return RuntimeError(str(error))
        return error
    if isinstance(error, MemoryError):
        return MemoryError()
    return RuntimeError(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
