"""Installing what the starter model lacks: with consent, and by one process at a time."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from agent_cli.errors import AgentError, UsageError
from agent_cli.local import runtime, starter
from agent_cli.local.interface import Reporter
from agent_cli.local.layout import Layout

_USE_A_GATEWAY = "run `agent init` to use a gateway"


def ensure_installed(layout: Layout, users_binary: str | None, reporter: Reporter) -> str:
    """Give the `ollama` binary that serves the starter model."""
    binary = users_binary or str(layout.binary)
    if shutil.which(binary) and layout.models.exists() and not layout.downloads.exists():
        return binary

    with _exclusive(layout, reporter):
        # Look again: the process that held the lock may have done the work.
        needs_runtime = not shutil.which(binary)
        needs_model = not layout.models.exists()
        with _empty_scratch(layout):
            if needs_runtime or needs_model:
                _require_libraries(needs_runtime, needs_model)
                _ask(layout, needs_runtime, needs_model, reporter)
            if needs_runtime:
                runtime.install(layout, reporter)
            if needs_model:
                starter.install(layout, binary, reporter)
        shutil.rmtree(layout.downloads, ignore_errors=True)
    return binary


def _require_libraries(needs_runtime: bool, needs_model: bool) -> None:
    needed = {"rattler": needs_runtime, "huggingface_hub": needs_model}
    if not all(find_spec(module) for module in needed if needed[module]):
        raise UsageError(
            "Fetching the local model needs the `local` extra. Add `[local]` to the path or "
            f"wheel that you installed, as in `pip install '.[local]'`, or {_USE_A_GATEWAY}."
        )


def _ask(layout: Layout, needs_runtime: bool, needs_model: bool, reporter: Reporter) -> None:
    space = 0
    if needs_runtime:
        space += runtime.PEAK_DISK_BYTES
        reporter.say(f"Ollama will be fetched from conda-forge: {_size(runtime.DOWNLOAD_BYTES)}.")
    if needs_model:
        fetched = sum(path.stat().st_size for path in layout.weights.glob("*"))
        space += starter.PEAK_DISK_BYTES - fetched
        reporter.say(
            f"{starter.REPOSITORY} will be fetched from huggingface.co: "
            f"{_size(starter.DOWNLOAD_BYTES)}"
            + (f", of which {_size(fetched)} is here already" if fetched else "")
            + f". Once converted, it takes {_size(starter.FINAL_DISK_BYTES)}."
        )

    need = f"Setting up needs {_size(space)} of free disk in {layout.root}"
    if (free := shutil.disk_usage(layout.root).free) < space:
        raise AgentError(
            f"{need}, which has {_size(free)}. Free some space, set AGENT_CLI_HOME to a "
            f"directory on a larger disk, or {_USE_A_GATEWAY}."
        )
    reporter.say(f"{need}.")
    if not reporter.confirm("Download now?"):
        raise UsageError(f"Nothing was downloaded. To go without a local model, {_USE_A_GATEWAY}.")


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


@contextmanager
def _exclusive(layout: Layout, reporter: Reporter) -> Iterator[None]:
    layout.root.mkdir(parents=True, exist_ok=True)
    # The kernel drops this lock with its holder, so a killed process leaves none behind.
    with layout.lock.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            reporter.say("Waiting for another `agent` that is setting up the local model.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _empty_scratch(layout: Layout) -> Iterator[None]:
    shutil.rmtree(layout.scratch, ignore_errors=True)
    layout.scratch.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(layout.scratch, ignore_errors=True)
