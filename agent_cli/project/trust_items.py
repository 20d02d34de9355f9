"""Lists what a project's files would do. A trust record keeps a digest of each item."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256

from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.project.snapshot import MODULE_SUFFIXES, Snapshot
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact

_HOOKS = "Runs these hooks, outside the sandbox"
_PROGRAMS = "Starts these programs and servers"
_DESTINATIONS = "Sends your messages or keys here"
_RULES = "Sets these rules"
_SETTINGS = "Sets"
_CODE = "Runs this code"
_AGENTS = "Offers these agents"
_SKILLS = "Offers these skills and commands"
_FILES = "Uses these files"
_OUTSIDE = "Loads from outside the project, where changes go unnoticed"
_DATA = "Lets the model read these databases and documents"
_QUERIES = "Offers these queries as tools"
_PACKAGES = "Needs these packages, which `agent tools install` would install"
HEADINGS = (
    *(_HOOKS, _PROGRAMS, _DESTINATIONS, _DATA, _RULES, _SETTINGS),
    *(_CODE, _PACKAGES, _QUERIES, _AGENTS, _SKILLS, _FILES, _OUTSIDE),
)
_HEADING_OF_KEY = {
    **dict.fromkeys(("commands", "mcp", "api_key_command", "check"), _PROGRAMS),
    **dict.fromkeys(("provider", "base_url", "fallback", "openapi", "web_search"), _DESTINATIONS),
    **dict.fromkeys(("embedding_model", "embedding_profile", "provider_tools"), _DESTINATIONS),
    **dict.fromkeys(("api_key_env", "headers", "headers_env"), _DESTINATIONS),
    **dict.fromkeys(("data", "docs", "mysql", "postgres", "sqlite"), _DATA),
    **dict.fromkeys(("allow", "ask", "deny", "deny_others", "mode", "add_dir"), _RULES),
    **dict.fromkeys(("sandbox", "sandbox_network", "sandbox_env"), _RULES),
}
_HEADING_OF_DIRECTORY = {
    **dict.fromkeys((layout.SKILLS, layout.CLAUDE_SKILLS, layout.CLAUDE_COMMANDS), _SKILLS),
    **dict.fromkeys((layout.AGENTS, layout.CLAUDE_AGENTS), _AGENTS),
}


@quick_dataclass
class Item:
    """One line of the trust screen."""

    heading: str
    label: str
    """What it is, such as a file's name or a setting's key. The trust record stores this."""
    value: str = ""
    """A setting's value. It may be a credential, so only its digest is stored."""
    file_digest: str = ""

    @property
    def digest(self) -> str:
        content = json.dumps([self.value, self.file_digest])
        return sha256(content.encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.label} = {self.value}" if self.value else self.label


def items_of(snapshot: Snapshot) -> list[Item]:
    """Everything that the snapshot's files would do. No value is shortened."""
    items = []
    for file in snapshot.hook_files:
        items += [Item(_HOOKS, redact(str(hook))) for hook in file.hooks]
    for key, value in snapshot.config.items():
        items += _settings(_HEADING_OF_KEY.get(key, _SETTINGS), {key: value})
    for name, table in snapshot.agents.items():
        for key, value in table.items():
            items += _settings(_HEADING_OF_KEY.get(key, _AGENTS), {key: value}, f"agent {name}: ")
    items += _settings(_PROGRAMS, snapshot.mcp_servers)
    if snapshot.claude:
        items += [Item(_RULES, redact(rule)) for rule in snapshot.claude.written_rules]
    for name, digest in sorted(snapshot.files.items()):
        items.append(Item(_heading_of_file(name), name, file_digest=digest))
    items += _packages(snapshot)
    items += [Item(_OUTSIDE, name) for name in snapshot.outside]
    return list(dict.fromkeys(items))


def digests_of(items: Iterable[Item]) -> dict[str, str]:
    return {item.label: item.digest for item in items}


def _packages(snapshot: Snapshot) -> Iterator[Item]:
    """What the plugins' headers ask for. A broken header installs nothing."""
    for name, source in sorted(snapshot.with_headers.items()):
        from agent_cli.tooling.plugins.packages import read_header

        with suppress(UsageError):
            for requirement in read_header(source).requirements:
                yield Item(_PACKAGES, f"{redact(str(requirement))}, for {name}")


def _settings(heading: str, table: Json, prefix: str = "") -> Iterator[Item]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _settings(heading, value, f"{prefix}{key}.")
        else:
            text = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
            yield Item(heading, f"{prefix}{key}", text)


def _heading_of_file(name: str) -> str:
    for directory, heading in _HEADING_OF_DIRECTORY.items():
        if name.startswith(f"{directory}/") and name.lower().endswith(".md"):
            return heading
    if name.lower().endswith(".sql"):
        return _QUERIES
    return _CODE if name.lower().endswith((*MODULE_SUFFIXES, ".sh", ".js", ".ts")) else _FILES
