"""Skills: instructions in the SKILL.md format, which the model reads when it needs them.

A command in `.claude/commands` is a skill in one file.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from agent_cli.errors import ToolError, Warn
from agent_cli.files import front_matter
from agent_cli.files.secret_files import looks_secret
from agent_cli.project.files import follow_inside, read_whole
from agent_cli.project.layout import CLAUDE_COMMANDS, CLAUDE_SKILLS
from agent_cli.tooling.source import Prompt
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates, one_line, suggest

MAX_SKILLS = 100
MAX_FILE_CHARACTERS = 64_000
MAX_CATALOG_CHARACTERS = 16_000

_MAX_NAME_CHARACTERS = 64
_MAX_DESCRIPTION_CHARACTERS = 1024
_MAX_LISTED_FILES = 50
_KNOWN_FIELDS = (
    *("name", "description", "argument-hint", "disable-model-invocation", "user-invocable"),
    *("license", "compatibility", "metadata", "version"),
)
_ALL_ARGUMENTS = re.compile(r"\$ARGUMENTS")
_ANY_ARGUMENT = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$ARGUMENTS|\$(\d{1,3})\b")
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
    numbers_arguments: bool
    """Whether `$0` is the first argument, as in Claude Code. Elsewhere it is left for a shell."""
    ignored: Sequence[str]
    """Names for what it uses and we do not support."""

    def message(self, argument: str) -> str:
        """What the user's slash command sends."""
        words = _split_arguments(argument)
        is_used = False

        def fill(placeholder: re.Match[str]) -> str:
            nonlocal is_used
            number = next(filter(None, placeholder.groups()), None)
            if number and int(number) >= len(words):
                return placeholder[0]
            is_used = True
            return words[int(number)] if number else argument

        pattern = _ANY_ARGUMENT if self.numbers_arguments else _ALL_ARGUMENTS
        text = f"Follow the skill '{self.name}':\n\n{pattern.sub(fill, self.read())}"
        return text if is_used else f"{text}\n\n{argument}".rstrip()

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
    return dict(sorted(list(skills.items())[-MAX_SKILLS:]))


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
        source="skills",
    )


def _read_skill(file: Path, top: Path) -> Skill:
    """Read a skill or a command in the directory `top`. Raises OSError or ValueError."""
    is_command = top.match(CLAUDE_COMMANDS)
    is_claudes = is_command or top.match(CLAUDE_SKILLS)
    fields, body = front_matter.split(read_whole(file, MAX_FILE_CHARACTERS))
    name = fields.get("name") or file.parent.name
    description = fields.get("description")
    for_model = fields.get("disable-model-invocation", "false") in ("false", "False", "no")
    if is_command:
        name = str(file.relative_to(top).with_suffix(""))
        for_model = for_model and bool(description)
        description = description or body.partition("\n")[0].lstrip("# ") or name
    if not isinstance(description, str) or not description.strip():
        raise ValueError("it must start with a description between two lines of ---")
    if is_claudes:
        body = body.replace("${CLAUDE_SKILL_DIR}", str(file.parent))
        body = body.replace("${CLAUDE_PROJECT_DIR}", str(top.parent.parent))
    return Skill(
        name=_normalized_name(name),
        description=_on_one_line(description, _MAX_DESCRIPTION_CHARACTERS),
        body=body,
        directory=None if is_command else file.parent.resolve(),
        usage=_on_one_line(str(fields.get("argument-hint") or "[TEXT]"), _MAX_NAME_CHARACTERS),
        for_model=for_model,
        for_user=fields.get("user-invocable") not in ("false", "False", "no"),
        numbers_arguments=is_claudes,
        ignored=_unsupported(fields, body),
    )


def _normalized_name(name: object) -> str:
    words = re.findall(r"\w+", name.lower()) if isinstance(name, str) else []
    if not words:
        raise ValueError("its name must be a few words, such as release-notes")
    return "-".join(words)[:_MAX_NAME_CHARACTERS]


def _unsupported(fields: Json, body: str) -> list[str]:
    names = [f"the key {key} of a skill or command" for key in fields if key not in _KNOWN_FIELDS]
    if _INLINE_COMMAND.search(body):
        names.append("running !`COMMAND` in a skill or command")
    return names


def _split_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # An apostrophe is more likely than a quote that was meant to be closed.
        return text.split()


def _files_beside_skill(directory: Path) -> Iterator[str]:
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__"))
        )
        for name in sorted(names):
            file = Path(parent, name).relative_to(directory)
            is_listed = str(file).lower() != "skill.md" and not name.startswith(".")
            if is_listed and not looks_secret(file):
                yield str(file)


def _on_one_line(text: str, limit: int) -> str:
    return redact(fix_surrogates(one_line(text, limit)))


def _cause(error: OSError | ValueError) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)
