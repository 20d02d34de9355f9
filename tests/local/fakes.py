"""Stand-ins for the user, Ollama and Hugging Face. As a script, this is the `ollama` command."""

import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
WEIGHTS = bytes(range(256)) * 4
WITH_TOOLS = ["completion", "tools"]


class User:
    def __init__(self) -> None:
        self.agrees = True
        self.heard: list[str] = []
        self.asked: list[str] = []
        self.steps: list[tuple[str, int, int | None]] = []

    def say(self, message: str) -> None:
        self.heard.append(message)

    def confirm(self, question: str) -> bool:
        self.asked.append(question)
        return self.agrees

    def progress(self, label: str, done: int, total: int | None) -> None:
        self.steps.append((label, done, total))


class _Handler(BaseHTTPRequestHandler):
    server: Any

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: Any) -> None:
        pass


class _OllamaHandler(_Handler):
    def do_GET(self) -> None:
        self.server.requests.append(self.path)
        listing = json.dumps({"models": self.server.models}).encode()
        self.reply(200, self.server.page or listing)

    def do_POST(self) -> None:
        self.server.requests.append(self.path)
        name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        found = next((model for model in self.server.models if model["name"] == name), None)
        self.reply(200 if found else 404, json.dumps(found).encode())


class Ollama(ThreadingHTTPServer):
    def __init__(self, models: list[Json], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _OllamaHandler)
        self.models = models
        self.page = b""
        self.requests: list[str] = []


class _HubHandler(_Handler):
    def content(self) -> bytes:
        return WEIGHTS if self.path.endswith(".safetensors") else b"{}"

    def do_HEAD(self) -> None:
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.content())))
        self.send_header("ETag", hashlib.sha256(self.content()).hexdigest())
        self.end_headers()

    def do_GET(self) -> None:
        start = int(self.headers.get("Range", "0").strip("bytes=-"))
        self.server.fetched.append((Path(self.path).name, start))
        self.reply(206 if start else 200, self.content()[start:])


class Hub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.status = 200
        self.fetched: list[tuple[str, int]] = []


def _serve(store: Path) -> None:
    # Like Ollama, it has a child. Both hold the pipe open, so its end shows that both have ended.
    lifeline = [os.open(pipe, os.O_WRONLY)] if (pipe := os.getenv("FAKE_LIFELINE")) else []
    subprocess.Popen(["sleep", "60"], pass_fds=lifeline)
    record = {"pid": os.getpid(), "environment": dict(os.environ)}
    Path(os.environ["FAKE_RECORD"]).write_text(json.dumps(record))
    models = [json.loads(path.read_text()) for path in store.glob("manifests/**/latest")]
    Ollama(models, urlsplit(os.environ["OLLAMA_HOST"]).port or 0).serve_forever()


def _create(store: Path, name: str, modelfile: Path) -> None:
    assert (modelfile.parent / "model.safetensors").read_bytes() == WEIGHTS
    (store / "blobs").mkdir(parents=True)
    for blob in ("config", "intermediate", "model"):
        (store / "blobs" / f"sha256-{blob}").write_text(modelfile.read_text())
    manifest = store / "manifests/registry.ollama.ai/library" / name / "latest"
    manifest.parent.mkdir(parents=True)
    parts = {"config": {"digest": "sha256:config"}, "layers": [{"digest": "sha256:model"}]}
    manifest.write_text(json.dumps({"name": name, **parts}))


if __name__ == "__main__":
    command, store = sys.argv[1], Path(os.environ["OLLAMA_MODELS"])
    if command == "create":
        _create(store, sys.argv[2], Path(sys.argv[-1]))
    if command == os.getenv("FAKE_FAILURE"):
        sys.exit(f"Error: {command} failed")
    if command == "serve":
        _serve(store)
