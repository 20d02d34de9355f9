"""Installing the starter model and its Ollama: with consent, and by one process at a time."""

import asyncio
import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import AgentError, UsageError
from agent_cli.local import server
from agent_cli.text import one_line

if TYPE_CHECKING:
    from agent_cli.local import Reporter

NAME = "smollm2-starter"
REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DOWNLOAD_BYTES = 3_430_000_000
# The import holds three copies of the weights and two of the quantized model at once.
PEAK_DISK_BYTES = 14_000_000_000
FINAL_DISK_BYTES = 1_820_000_000

# A fixed revision, so that a resumed download cannot join the halves of two files.
_REVISION = "31b70e2e869a7173562077fd711b654946d38674"
_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "model.safetensors",
)
_MANIFEST = f"manifests/registry.ollama.ai/library/{NAME}/latest"
_OLLAMA_PACKAGE = "ollama 0.24.* cpu*"
_OLLAMA_DOWNLOAD_BYTES = 25_000_000
_OLLAMA_DISK_BYTES = 400_000_000
_USE_A_GATEWAY = "run `agent init` to use a gateway"


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.lock = root / "setup.lock"
        self.log = root / "ollama.log"
        # These two appear by a rename, once they are whole.
        self.runtime = root / "runtime"
        self.models = root / "models"
        self.binary = self.runtime / "bin" / "ollama"
        # Kept between attempts, so that a download can go on where it stopped.
        self.downloads = root / "downloads"
        self.weights = self.downloads / "weights"
        # Emptied before and after each attempt.
        self.scratch = root / "scratch"


def ensure_installed(layout: Layout, users_binary: str | None, reporter: "Reporter") -> str:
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
                _install_ollama(layout, reporter)
            if needs_model:
                _install_model(layout, binary, reporter)
        shutil.rmtree(layout.downloads, ignore_errors=True)
    return binary


def _require_libraries(needs_runtime: bool, needs_model: bool) -> None:
    needed = {"rattler": needs_runtime, "huggingface_hub": needs_model}
    if not all(find_spec(module) for module in needed if needed[module]):
        raise UsageError(
            "Fetching the local model needs the `local` extra. Add `[local]` to the path or "
            f"wheel that you installed, as in `pip install '.[local]'`, or {_USE_A_GATEWAY}."
        )


def _ask(layout: Layout, needs_runtime: bool, needs_model: bool, reporter: "Reporter") -> None:
    space = 0
    if needs_runtime:
        space += _OLLAMA_DISK_BYTES
        reporter.say(f"Ollama will be fetched from conda-forge: {_size(_OLLAMA_DOWNLOAD_BYTES)}.")
    if needs_model:
        fetched = sum(path.stat().st_size for path in layout.weights.glob("*"))
        space += PEAK_DISK_BYTES - fetched
        reporter.say(
            f"{REPOSITORY} will be fetched from huggingface.co: "
            f"{_size(DOWNLOAD_BYTES)}"
            + (f", of which {_size(fetched)} is here already" if fetched else "")
            + f". Once converted, it takes {_size(FINAL_DISK_BYTES)}."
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
def _exclusive(layout: Layout, reporter: "Reporter") -> Iterator[None]:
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


def _install_ollama(layout: Layout, reporter: "Reporter") -> None:
    reporter.progress("Installing Ollama", 0, None)
    try:
        asyncio.run(_unpack_ollama(layout))
    except Exception as error:  # Rattler's exceptions share no narrower base.
        raise AgentError(
            f"Cannot install Ollama from conda-forge: {one_line(str(error), 300)}\n"
            "Check the network and try again, or install Ollama yourself (https://ollama.com)."
        ) from None


async def _unpack_ollama(layout: Layout) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [_OLLAMA_PACKAGE],
        gateway=rattler.Gateway(cache_dir=layout.downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    draft = layout.scratch / "runtime"
    await rattler.install(
        packages,
        draft,
        alternative_target_prefix=layout.runtime,
        cache_dir=layout.downloads / "packages",
        show_progress=False,
    )
    draft.rename(layout.runtime)


def _install_model(layout: Layout, binary: str, reporter: "Reporter") -> None:
    from agent_cli.local import download

    on_progress = partial(reporter.progress, "Downloading the model")
    download.download(REPOSITORY, _REVISION, _FILES, layout.weights, on_progress)

    reporter.progress("Converting the model", 0, None)
    draft = layout.scratch / "models"
    _create(layout, binary, draft)
    _delete_unused_blobs(draft)
    draft.rename(layout.models)


def _create(layout: Layout, binary: str, models: Path) -> None:
    modelfile = layout.weights / "Modelfile"
    modelfile.write_bytes(files(__package__).joinpath("smollm2.Modelfile").read_bytes())

    command = [binary, "create", NAME, "--quantize", "q8_0", "--file", str(modelfile)]
    with (
        server.running(binary, models, layout.log) as url,
        server.tethered(command, server.environment(url, models), layout.log) as creation,
    ):
        if creation.wait() != 0:
            raise AgentError(
                f"Ollama could not convert the model. See why in {layout.log}, then run the "
                "command again. The download is kept."
            )


def _delete_unused_blobs(models: Path) -> None:
    manifest = json.loads((models / _MANIFEST).read_bytes())
    used = {part["digest"] for part in [manifest["config"], *manifest["layers"]]}
    for blob in models.glob("blobs/*"):
        if blob.name.replace("-", ":") not in used:
            blob.unlink()
