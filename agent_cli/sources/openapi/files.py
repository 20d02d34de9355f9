"""Reads the files of an OpenAPI document, from disk or a server, within limits."""

import os
import re
from collections.abc import Callable, Mapping
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import httpx2

from agent_cli.files.secret_files import looks_secret

MAIN_FILE = ""
"""The name of the document's own file. The others are named by their path from its directory."""
MAX_DOCUMENT_BYTES = 20_000_000
ABSOLUTE_REFERENCE = re.compile(r"/|[A-Za-z][A-Za-z0-9+.-]*:")

_MAX_FILES = 5000
_OUTSIDE = "It leads outside the document's directory, and is never fetched. Bundle the document."


class ApiDocumentError(Exception):
    """What is wrong with the document and what to do, in whole sentences."""


class DocumentFiles:
    """The document's own file and those that it refers to. Each is read once, which blocks."""

    def __init__(self, location: Path | httpx2.URL, fetch: Callable[[httpx2.URL], bytes]) -> None:
        self.location = location
        self._fetch = fetch
        self._bytes_left = MAX_DOCUMENT_BYTES
        self._contents: dict[str, bytes] = {}
        self._errors: dict[str, str] = {}

    def read(self, name: str) -> bytes:
        self._load_once(name)
        if name in self._errors:
            raise ApiDocumentError(self._errors[name])
        return self._contents[name]

    def versions(self) -> dict[str, str]:
        """For each file that was asked for, a text that changes when the file does."""
        return {name: self._version(name) for name in [*self._contents, *self._errors]}

    def have_versions(self, versions: Mapping[str, str]) -> bool:
        """Whether the files are still as they were when `versions` was taken."""
        return all(self._version(name) == version for name, version in versions.items())

    def _version(self, name: str) -> str:
        self._load_once(name)
        return self._errors.get(name) or sha256(self._contents[name]).hexdigest()

    def _load_once(self, name: str) -> None:
        if name in self._contents or name in self._errors:
            return
        try:
            self._contents[name] = self._load(name)
        except ApiDocumentError as error:
            self._errors[name] = str(error)

    def _load(self, name: str) -> bytes:
        location = self.location if name == MAIN_FILE else self._locate(name)
        data = self._read_file(location) if isinstance(location, Path) else self._fetch(location)
        if len(data) > self._bytes_left:
            raise ApiDocumentError(
                f"The document is larger than {MAX_DOCUMENT_BYTES // 1_000_000} MB. "
                "Check that it is the right file, or keep only the paths you need."
            )
        self._bytes_left -= len(data)
        return data

    def _read_file(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(self._bytes_left + 1)
        except OSError as error:
            raise ApiDocumentError(f"{error.strerror}. Check the path.") from None

    def _locate(self, name: str) -> Path | httpx2.URL:
        if ABSOLUTE_REFERENCE.match(name) or ".." in name.split("/"):
            raise ApiDocumentError(_OUTSIDE)
        if "\\" in name or "\0" in name:
            raise ApiDocumentError(_OUTSIDE)
        if len(self._contents) + len(self._errors) > _MAX_FILES:
            raise ApiDocumentError(f"There are over {_MAX_FILES:,} files. Bundle the document.")
        if isinstance(self.location, httpx2.URL):
            return self.location.join(quote(name))
        directory = self.location.resolve().parent
        real_path = Path(os.path.realpath(directory / name))
        if not real_path.is_relative_to(directory):
            raise ApiDocumentError(_OUTSIDE)
        # What a reference leads to is shown to the model.
        if looks_secret(real_path.relative_to(directory)):
            raise ApiDocumentError("Its name is that of a file with secrets. Rename it.")
        if not os.path.isfile(real_path):  # noqa: PTH113 - Path.is_file raises for too long a name.
            raise ApiDocumentError("No such file is beside the document. Check the path.")
        return real_path
