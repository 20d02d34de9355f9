"""Stores the user's answers about one project.

Each project has a file of its own, so that two processes lose nothing of each other's.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from agent_cli.config import paths
from agent_cli.errors import UsageError
from agent_cli.project.layout import trust_file
from agent_cli.storage import migrations


@dataclass(frozen=True)
class GroupTrust:
    """The state in which a group of the project's files was trusted."""

    fingerprint: str
    items: dict[str, str]
    """A digest of each item that was shown, by its label, to tell later what has changed."""
    parts: list[str] = field(default_factory=list)
    """The parts that were shown, if those were not all of the group's."""


@dataclass
class TrustRecord:
    """The fields are the keys of the stored JSON object."""

    root: str
    groups: dict[str, GroupTrust] = field(default_factory=dict)
    declined: str | None = None
    """The fingerprint of all the files, when the user last said no."""

    def save(self) -> None:
        path = trust_file(Path(self.root))
        fields = {name: value for name, value in asdict(self).items() if value}
        try:
            paths.write_privately(path, json.dumps(fields) + "\n")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def load_record(root: Path) -> TrustRecord:
    """The stored record. One that is missing or damaged trusts nothing."""
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
        stored = migrations.trust_record(json.loads(trust_file(root).read_bytes()))
        if stored["root"] == str(root):
            groups = {name: GroupTrust(**each) for name, each in stored["groups"].items()}
            return TrustRecord(str(root), groups, stored["declined"])
    return TrustRecord(str(root))


def delete_record(root: Path) -> None:
    try:
        trust_file(root).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot delete {error.filename}: {error.strerror}.") from None
