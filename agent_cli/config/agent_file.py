"""A named agent: a Markdown file with settings at its top, whose text is the system prompt."""

import re
from dataclasses import field
from pathlib import Path

from agent_cli.config.file import parse_sources
from agent_cli.config.settings import ENDPOINT_KEYS, OWNER_OF_KEY
from agent_cli.config.source_kinds import SOURCE_KINDS, SourceTables
from agent_cli.config.validation import parse_settings, parse_table
from agent_cli.errors import UsageError
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, suggest

_TOOL_KEYS = ("tools", "toolbox", "only_tools", "sources")
_BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_LIST_KEYS = {*_TOOL_KEYS, "allow", "ask", "deny", "add_dir", "sandbox_env"}


@quick_dataclass
class _OwnKeys:
    """The keys that an agent has and a profile lacks."""

    name: str = ""
    description: str = ""
    profile: str | None = None
    prompt: str = ""
    schema: str | Json | None = None


@quick_dataclass(kw_only=True)
class AgentFile:
    name: str
    path: Path
    reference: str
    """What finds it again: its name, or its path if the user named the file."""
    description: str = ""
    profile: str | None = None
    values: Json = field(default_factory=dict)
    """Keys of a profile. Their relative paths start from the file's directory."""
    sources: SourceTables = field(default_factory=dict)
    prompt: str = ""
    """Opens the first message. It may have placeholders, such as `{id}`."""
    schema: str | Json | None = None
    names_tools: bool = False
    """Whether it names any tool or source, if only by an empty list. It then gets only those."""

    @property
    def chooses_a_model(self) -> bool:
        return bool(self.profile or self.values.keys() & ENDPOINT_KEYS)


def parse_agent(text: str, path: Path, reference: str) -> AgentFile:
    """Raises UsageError, naming the file and the key."""
    table, body = _split(text, path)
    own_keys = vars(_OwnKeys()).keys()
    known = [*own_keys, *SOURCE_KINDS, *OWNER_OF_KEY]
    for key in table:
        if key not in known:
            raise UsageError(f"Unknown key '{key}' in {path}. {suggest(str(key), known)}")
    own = parse_table(_OwnKeys, {k: v for k, v in table.items() if k in own_keys}, str(path))
    sources = parse_sources({k: v for k, v in table.items() if v is not None}, path)
    values = {key: value for key, value in table.items() if key in OWNER_OF_KEY}
    for key in _LIST_KEYS & values.keys():
        values[key] = _as_list(values[key])
    for key, value in values.items():
        if OWNER_OF_KEY[key].__annotations__[key] in (bool, bool | None):
            values[key] = _BOOLEAN_WORDS.get(str(value).lower(), value)
    if isinstance(values.get("reasoning"), bool):
        values["reasoning"] = "on" if values["reasoning"] else "off"
    if body:
        if "system" in values:
            raise UsageError(f"{path} has both `system` and a text. Keep one of them.")
        values["system"] = body
    parse_settings(values, str(path))
    return AgentFile(
        name=path.stem,
        path=path,
        reference=reference,
        description=one_line(own.description, 1000),
        profile=own.profile,
        values=values,
        sources=sources,
        prompt=own.prompt.strip(),
        schema=own.schema,
        names_tools=not table.keys().isdisjoint([*_TOOL_KEYS, *SOURCE_KINDS]),
    )


def _as_list(value: object) -> object:
    """People leave out the brackets of a list, or all of it."""
    if isinstance(value, str):
        return [item for item in re.split(r"\s*,\s*(?![^()]*\))", value.strip()) if item]
    return [] if value is None else value


def _split(text: str, path: Path) -> tuple[Json, str]:
    from agent_cli.files import front_matter

    try:
        return front_matter.split(text)
    except ValueError as error:
        raise UsageError(f"Cannot read the agent {path}: {error}.") from None
