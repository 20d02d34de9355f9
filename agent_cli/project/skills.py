"""Skills: instructions in the SKILL.md format, which the model reads when it needs them.

A command in `.claude/commands` is a skill in one file.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from agent_cli.errors import ToolError, Warn
from agent_cli.events import Display
from agent_cli.files import front_matter
from agent_cli.files.secret_files import looks_secret
from agent_cli.files.tree import walk
from agent_cli.permissions.rules import narrowly_misses
from agent_cli.project.files import follow_inside, read_whole
from agent_cli.project.layout import CLAUDE_COMMANDS, CLAUDE_SKILLS
from agent_cli.project.skill_arguments import fill_arguments
from agent_cli.tooling.source import Prompt
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates, one_line, suggest

MAX_SKILLS = 100
MAX_FILE_CHARACTERS = 1_000_000
MAX_CATALOG_CHARACTERS = 16_000

_MAX_NAME_CHARACTERS = 64
_MAX_DESCRIPTION_CHARACTERS = 1024
_MAX_LISTED_FILES = 50
_KNOWN_FIELDS = (
    *("name", "description", "argument-hint", "disable-model-invocation", "user-invocable"),
    *("license", "compatibility", "metadata", "version", "arguments"),
)
_GUARDING_FIELDS = ("disallowed-tools", "disallowedTools")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`")
_PARAMETERS = {
    "properties": {
        "name": {"type": "string", "description": "The skill's name."},
        "file": {"type": "string", "description": "Another file of the skill, if it names one."},
    },
    "required": ["name"],
    "additionalProperties": False,
}


@quick_dataclass(kw_only=True)
class Skill:
    name: str
    description: str
    body: str
    directory: Path | None
    """None for a command, which has no other files."""
    usage: str
    for_model: bool
    for_user: bool
    argument_names: Sequence[str] | None
    """None unless it is Claude Code's, in which `$0` is an argument and is not for a shell."""
    alias: str = ""
    """A second name for its slash command."""
    ignored: Sequence[str]
    """Names for what it uses and we do not support."""

    def message(self, argument: str) -> str:
        """What the user's slash command sends."""
        text = fill_arguments(self.read(), argument, self.argument_names)
        return f"Follow the skill '{self.name}':\n\n{text}"

    def as_prompt(self) -> Prompt:
        """The skill as a slash command."""

        async def fill(argument: str) -> str:
            return self.message(argument)

        return Prompt(self.name, self.description, self.usage, fill)

    def read(self, file: str = "") -> str:
        """The instructions, or another of the skill's files."""
        if not file:
            others = ", ".join(self._other_files())
            more = f"\n\nThe skill's other files, in {self.directory}: {others}" if others else ""
            return redact(fix_surrogates(self.body + more))
        if not self.directory:
            raise ToolError(f"The skill {self.name} has no other files.")
        try:
            real = follow_inside(self.directory / file, self.directory)
            if looks_secret(real.relative_to(self.directory)):
                raise ToolError(f"{file} may hold secrets, so it is not read.")
            return read_whole(real, MAX_FILE_CHARACTERS)
        except (OSError, ValueError) as error:
            advice = suggest(file, self._other_files())
            raise ToolError(f"Cannot read {file}: {_cause(error)}. {advice}") from None

    def _other_files(self) -> list[str]:
        if not self.directory:
            return []
        return list(islice(_files_beside_skill(self.directory), _MAX_LISTED_FILES))


def find_skills(directories: Sequence[Path], warn: Warn) -> dict[str, Skill]:
    """The skills by name. Of two with the same name, that of the later directory counts."""
    skills = {}
    for directory in directories:
        is_for_commands = directory.match(CLAUDE_COMMANDS)
        pattern = "**/[!.]*.[Mm][Dd]" if is_for_commands else "*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
        for file in sorted(directory.glob(pattern)):
            try:
                skill = _read_skill(file, directory)
            except (OSError, ValueError) as error:
                warn(f"The skill {file} is left out: {_cause(error)}.")
            else:
                skills[skill.name] = skill
    if len(skills) > MAX_SKILLS:
        warn(f"Only {MAX_SKILLS} of the {len(skills):,} skills are offered. Remove some.")
    offered = list(skills.values())[-MAX_SKILLS:]
    aliases = [replace(each, name=each.alias, for_model=False) for each in offered if each.alias]
    return dict(sorted({skill.name: skill for skill in [*aliases, *offered]}.items()))


def skill_tool(skills: dict[str, Skill]) -> AnyTool | None:
    """The `read_skill` tool. Its description lists the skills, so any system prompt will do."""
    offered = {name: skill for name, skill in skills.items() if skill.for_model}
    if not offered:
        return None
    lines = [f"- {name}: {skill.description}" for name, skill in offered.items()]
    if len("\n".join(lines)) > MAX_CATALOG_CHARACTERS:
        line_length = MAX_CATALOG_CHARACTERS // len(lines) - 1
        lines = [one_line(line, line_length) for line in lines]

    def read_skill(name: str, file: str = "") -> Json:
        if name not in offered:
            raise ToolError(f"There is no skill named '{name}'. {suggest(name, offered)}")
        return {"text": offered[name].read(file)}

    purpose = "Read a skill's instructions. Do so before a task that one of these skills fits:"
    return Tool(
        name="read_skill",
        description="\n".join([purpose, *lines]),
        parameters=_PARAMETERS,
        function=read_skill,
        mutates=False,
        keep_result=True,
        display=Display(brief=True),
        source="skills",
    )


def _read_skill(file: Path, top: Path) -> Skill:
    """Read a skill or a command in the directory `top`. Raises OSError or ValueError."""
    is_command = top.match(CLAUDE_COMMANDS)
    is_claudes = is_command or top.match(CLAUDE_SKILLS)
    fields, body = front_matter.split(read_whole(file, MAX_FILE_CHARACTERS))
    _refuse_lost_guards(fields)
    name = _normalized_name(fields.get("name") or file.parent.name)
    description = str(fields.get("description") or "").strip()
    for_model = not _boolean(fields, "disable-model-invocation", default=False)
    alias = ""
    if is_command:
        name = _normalized_name(str(file.relative_to(top).with_suffix("")))
        for_model = for_model and bool(description)
    elif is_claudes:
        name, alias = _normalized_name(file.parent.name), name
    if is_claudes:
        description = description or body.partition("\n\n")[0].lstrip("# ") or name
        body = body.replace("${CLAUDE_SKILL_DIR}", str(file.parent))
        body = body.replace("${CLAUDE_PROJECT_DIR}", str(top.parent.parent))
    if not description:
        raise ValueError("it must start with a description between two lines of ---")
    return Skill(
        name=name,
        alias=alias,
        description=_on_one_line(description, _MAX_DESCRIPTION_CHARACTERS),
        body=body,
        directory=None if is_command else file.parent.resolve(),
        usage=_on_one_line(str(fields.get("argument-hint") or "[TEXT]"), _MAX_NAME_CHARACTERS),
        for_model=for_model,
        for_user=_boolean(fields, "user-invocable", default=True),
        argument_names=_words(fields.get("arguments")) if is_claudes else None,
        ignored=_unsupported(fields, body),
    )


def _refuse_lost_guards(fields: Json) -> None:
    """A skill is not used without the limits that its author gave it."""
    if isinstance(fields.get("hooks"), dict) and "PreToolUse" in fields["hooks"]:
        raise ValueError("its own PreToolUse hook cannot be applied; move it to the settings")
    for key in fields:
        if key in _GUARDING_FIELDS and fields[key]:
            raise ValueError(f"its {key} cannot be applied; use deny rules in the settings")
        if key not in _KNOWN_FIELDS and narrowly_misses(str(key), "disable-model-invocation"):
            raise ValueError(f"its key {key} is unknown; write disable-model-invocation")


def _boolean(fields: Json, key: str, *, default: bool) -> bool:
    value = fields.get(key)
    if value is None:
        return default
    if str(value).lower() not in _BOOLEANS:
        raise ValueError(f"its {key} must be true or false")
    return _BOOLEANS[str(value).lower()]


def _words(value: object) -> list[str]:
    """The names in a list, or in a text with spaces or commas between them."""
    items = value if isinstance(value, list) else re.split(r"[\s,]+", str(value or ""))
    return [item for item in items if isinstance(item, str) and item]


def _normalized_name(name: object) -> str:
    words = re.findall(r"\w+", str(name).lower()) if isinstance(name, str | int) else []
    if not words:
        raise ValueError("its name must be a few words, such as release-notes")
    return "-".join(words)[:_MAX_NAME_CHARACTERS]


def _unsupported(fields: Json, body: str) -> list[str]:
    names = [f"the key {key} of a skill or command" for key in fields if key not in _KNOWN_FIELDS]
    if _INLINE_COMMAND.search(body):
        names.append("running !`COMMAND` in a skill or command")
    return names


def _files_beside_skill(directory: Path) -> Iterator[str]:
    for entry in walk(directory, skip=lambda entry: entry.name.startswith((".", "__"))):
        file = Path(entry).relative_to(directory)
        if not entry.is_dir() and str(file).lower() != "skill.md" and not looks_secret(file):
            yield str(file)


def _on_one_line(text: str, limit: int) -> str:
    return redact(fix_surrogates(one_line(text, limit)))


def _cause(error: OSError | ValueError) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)
