"""Tells whether a run's messages match recorded ones. Only what is the user's is compared.

The run knows which of its own words agent wrote, so a recording need not, and no wording is listed
here. The system prompt is the exception, and `project/system_prompt.py` must keep to this:

- The default prompt begins with `DEFAULT_PROMPT_START`, and has no blank line in it.
- The lines on the surroundings begin a paragraph, and the git state follows in that paragraph.
- Any other built-in section is one paragraph that begins with one of `_BUILT_IN_SECTIONS`.
- The headings above instruction files and a source's instructions stay as they are.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agent_cli.messages import Message, ToolMessage, UserMessage, notices_in
from agent_cli.replay.messages import (
    DEFAULT_PROMPT_MARK,
    DEFAULT_PROMPT_START,
    SURROUNDINGS_MARK,
    USERS_TOPICS,
    RecordedRequest,
    digest,
    dump,
)
from agent_cli.util.json_values import Json, LongDecimal, to_json

_BUILT_IN_SECTIONS = (SURROUNDINGS_MARK, "Shell commands run in a sandbox")
_SOURCE_HEADING = "About the tools of "
_OWN_TOPICS = ("jobs", "repeated")
_PROSE_FIELDS = frozenset({"note", "skipped"})
_SAMPLE_CHARACTERS = 200


def outlines(messages: Sequence[Json]) -> tuple[str, str]:
    """Two keys that matching requests share: one with their first message, and one without."""
    replies = [message for message in messages if "assistant" in message]
    first = next((str(message["user"]) for message in messages if "user" in message), "")
    said = [paragraph for paragraph in first.split("\n\n") if not _may_be_a_notice(paragraph)]
    return digest(dump([said, replies])), digest(dump([len(messages), replies]))


def outline_of(request: RecordedRequest) -> str:
    with_first, without_first = outlines(request.messages)
    first = request.originals[1] if len(request.originals) > 1 else None
    return (
        without_first if isinstance(first, UserMessage) and first.origin == "loop" else with_first
    )


def align(recorded: Sequence[Json], request: RecordedRequest, start: int = 0) -> list[Json]:
    """The request's messages from `start`, each replaced by the recorded one if it matches that."""
    aligned = request.messages[start:]
    pairs = zip(recorded, aligned.copy(), request.originals[start:], strict=False)
    for index, (old, new, original) in enumerate(pairs):
        if _matches(old, new, original):
            aligned[index] = old
        elif "system" in old and "system" in new:
            aligned[index] = {"system": _with_opening_of(old["system"], new["system"])}
    return aligned


def _matches(old: Json, new: Json, original: Message | None) -> bool:
    if old.get("images") != new.get("images"):
        return False
    if isinstance(original, ToolMessage):
        return "result" in old and _is_same_result(old, new, original)
    if isinstance(original, UserMessage):
        return "user" in old and _is_same_prompt(str(old["user"]), new["user"], original)
    if "system" in old and "system" in new:
        return _is_same_system(str(old["system"]), new["system"])
    return old == new


def _is_same_system(old: str, new: str) -> bool:
    if not new.startswith(DEFAULT_PROMPT_MARK):
        return old == new
    if not old.startswith((DEFAULT_PROMPT_MARK, DEFAULT_PROMPT_START)):
        return False
    before, now = _users_sections(old), _users_sections(new)
    return _without_other_sources(before, now) == _without_other_sources(now, before)


def _without_other_sources(paragraphs: list[str], others: list[str]) -> list[str]:
    """Without the instructions of sources that the other prompt lacks, as when one is away."""
    kept, is_a_sources = [], False
    for paragraph in paragraphs:
        may_be = is_a_sources or paragraph.startswith(_SOURCE_HEADING)
        is_a_sources = may_be and paragraph not in others
        if not is_a_sources:
            kept.append(paragraph)
    return kept


def _users_sections(prompt: str) -> list[str]:
    return [each for each in prompt.split("\n\n")[1:] if not each.startswith(_BUILT_IN_SECTIONS)]


def _with_opening_of(old: object, new: str) -> str:
    """Keeps our own opening out of the difference that is shown."""
    opening = str(old).partition("\n\n")[0]
    is_ours = opening.startswith(DEFAULT_PROMPT_START) and new.startswith(DEFAULT_PROMPT_MARK)
    return opening + new.removeprefix(DEFAULT_PROMPT_MARK) if is_ours else new


def _is_same_prompt(old: str, new: str, original: UserMessage) -> bool:
    if original.origin == "loop":
        return True
    now = new.split("\n\n")
    has_notices = any(part.topic for part in notices_in([original]))
    before = old.split("\n\n")
    if has_notices:
        before = [each for each in before if each in now or not _may_be_a_notice(each)]
    return before == now


def _may_be_a_notice(paragraph: str) -> bool:
    return paragraph.startswith("(") and paragraph.endswith(")")


def _is_same_result(old: Json, new: Json, original: ToolMessage) -> bool:
    value = new["result"]
    recorded, notes = _apart_from_notes(old, value)
    if notes != new.get("notes", {}):
        return False
    if original.status != "ok":
        return _is_same_failure(old | {"result": recorded}, new, original)
    if "error_kind" in old or "denied" in old:
        return False
    if _is_cut(recorded) or _is_cut(value):
        return _has_same_ends(recorded, value)
    if not original.own_words:
        return _equal(recorded, value) and old.get("text") == new.get("text")
    return _is_same_data(recorded, value)


def _apart_from_notes(old: Json, now: Any) -> tuple[Any, Json]:
    """A recorded result and the user's notes on it. A recording may hold them as one object."""
    result, notes = old["result"], dict(old.get("notes", {}))
    own_fields = now.keys() if isinstance(now, dict) else set()
    while isinstance(result, dict):
        is_wrapper = "result" in result and not _equal(result["result"], _field(now, "result"))
        topics = result.keys() & {*USERS_TOPICS, *_OWN_TOPICS}
        topics -= set() if is_wrapper else own_fields
        if not topics:
            break
        notes |= {topic: result[topic] for topic in topics if topic in USERS_TOPICS}
        result = {name: item for name, item in result.items() if name not in topics}
        if is_wrapper and len(result) == 1:
            result = result["result"]
    return result, notes


def _field(value: Any, name: str) -> Any:
    return value.get(name, ...) if isinstance(value, dict) else ...


def _is_same_failure(old: Json, new: Json, original: ToolMessage) -> bool:
    if _field(old["result"], "error") is ...:
        return False
    marks = [[each.get("denied"), each.get("error_kind")] for each in (old, new)]
    if any(marks[0]) and marks[0] != marks[1]:
        return False
    is_ours = original.own_words or original.error_kind != "failed"
    return is_ours or _equal(old["result"], new["result"])


def _is_same_data(old: Any, new: Any) -> bool:
    """Compare the results of one of our own tools, which may gain or lose a field."""
    if _field(old, "error") is not ... and _field(new, "error") is ...:
        return False
    if isinstance(old, str) or isinstance(new, str):  # A sentence on what it did.
        return True
    if not isinstance(old, dict) or not isinstance(new, dict):
        return _equal(old, new)
    shared = (old.keys() & new.keys()) - _PROSE_FIELDS
    is_like = bool(shared) or not old.keys() - _PROSE_FIELDS
    return is_like and all(_equal(old[name], new[name], lenient=True) for name in shared)


def _equal(old: Any, new: Any, *, lenient: bool = False) -> bool:
    """Equality of JSON data, in which a decimal may have been recorded as text."""
    if isinstance(old, dict) and isinstance(new, dict):
        same_names = old.keys() == new.keys()
        return same_names and all(_equal(old[key], new[key], lenient=lenient) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(_equal(*pair, lenient=lenient) for pair in pairs)
    if isinstance(old, bool) or isinstance(new, bool):  # Python takes 1 and true for equal.
        return old is new
    if isinstance(old, LongDecimal):
        return repr(old) == repr(new)
    if isinstance(old, str) and isinstance(new, int | float) and (lenient or "." in old):
        with suppress(ValueError):
            return float(old) == new
    return bool(old == new)


def _is_cut(value: Any) -> bool:
    return all(isinstance(_field(value, name), str) for name in ("start", "end", "note"))


def _has_same_ends(old: Any, new: Any) -> bool:
    """Where a long result is cut is our choice, so only what both have is compared."""
    if _field(old, "exit_code") != _field(new, "exit_code"):
        return False
    (old_start, old_end), (start, end) = _ends(old), _ends(new)
    if old_start.startswith(start) or start.startswith(old_start):
        return old_end.endswith(end) or end.endswith(old_end)
    # One is a part of the tool's text, and the other of the JSON that holds that text.
    return to_json(start[:_SAMPLE_CHARACTERS])[1:-1] in old_start


def _ends(value: Any) -> tuple[str, str]:
    if _is_cut(value):
        return value["start"], value["end"]
    text = value if isinstance(value, str) else to_json(value)
    return text, text
