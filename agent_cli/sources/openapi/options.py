"""Reads and checks an `[openapi.NAME]` table, and fills in its variables."""

import re
from dataclasses import field
from pathlib import Path

import httpx2

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.openapi.urls import origin, web_url
from agent_cli.sources.variables import expand_variables, mask_if_credential
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These describe a request's body, so no one value fits every request.
_BODY_HEADERS = {"content-length", "content-type", "transfer-encoding"}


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
        value = expand_variables(template, entry, on_value=_mask).strip()
        mask_if_credential(name, value)
        if not (value.isascii() and value.isprintable()):
            raise AgentError(
                f"{entry.label} cannot send the header {name}: it is not one line of ASCII. Fix it."
            )
        if name.lower() not in _BODY_HEADERS:
            headers[name] = value
    return headers


def _mask(variable: str, value: str) -> None:
    secrets.protect(value)
