"""Converts what earlier releases stored to today's form, as it is read. No file is rewritten.

Each function takes and gives plain JSON, so this module knows no class of the program. It is the
only one that knows an earlier format. tests/storage/released has files that each release wrote.
"""

import re
from collections.abc import Iterable

from agent_cli.util.json_values import Json, parse_json

CONVERSATION_VERSION = 3


def ran_in_the_sandbox(records: Iterable[Json | None]) -> bool:
    """Whether a conversation's lines tell of a command that the sandbox approved."""
    return any(record and record.get("approved_by") == "sandbox" for record in records)


def conversation_record(record: Json, version: int, *, was_sandboxed: bool) -> Json:
    """A line of a conversation, which was written in this version of the format."""
    if version < 2 and "parts" not in record:
        record = _with_parts(record)
    if version < 3 and record["type"] == "settings":
        record = _with_facts_and_sandbox(record, was_sandboxed)
    if version < 3 and record["type"] == "tool":
        record = _with_value(record)
    return record


def trust_record(stored: Json) -> Json:
    """The first release stored one fingerprint, for the only parts that it showed."""
    groups = dict(stored.get("groups", {}))
    if fingerprint := stored.get("trusted"):
        parts = [".agent/config.toml", ".agent/tools", ".agents/skills"]
        groups.setdefault("agent", {"fingerprint": fingerprint, "items": {}, "parts": parts})
    return {"root": stored.get("root"), "groups": groups, "declined": stored.get("declined")}


def _with_value(old: Json) -> Json:
    """Before version 3, a result was JSON text."""
    record = dict(old)
    record["value"] = parse_json(record.pop("content"))
    return record


def _with_parts(old: Json) -> Json:
    """In version 1, a message had separate fields in place of its parts."""
    if old["type"] == "user":
        images = [image | {"type": "image"} for image in old.get("images", [])]
        return old | {"parts": [{"type": "text", "text": old["text"]}, *images]}
    if old["type"] != "assistant":
        return old
    arrived_in = {"field": old["reasoning_field"]} if old.get("reasoning_field") else {}
    said = [
        {"type": "reasoning", "text": old.get("reasoning"), "sealed": arrived_in},
        {"type": "text", "text": old.get("text")},
    ]
    calls = [
        call | {"type": "call", "sealed": call.get("extras", {})} for call in old.get("calls", [])
    ]
    parts = [part for part in said if part["text"]] + calls
    return old | {"parts": parts, "sealed": old.get("extras", {})}


def _with_facts_and_sandbox(old: Json, was_sandboxed: bool) -> Json:
    """Before version 3, only the system prompt and the calls tell of the sandbox and the date."""
    facts = old.get("facts")
    if facts is None:
        facts = _facts_in(old.get("system") or "")
    has_sandbox = facts["sandbox"] != "off" if "sandbox" in facts else was_sandboxed
    values = {"sandbox": True} if has_sandbox else {}
    if facts.get("sandbox") == "network":
        values["sandbox_network"] = True
    return old | {"facts": facts, "values": values}


def _facts_in(prompt: str) -> dict[str, str]:
    facts = {}
    if place := re.search(r"^Working directory: (.*)\nSystem: .*\nDate: (.*)$", prompt, re.M):
        facts = {"directory": place[1], "date": place[2]}
    if sandbox := re.search(r"^Shell commands run in a sandbox with (no|the) ", prompt, re.M):
        facts["sandbox"] = "on" if sandbox[1] == "no" else "network"
    return facts
