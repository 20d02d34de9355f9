"""Describes what trusting a project would allow, and what has changed since it was trusted."""

from collections.abc import Sequence

from agent_cli.project.trust import Project
from agent_cli.project.trust_items import HEADINGS, items_of


def summarise(project: Project, groups: Sequence[str], unsupported: Sequence[str] = ()) -> str:
    """The text of the trust screen for these groups. Nothing is run."""
    items = []
    changes = []
    for group in groups:
        items += items_of(project.snapshot(project.groups[group]))
        changes += _changes(project, group)
    for group in project.removed_groups:
        changes += _changes(project, group)
    lines = [f"If you trust {project.root}, its files do the following, as you."]
    for heading in HEADINGS:
        lines += _section(heading, [str(item) for item in items if item.heading == heading])
    lines += _section("Not supported", unsupported)
    lines += _section("Changed since you trusted this project", changes)
    return "\n".join(lines)


def _changes(project: Project, group: str) -> list[str]:
    """A line for each item of the group that is new, changed or removed."""
    parts = project.groups.get(group, [])
    stored = project.record.groups.get(group)
    if not stored or not stored.items:
        is_known = bool(project.record.groups)
        return [f"new: {part}" for part in parts if is_known and part not in project.trusted_parts]
    current = {item.label: item for item in items_of(project.snapshot(parts))}
    changes = [f"removed: {label}" for label in stored.items if label not in current]
    for label, item in current.items():
        if label not in stored.items:
            changes.append(f"new: {item}")
        elif stored.items[label] != item.digest:
            changes.append(f"changed: {item}")
    return changes


def _section(heading: str, texts: Sequence[str]) -> list[str]:
    """A blank line, the heading and the texts, or nothing if there are no texts."""
    if not texts:
        return []
    return ["", f"{heading}:", *(f"  {_visible(text)}" for text in dict.fromkeys(texts))]


def _visible(text: str) -> str:
    """Spell out line breaks and invisible characters, so that none can disguise an item."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
