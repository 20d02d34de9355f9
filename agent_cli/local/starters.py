"""The starter models: where they come from, what they need, and where they are installed."""

from dataclasses import field
from pathlib import Path

from agent_cli.local.ollama_api import Version, normalized_name
from agent_cli.local.server import local_dir
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class Starter:
    """Published weights. NAME.Modelfile, beside this module, has their template for tool calls."""

    name: str
    repository: str
    # Fixed, so that a resumed download cannot join the halves of two files.
    revision: str
    files: tuple[str, ...]
    download_bytes: int
    peak_disk_bytes: int
    checksums: dict[str, str] = field(default_factory=dict)
    """The pinned SHA-256 of a file, by name. Other files are checked against the hub's."""
    quantize_to: str | None = None
    """Set for safetensors, which Ollama has to convert."""
    min_ollama: Version = (0, 0, 0)

    @property
    def store(self) -> Path:
        """The directory of models that holds it. It appears only once the model is complete."""
        return local_dir() / "starters" / self.name

    @property
    def is_installed(self) -> bool:
        return self.store.exists()

    @property
    def download_dir(self) -> Path:
        """Where its files are kept between attempts, so that a download can resume."""
        return downloads_dir() / self.name


PREFERRED = Starter(
    name="smollm3-starter",
    repository="ggml-org/SmolLM3-3B-GGUF",
    revision="4965cb60b150737b68a0408c36aeefb65078f894",
    files=("SmolLM3-Q4_K_M.gguf",),
    checksums={
        "SmolLM3-Q4_K_M.gguf": "8334b850b7bd46238c16b0c550df2138f0889bf433809008cc17a8b05761863e"
    },
    download_bytes=1_915_305_312,
    # The import copies the file.
    peak_disk_bytes=3_900_000_000,
    min_ollama=(0, 11, 5),
)
FALLBACK = Starter(
    name="smollm2-starter",
    repository="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    revision="31b70e2e869a7173562077fd711b654946d38674",
    files=(
        "config.json",
        "generation_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "vocab.json",
        "model.safetensors",
    ),
    download_bytes=3_425_688_629,
    # The import holds three copies of the weights and two of the quantized model at once.
    peak_disk_bytes=14_000_000_000,
    quantize_to="q8_0",
)
_BEST_FIRST = (PREFERRED, FALLBACK)


def downloads_dir() -> Path:
    return local_dir() / "downloads"


def named(model: str) -> Starter | None:
    name = normalized_name(model)
    return next((starter for starter in _BEST_FIRST if starter.name == name), None)


def best_installed() -> Starter | None:
    return next((starter for starter in _BEST_FIRST if starter.is_installed), None)
