"""The starter model: published weights, turned into an Ollama model that calls tools."""

import json
from functools import partial
from importlib.resources import files
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.local import server
from agent_cli.local.interface import Reporter
from agent_cli.local.layout import Layout
from agent_cli.local.process import tethered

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
_PARAMETERS = {
    "num_ctx": 8192,
    "stop": "<|im_end|>",
    # Sampling ruins this model's answers, and Ollama's /v1 replaces a model's temperature with 1
    # when the request has none. It leaves top_k alone.
    "top_k": 1,
    # The model has to repeat digits and names exactly. The cap ends a reply that loops.
    "repeat_penalty": 1,
    "num_predict": 1024,
}


def install(layout: Layout, binary: str, reporter: Reporter) -> None:
    from agent_cli.local import hub

    on_progress = partial(reporter.progress, "Downloading the model")
    hub.download(REPOSITORY, _REVISION, _FILES, layout.weights, on_progress)

    reporter.progress("Converting the model", 0, None)
    draft = layout.scratch / "models"
    _create(layout, binary, draft)
    _delete_unused_blobs(draft)
    draft.rename(layout.models)


def _create(layout: Layout, binary: str, models: Path) -> None:
    template = files(__package__).joinpath("chat_template.gotmpl").read_text(encoding="utf-8")
    lines = ["FROM .", f'TEMPLATE """{template}"""']
    lines += [f"PARAMETER {name} {value}" for name, value in _PARAMETERS.items()]
    modelfile = layout.weights / "Modelfile"
    modelfile.write_text("\n".join(lines) + "\n", encoding="utf-8")

    command = [binary, "create", NAME, "--quantize", "q8_0", "--file", str(modelfile)]
    with (
        server.running(binary, models, layout.log) as url,
        tethered(command, server.environment(url, models), layout.log) as creation,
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
