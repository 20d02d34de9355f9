"""The project around the working directory, and which of its own files the user trusts."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.project.snapshot import Snapshot, fingerprint_of
from agent_cli.storage import migrations
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root
from agent_cli.util.option_names import advice

if TYPE_CHECKING:
    from agent_cli.user_hooks.files import HookFile

_ENDPOINT_KEYS = ("provider", "base_url", "api_key_env", "api_key_command", "embedding_profile")
_LIMIT_KEY = r"max_\w+|only_tools|tool_timeout|plan|mode|deny_others"
_HOOK_LABEL = r"[A-Z]\w+( on .*| if .*)?: .*"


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
    """The user's answers about one project. The fields are the keys of the stored JSON object.

    Each project has a file of its own, so that two processes lose nothing of each other's.
    """

    root: str
    groups: dict[str, GroupTrust] = field(default_factory=dict)
    declined: str | None = None
    """The fingerprint of all the files, when the user last said no."""

    def save(self) -> None:
        path = layout.trust_file(Path(self.root))
        fields = {name: value for name, value in asdict(self).items() if value}
        try:
            paths.write_privately(path, json.dumps(fields) + "\n")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _load_record(root: Path) -> TrustRecord:
    """The stored record. One that is missing or damaged trusts nothing."""
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
        stored = migrations.trust_record(json.loads(layout.trust_file(root).read_bytes()))
        if stored["root"] == str(root):
            groups = {name: GroupTrust(**each) for name, each in stored["groups"].items()}
            return TrustRecord(str(root), groups, stored["declined"])
    return TrustRecord(str(root))


def _delete_record(root: Path) -> None:
    try:
        layout.trust_file(root).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot delete {error.filename}: {error.strerror}.") from None


class Project:
    """A project's parts, such as `.agent/config.toml`, as they were when they were first read."""

    def __init__(self, environment: Environment, root: Path | None = None) -> None:
        self.environment = environment
        self.root = root or find_root(environment.cwd)
        self._snapshots: dict[tuple[str, ...], Snapshot] = {}

    def reread(self) -> "Project":
        """The project as its files are now."""
        return Project(self.environment, self.root)

    @cached_property
    def parts(self) -> list[str]:
        """The parts that exist. The user's own files may be in the same place, and are left out."""
        users_own = []
        if self.root / ".agent" == paths.config_dir().resolve():
            users_own += [".agent/"]
        if self.root == self.environment.home.resolve():
            users_own += [".agents/", ".claude/"]
        existing = [part for part in layout.NEEDS_TRUST if layout.has_part(self.root, part)]
        return [part for part in existing if not part.startswith(tuple(users_own))]

    @property
    def groups(self) -> dict[str, list[str]]:
        """The existing parts, by the name of their trust group."""
        groups = {name: self._existing(parts) for name, parts in layout.TRUST_GROUPS.items()}
        return {name: parts for name, parts in groups.items() if parts}

    @cached_property
    def record(self) -> TrustRecord:
        return _load_record(self.root)

    @cached_property
    def trusted_parts(self) -> set[str]:
        trusted = set()
        for name, stored in self.record.groups.items():
            parts = self._existing(stored.parts or layout.TRUST_GROUPS.get(name, ()))
            if self._has_fingerprint(parts, stored.fingerprint):
                trusted.update(parts)
        return trusted

    def refuse_lost_guards(self) -> None:
        """Raises UsageError if trust has ended in files that it is not safe to go on without."""
        for name, stored in self.record.groups.items():
            if not self.trusted_parts.isdisjoint(layout.TRUST_GROUPS.get(name, ())):
                continue
            labels = stored.items or self._config_keys()
            if held := next(filter(None, map(_guard_in, labels)), None):
                ignore = advice(command="add --no-project", api="pass project=False")
                raise UsageError(
                    f"The files of {self.root} have changed since you trusted them, and they held "
                    f"{held}. Run `agent trust` to see and allow the change. To go on without "
                    f"them, run `agent trust --revoke`, or {ignore}."
                )

    @property
    def untrusted_parts(self) -> list[str]:
        return [part for part in self.parts if part not in self.trusted_parts]

    @property
    def is_trusted(self) -> bool:
        """Whether the project has parts, and all of them are trusted."""
        return bool(self.parts) and not self.untrusted_parts

    @property
    def is_declined(self) -> bool:
        """Whether the user has said no to the files as they are now."""
        return self.record.declined is not None and self.record.declined == self._fingerprint()

    @property
    def agents_dir(self) -> Path | None:
        return self.trusted_path(layout.AGENTS)

    def trusted_path(self, part: str) -> Path | None:
        """The part's path, if it exists and is trusted."""
        return self.root / part if part in self.trusted_parts else None

    def trusted_hook_files(self) -> "list[HookFile]":
        """The project's hooks, as they were when their trust was checked."""
        trusted = [parts for parts in self.groups.values() if self.trusted_parts.issuperset(parts)]
        return [file for parts in trusted for file in self.snapshot(parts).hook_files]

    def snapshot(self, parts: Sequence[str]) -> Snapshot:
        """What trust in these parts covers. Raises UsageError if that cannot be read."""
        key = tuple(parts)
        if key not in self._snapshots:
            self._snapshots[key] = Snapshot(self.root, self.environment.home, parts)
        return self._snapshots[key]

    def trust(self, group_names: Iterable[str] | None = None) -> None:
        """Trust these groups, or all, in the state in which they were first read."""
        from agent_cli.project.trust_items import digests_of, items_of

        record = self.record
        for name in self.groups if group_names is None else group_names:
            snapshot = self.snapshot(self.groups[name])
            record.groups[name] = GroupTrust(snapshot.fingerprint, digests_of(items_of(snapshot)))
        for name in self.removed_groups:
            del record.groups[name]
        record.declined = None
        record.save()
        vars(self).pop("trusted_parts", None)

    @property
    def removed_groups(self) -> list[str]:
        """The groups that were trusted, and of which no file is left."""
        return [name for name in self.record.groups if name not in self.groups]

    def decline(self) -> None:
        """Remember a no. The parts that are trusted already stay so."""
        self.record.declined = self._fingerprint()
        self.record.save()

    def revoke(self) -> None:
        _delete_record(self.root)
        self.record = TrustRecord(str(self.root))
        self.trusted_parts = set()

    def create(self) -> list[Path]:
        """Create a first config and instructions, and return what was missing."""
        from agent_cli.project.starter import create_starter_files

        return create_starter_files(self.root)

    def _config_keys(self) -> list[str]:
        """Stands in for the items of a record that lists none."""
        with suppress(UsageError):
            return list(self.snapshot(self._existing([layout.CONFIG])).config)
        return []

    def _existing(self, parts: Iterable[str]) -> list[str]:
        return [part for part in parts if part in self.parts]

    def _has_fingerprint(self, parts: Sequence[str], fingerprint: str) -> bool:
        with suppress(UsageError):
            return self.snapshot(parts).fingerprint == fingerprint
        return False

    def _fingerprint(self) -> str:
        """One fingerprint for all the groups that can be read."""
        files: dict[str, str] = {}
        for parts in self.groups.values():
            with suppress(UsageError):
                files |= self.snapshot(parts).files
        return fingerprint_of(files)


def _guard_in(label: str) -> str | None:
    """What a trusted item is, if a run must not go without it."""
    if label in _ENDPOINT_KEYS:
        return "an endpoint"
    if re.fullmatch(_HOOK_LABEL, label, re.DOTALL):
        return "a hook"
    if label == "check":
        return "a check"
    return f"the limit {label}" if re.fullmatch(_LIMIT_KEY, label) else None
