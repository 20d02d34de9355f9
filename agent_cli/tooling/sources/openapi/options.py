"""The settings of one API."""

from dataclasses import dataclass

import httpx2

from agent_cli.config.validation import parse_table
from agent_cli.errors import UsageError
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.openapi.transport import web_url


@dataclass(frozen=True)
class Options:
    spec: str
    base_url: str = ""
    tools: list[str] | None = None
    api_key_env: str = ""
    api_key_header: str = ""

    @property
    def spec_url(self) -> httpx2.URL | None:
        return web_url(self.spec)


def read_options(entry: SourceConfig) -> Options:
    table = entry.table("spec")
    options = parse_table(Options, table, entry.label)
    if "://" in options.spec and not options.spec_url:
        raise UsageError(f"Fix 'spec' in {entry.label}: give a file, or an http(s):// URL.")
    if options.base_url and not web_url(options.base_url):
        raise UsageError(f"Fix 'base_url' in {entry.label}: give an http:// or https:// URL.")
    if options.api_key_env and not options.api_key_env.isidentifier():
        raise UsageError(f"Fix 'api_key_env' in {entry.label}: give a variable's name, not a key.")
    if options.api_key_header and not options.api_key_env:
        raise UsageError(f"Add 'api_key_env' to {entry.label}: 'api_key_header' needs it.")
    return options
