"""Messages as a recording stores them, and whether a run's messages match the recorded ones.

A recording must outlive changes to the text that `agent` itself writes, so that text is not
compared. Whatever the user, the project or the user's tools put into a request is.

`project/system_prompt.py` must keep to this, which the tests of released recordings check:

- The default prompt begins with `_DEFAULT_PROMPT_START`, and has no blank line in it.
- The lines of `_SURROUNDINGS` begin a paragraph, and the git state follows in that paragraph.
- Any other built-in section is one paragraph that begins with one of `_BUILT_IN_SECTIONS`.
- The headings above instruction files and a source's instructions stay as they are.
"""

import json
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from agent_cli.llm.request import Request
from agent_cli.messages import (
    AssistantMessage,
    Call,
    Message,
    ReasoningPart,
    ReplyPart,
    TextPart,
    ToolMessage,
)
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

_DEFAULT_PROMPT_START = "You are a helpful assistant in a terminal."
_DEFAULT_PROMPT_MARK = "<default prompt>"
_SURROUNDINGS_MARK = "<directory, system and date>"
_BUILT_IN_SECTIONS = (_SURROUNDINGS_MARK, "Shell commands run in a sandbox")
# Recordings of the release 34c0173 spell the default prompt out. These are its two forms.
_RELEASED_DEFAULT_PROMPT_DIGESTS = ("839fa30bd2b1712f", "6a4b0cb02a3af8e8")
_SURROUNDINGS = re.compile(r"^Working directory: .*\nSystem: .*\nDate: .*$", re.MULTILINE)
_PARENT_STEPS = re.compile(r"(?<=^Instructions from )(\.\./)+", re.MULTILINE)
_SAVED_TO = re.compile(r'"saved_to": ("(?:[^"\\]|\\.)+")')
_IGNORED_NOTICES = frozenset({"directory", "date", "jobs", "running jobs", "sandbox", "sources"})
# A tool's own result can have a field named `jobs` too.
_JOB_NOTE_START = "Background job "

_BUNDLED_TOOLS = frozenset(
    [
        *("calculate", "current_time", "edit_file", "fetch_page", "list_files"),
        *("read_file", "run_code", "run_shell", "search_files", "stop_job", "write_file"),
    ]
)
# A bundled tool's result may gain any field but these, which only a change in the files adds.
_SIGNIFICANT_FIELDS = ("error", "instructions", "skipped")
# Why `search_files` skipped a file, in each wording that a release has had.
_SKIP_REASON = re.compile(
    r"^Secret, binary or unreadable: | \((secret|binary|document|unreadable)\)(?=, |$)"
)
# The errors that `agent` gives in a tool's place, in each wording that a release has had.
_OWN_ERRORS = {
    "denied": re.compile(
        r"\S+ needs the user's (consent|approval)|The user refused this call|A rule of the user's "
        r"|The user's rules deny |The sandbox is on, and "
    ),
    "not JSON": re.compile(r"The arguments (are no|must be a) JSON object"),
    "unknown tool": re.compile(r"No tool named '"),
    "invalid arguments": re.compile(r"Invalid arguments: "),
}


@quick_dataclass
class RunContext:
    """What is needed, besides a request, to tell which of its parts vary from run to run."""

    cwd: Path
    default_prompt: bool
    """False if the user wrote the whole system prompt, even as a copy of the default."""
    clears_results: bool = False


class RecordedRequest:
    """A request without ids, signatures and paths, all of which differ from run to run."""

    def __init__(self, request: Request, context: RunContext) -> None:
        self._placeholders = _placeholders(request, context.cwd)
        system = {"system": _record_system_prompt(request.system, context)}
        messages = [system, *map(_record_message, request.messages)]
        self.messages = _substitute(messages, self._placeholders)

    def record_reply(self, message: AssistantMessage) -> list[Json]:
        """The parts of the reply to this request, as they are stored."""
        return _substitute(_record_parts(message), self._placeholders)

    def restore_reply(self, parts: list[Json]) -> list[ReplyPart]:
        """The stored parts of a reply, with this run's paths and new call ids."""
        paths = {placeholder: path for path, placeholder in self._placeholders.items()}
        prefix = f"r{len(self.messages) - 1:05}"
        return [
            parse_part(part, f"{prefix}{index:03}")
            for index, part in enumerate(_substitute(parts, paths))
        ]


def parse_part(recorded: Json, call_id: str) -> ReplyPart:
    """Raises ValueError for what is not a stored part of a reply."""
    match recorded:
        case {"call": str(name), "arguments": str(arguments)}:
            return Call(call_id, name, arguments)
        case {"call": str(name), "arguments": arguments}:
            return Call(call_id, name, dump(arguments))
        case {"reasoning": str(text)}:
            return ReasoningPart(text)
        case {"text": str(text)} | {"commentary": str(text)}:
            return TextPart(text, commentary="commentary" in recorded)
    raise ValueError("not a part of a reply")


def outline(messages: Sequence[Json]) -> str:
    """A digest that is the same for any two lists of messages that could match."""
    return digest(dump([_without_built_in_text(m) for m in messages if "result" not in m]))


def align(recorded: Sequence[Json], sent: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """Both lists without the differences that do not count. They match if these are equal."""
    before = list(map(_without_built_in_text, recorded))
    now = list(map(_without_built_in_text, sent))
    for index, (old, tool) in enumerate(zip(before, _tool_names(sent), strict=False)):
        if tool is not None and "result" in old and _is_same_result(tool, old, now[index]):
            now[index] = old
    return before, now


def dump(value: Any) -> str:
    """The value as JSON on one line, with keys masked."""
    return redact(fix_surrogates(json.dumps(value, ensure_ascii=False, default=vars)))


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def _placeholders(request: Request, cwd: Path) -> dict[str, str]:
    """A placeholder for each path that differs from run to run."""
    placeholders: dict[str, str] = {}
    for message in request.messages:
        if isinstance(message, ToolMessage) and (saved := _SAVED_TO.search(message.content)):
            placeholders[json.loads(saved[1])] = f"<saved result {len(placeholders) + 1}>"
    if len(cwd.parts) > 2:  # A short path, such as /src, may well be part of other paths.
        placeholders[f"{cwd}/"] = "<working directory>/"
    return placeholders


def _substitute(values: list[Json], replacements: dict[str, str]) -> list[Json]:
    text = dump(values)
    for old, new in replacements.items():
        text = text.replace(dump(old)[1:-1], dump(new)[1:-1])
    substituted: list[Json] = json.loads(text)
    return substituted


def _record_system_prompt(prompt: str, context: RunContext) -> str:
    prompt = _SURROUNDINGS.sub(_SURROUNDINGS_MARK, _PARENT_STEPS.sub("", prompt), count=1)
    if context.default_prompt and prompt.startswith(_DEFAULT_PROMPT_START):
        _, separator, rest = prompt.partition("\n\n")
        return f"{_DEFAULT_PROMPT_MARK}{separator}{rest}"
    return prompt


def _record_message(message: Message) -> Json:
    if isinstance(message, AssistantMessage):
        return {"assistant": _record_parts(message)}
    recorded: Json
    if isinstance(message, ToolMessage):
        recorded = {"result": json.loads(message.content)}
        if message.status == "denied":
            recorded["denied"] = True
    else:
        parts = [part for part in message.parts if isinstance(part, TextPart)]
        texts = [part.text for part in parts if part.topic not in _IGNORED_NOTICES]
        recorded = {"user": "\n\n".join(texts)}
    if message.images:
        recorded["images"] = [digest(image.url) for image in message.images]
    return recorded


def _record_parts(message: AssistantMessage) -> list[Json]:
    parts: list[Json] = []
    for part in message.parts:
        if isinstance(part, Call):
            arguments = part.arguments if part.parsed is None else part.parsed
            parts.append({"call": part.name, "arguments": arguments})
        elif isinstance(part, TextPart | ReasoningPart) and part.text:
            is_commentary = isinstance(part, TextPart) and part.commentary
            parts.append({"commentary" if is_commentary else part.type: part.text})
    return parts


def _without_built_in_text(message: Json) -> Json:
    if "system" not in message:
        return message
    first, *paragraphs = str(message["system"]).split("\n\n")
    if first != _DEFAULT_PROMPT_MARK and digest(first) not in _RELEASED_DEFAULT_PROMPT_DIGESTS:
        return message
    kept = [paragraph for paragraph in paragraphs if not paragraph.startswith(_BUILT_IN_SECTIONS)]
    return {"system": "\n\n".join([_DEFAULT_PROMPT_MARK, *kept])}


def _tool_names(messages: Sequence[Json]) -> Iterator[str | None]:
    """For each message, the tool whose result it is, or None. Results come in call order."""
    called: Iterator[str] = iter(())
    for message in messages:
        if "assistant" in message:
            called = (part["call"] for part in message["assistant"] if "call" in part)
        yield next(called, "") if "result" in message else None


def _is_same_result(tool: str, recorded: Json, sent: Json) -> bool:
    if recorded.get("images") != sent.get("images"):
        return False
    old_error = _error_kind(tool, recorded)
    new_error = _error_kind(tool, sent)
    if old_error or new_error:
        return old_error == new_error
    old = recorded["result"]
    new = sent["result"]
    if _has_job_note(old) or _has_job_note(new):
        old = _without_job_note(old)
        new = _without_job_note(new)
    if tool == "stop_job":  # Its words depend on whether the job had already ended.
        return True
    if not (tool in _BUNDLED_TOOLS and isinstance(old, dict) and isinstance(new, dict)):
        return dump(old) == dump(new)  # Python takes 1 and true for equal.
    if not old.keys() <= new.keys():
        return False
    old = _without_skip_reasons(old)
    new = _without_skip_reasons(new)
    compared = (old.keys() | _SIGNIFICANT_FIELDS) - {"note"}  # A note is advice in our words.
    return all(old.get(name) == new.get(name) for name in compared)


def _without_skip_reasons(result: Json) -> Json:
    if "skipped" not in result:
        return result
    return result | {"skipped": _SKIP_REASON.sub("", str(result["skipped"]))}


def _has_job_note(result: Any) -> bool:
    """Whether a background job happened to end just before this result."""
    return isinstance(result, dict) and str(result.get("jobs")).startswith(_JOB_NOTE_START)


def _without_job_note(result: Any) -> Any:
    """The result without the note, and without the object that was made to hold the note."""
    if _has_job_note(result):
        result = {name: value for name, value in result.items() if name != "jobs"}
    is_wrapped = isinstance(result, dict) and result.keys() == {"result"}
    return result["result"] if is_wrapped else result


def _error_kind(tool: str, message: Json) -> str | None:
    """The kind of an error that `agent` has worded. None for any other result."""
    match message:
        case {"denied": True}:
            return "denied"
        case {"result": {"error": str(text)}}:
            for kind, wording in _OWN_ERRORS.items():
                if wording.match(text):
                    return kind
            return "failed" if tool in _BUNDLED_TOOLS else None
    return None
