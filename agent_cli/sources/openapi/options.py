"""Reads an `[openapi.NAME]` table, fills in its variables, and finds the files that it names."""

import os
import re
from dataclasses import field, replace
from pathlib import Path
from urllib.parse import unquote

import httpx2

from agent_cli.config.keys import key_command_files
from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.openapi.files import MAX_DOCUMENT_BYTES
from agent_cli.sources.openapi.sender import origin, web_url
from agent_cli.sources.variables import expand_variables, mask_if_credential
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These describe a request's body, so no one value fits every request.
_BODY_HEADERS = {"content-length", "content-type", "transfer-encoding"}
# The file of a `$ref`, in JSON or YAML. Parsing a large document would take seconds.
_REFERENCED_FILE = re.compile(r"""\$ref["']?\s*:\s*(?:[>|]-?\s+)?["']?([^"'#,}\r\n]+)""")


@quick_dataclass
class ApiOptions:
    """The table as the user wrote it."""

    spec: str
    base_url: str = ""
    tools: list[str] | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    api_key: str | None = field(default=None, repr=False)
    api_key_env: str = ""
    api_key_command: str | list[str] = ""
    api_key_header: str = ""


@quick_dataclass
class ApiSettings:
    """The options, with the values of those that can hold a variable."""

    options: ApiOptions
    spec: Path | httpx2.URL
    base_url: httpx2.URL | None
    headers: dict[str, str] = field(repr=False)

    @property
    def document_headers(self) -> dict[str, str]:
        """The headers for fetching the document. A host other than the API's gets none."""
        if isinstance(self.spec, Path):
            return {}
        if self.base_url and origin(self.base_url) != origin(self.spec):
            return {}
        return self.headers


def read_settings(entry: SourceConfig) -> ApiSettings:
    options = parse_table(ApiOptions, entry.table("spec"), entry.label)
    _check_key_options(options, entry.label)
    return ApiSettings(
        options=options,
        spec=_read_spec(options.spec, entry),
        base_url=_read_base_url(options.base_url, entry),
        headers=_read_headers(options.headers, entry),
    )


def _check_key_options(options: ApiOptions, label: str) -> None:
    given = [options.api_key is not None, bool(options.api_key_env), bool(options.api_key_command)]
    if sum(given) > 1:
        raise UsageError(
            f"{label} has several of 'api_key', 'api_key_env' and 'api_key_command'. Keep one."
        )
    if options.api_key_header and not any(given):
        raise UsageError(
            f"Add 'api_key_env' or 'api_key_command' to {label}: 'api_key_header' needs a key."
        )


def _read_spec(spec: str, entry: SourceConfig) -> Path | httpx2.URL:
    if url := _read_url(spec, entry):
        return url
    # A variable cannot name a file, because a project's trust covers only files that it can see.
    if "://" in spec or "${" in spec:
        raise UsageError(f"Fix 'spec' in {entry.label}: give a file, or an http(s):// URL.")
    return entry.path(spec)


def _read_base_url(base_url: str, entry: SourceConfig) -> httpx2.URL | None:
    url = _read_url(base_url, entry)
    if base_url and not url:
        raise UsageError(f"Fix 'base_url' in {entry.label}: give an http:// or https:// URL.")
    return url


def _read_url(text: str, entry: SourceConfig) -> httpx2.URL | None:
    """Only the URL's credentials are masked. Masking its host would break links in results."""
    url = web_url(expand_variables(text, entry).strip())
    if url:
        secrets.protect(url.password)
        for name, value in url.params.multi_items():
            mask_if_credential(name, value)
    return url


def _read_headers(templates: dict[str, str], entry: SourceConfig) -> dict[str, str]:
    headers = {}
    for name, template in templates.items():
        if not _HEADER_NAME.fullmatch(name):
            raise UsageError(
                f"Fix 'headers' in {entry.label}: a header's name has no spaces or colons. "
                'Write them as headers = { X-Name = "value" }.'
            )
        value = expand_variables(template, entry, on_value=mask_if_credential).strip()
        mask_if_credential(name, value)
        if not (value.isascii() and value.isprintable()):
            raise AgentError(
                f"{entry.label} cannot send the header {name}: it is not one line of ASCII. Fix it."
            )
        if name.lower() not in _BODY_HEADERS:
            headers[name] = value
    return headers


def code_paths(entry: SourceConfig) -> list[Path]:
    """The files that decide where the API's requests go, and with which key."""
    options = parse_table(ApiOptions, entry.table("spec"), entry.label)
    paths = [] if "://" in options.spec else _document_files(entry.path(options.spec))
    if options.api_key_command:
        environment = replace(entry.environment, cwd=entry.base)
        paths += key_command_files(options.api_key_command, environment)
    return paths


def _document_files(document: Path) -> list[Path]:
    """The document, and the files below its directory that it refers to at any depth."""
    real_document = Path(os.path.realpath(document))
    found = {real_document}
    pending = [real_document]
    while pending:
        file = pending.pop()
        for name in _referenced_names(file):
            path = Path(os.path.realpath(file.parent / name))
            is_new = path not in found and path.is_relative_to(real_document.parent)
            if is_new and os.path.isfile(path):  # noqa: PTH113 - Path's raises for too long a name.
                found.add(path)
                pending.append(path)
    return [document, *sorted(found - {real_document})]


def _referenced_names(file: Path) -> set[str]:
    try:
        if not file.is_file():
            return set()
        with file.open(encoding="utf-8", errors="replace") as stream:
            text = stream.read(MAX_DOCUMENT_BYTES)
    except OSError:
        return set()
    names = {unquote(name.strip()).replace("\\/", "/") for name in _REFERENCED_FILE.findall(text)}
    return {name for name in names if "\0" not in name}
