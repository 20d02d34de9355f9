"""A named agent: a Markdown file with settings at its top, whose text is the system prompt."""

import re
from dataclasses import field
from pathlib import Path

from agent_cli.config.file import SOURCE_KINDS, Config, parse_config
from agent_cli.config.settings import ENDPOINT_KEYS, OWNER_OF_KEY
from agent_cli.config.validation import parse_settings, parse_table
from agent_cli.errors import UsageError
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, suggest

_FRONT_MATTER = r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)"
_LIST_KEYS = ("tools", "toolbox", "only_tools", "allow", "deny", "add_dir", "sources")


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
    sources: Config = field(default_factory=Config)
    prompt: str = ""
    """Opens the first message. It may have placeholders, such as `{id}`."""
    schema: str | Json | None = None

    @property
    def brings_tools(self) -> bool:
        has_sources = any(getattr(self.sources, kind) for kind in SOURCE_KINDS)
        return has_sources or bool(self.profile or self.values.keys() & {"tools", "toolbox"})

    @property
    def chooses_a_model(self) -> bool:
        return bool(self.profile or self.values.keys() & ENDPOINT_KEYS)


def parse_agent(text: str, path: Path, reference: str) -> AgentFile:
    """Raises UsageError, naming the file and the key."""
    table, body = split_front_matter(text, path)
    own_keys = vars(_OwnKeys()).keys()
    known = [*own_keys, *SOURCE_KINDS, *OWNER_OF_KEY]
    for key in table:
        if key not in known:
            raise UsageError(f"Unknown key '{key}' in {path}. {suggest(str(key), known)}")
    own = parse_table(_OwnKeys, {k: v for k, v in table.items() if k in own_keys}, str(path))
    sources = parse_config({k: v for k, v in table.items() if k in SOURCE_KINDS}, path)
    values = {key: value for key, value in table.items() if key in OWNER_OF_KEY}
    for key in _LIST_KEYS:
        if isinstance(values.get(key), str):
            values[key] = [values[key]]
    if isinstance(values.get("reasoning"), bool):  # YAML reads `on` and `off` so.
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
    )


def split_front_matter(text: str, path: Path) -> tuple[Json, str]:
    """The YAML table between two lines of `---`, and the text after it."""
    import yaml

    parts = re.match(_FRONT_MATTER, text, re.DOTALL | re.MULTILINE)
    if not parts:
        if text.lstrip().startswith("---"):
            raise UsageError(f"The settings in {path} have no end. Add a line of --- after them.")
        return {}, text.strip()
    try:
        node = yaml.compose(parts[1], yaml.SafeLoader)
        table = yaml.safe_load(parts[1]) or {}
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        problem = getattr(error, "problem", None) or one_line(str(error), 100)
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 2}" if mark else ""
        raise UsageError(
            f"The settings in {path} are not valid YAML{where}: {problem}. "
            "Put quotes around a value that holds a colon, a brace or a star."
        ) from None
    if not isinstance(table, dict):
        raise UsageError(f"The settings in {path} must be lines of `key: value`.")
    keys = [key.value for key, _ in node.value] if node and table else []
    for key in keys:
        if keys.count(key) > 1:  # YAML would keep only the last, and so drop rules in silence.
            raise UsageError(f"{path} has the key '{key}' twice. Join them into one.")
    return table, parts[2].strip()
