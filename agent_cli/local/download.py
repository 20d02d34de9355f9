"""Downloads from Hugging Face that go on where an earlier run stopped.

`snapshot_download` drops a partial file when its process ends, so this keeps the file and hands
it to `http_get`, the library's function underneath, which resumes and retries.
"""

import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub.file_download import http_get
from huggingface_hub.utils.tqdm import disable_progress_bars

from agent_cli.errors import AgentError
from agent_cli.network import proxy_for
from agent_cli.text import one_line

_SHA256_DIGITS = 64


def download(
    repository: str,
    revision: str,
    names: Sequence[str],
    directory: Path,
    on_progress: Callable[[int, int], None],
) -> None:
    if huggingface_hub.is_offline_mode():
        raise AgentError(f"HF_HUB_OFFLINE forbids the download of {repository}. Unset it.")
    huggingface_hub.set_client_factory(_client)
    directory.mkdir(parents=True, exist_ok=True)
    urls = {
        directory / name: huggingface_hub.hf_hub_url(repository, name, revision=revision)
        for name in names
    }
    try:
        _download_all(urls, on_progress)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        raise AgentError(
            f"Cannot download {repository}: {one_line(str(error), 300)}\n"
            "Check the network, the proxy settings and SSL_CERT_FILE, then run the command "
            "again. The download will go on where it stopped."
        ) from None


def _download_all(urls: dict[Path, str], on_progress: Callable[[int, int], None]) -> None:
    facts = {
        path: huggingface_hub.get_hf_file_metadata(url, token=False) for path, url in urls.items()
    }
    total = sum(file.size or 0 for file in facts.values())

    def report() -> None:
        on_progress(sum(path.stat().st_size for path in urls if path.exists()), total)

    report()
    for path, url in urls.items():
        with _WatchedFile(path, report) as file, disable_progress_bars():
            http_get(
                url,
                file,
                resume_size=file.tell(),
                expected_size=facts[path].size,
                # A byte range of a compressed reply would not continue the file.
                headers={"Accept-Encoding": "identity"},
            )
        _verify(path, facts[path].etag or "")


def _verify(path: Path, etag: str) -> None:
    # Only a large file has its SHA-256 as its ETag.
    if len(etag) != _SHA256_DIGITS:
        return
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != etag:
        path.unlink()
        raise AgentError(f"{path.name} arrived damaged and was deleted. Run the command again.")


def _client() -> httpx2.Client:
    """The library's own client refuses a socks:// proxy, and sends loopback through a proxy."""
    return httpx2.Client(
        proxy=proxy_for(huggingface_hub.constants.ENDPOINT),
        verify=httpx2.create_ssl_context(),
        trust_env=False,
        follow_redirects=True,
    )


class _WatchedFile(io.BufferedWriter):
    def __init__(self, path: Path, on_write: Callable[[], None]) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._on_write = on_write

    def write(self, chunk: Any, /) -> int:
        written = super().write(chunk)
        self.flush()
        self._on_write()
        return written
