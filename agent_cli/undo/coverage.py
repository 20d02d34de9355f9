"""Says which files a checkpoint covers, and lists them.

With the sandbox on, commands run unasked, so it covers all that they can write but caches and
installed packages. Otherwise it covers what git does not ignore.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.files.tree import Entry, GitIgnore, walk
from agent_cli.system.placeholders import is_placeholder, really_exists

MAX_FILES = 500_000

_CACHES = frozenset(
    {"node_modules", "site-packages", "bower_components", ".pnpm-store", "Pods", ".terraform"}
    | {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
    | {".cache", ".gradle", ".next", ".nuxt", ".parcel-cache", ".svelte-kit", ".turbo"}
)
_CACHE_TAG = "CACHEDIR.TAG"  # Cargo, for one, marks its `target` with it.
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
# People also keep their own files in a virtual environment's directory.
_IN_AN_ENVIRONMENT = _ENVIRONMENT_MARKS | {
    *("bin", "etc", "include", "lib", "lib64", "man", "share", ".gitignore", ".lock", _CACHE_TAG)
}


@dataclass
class Listing:
    """The paths that were found."""

    found: dict[bytes, os.stat_result] = field(default_factory=dict)
    skipped: set[bytes] = field(default_factory=set)
    """The files and whole directories that were not looked at."""


@dataclass(frozen=True)
class Coverage:
    """Lists the files of a project. No link is followed."""

    git: GitIgnore
    excluded: Collection[str]
    """Our own directories."""

    def unignored(self, root: Path) -> Listing:
        """What git does not ignore, in nested repositories too. Raises AgentError."""
        return self._list([root], self.git.ignored_in(root), with_ignored=False)

    def everything(self, directories: Sequence[Path]) -> Listing:
        """All but caches and installed packages. Raises AgentError."""
        return self._list(directories, set(), with_ignored=True)

    def has_changed(self, root: Path, since: float) -> bool:
        """Whether anything that `everything` lists may have changed since that time."""
        try:
            found = [root.stat(), *self.everything([root]).found.values()]
        except (AgentError, OSError):
            return True
        return any(info.st_ctime >= since for info in found)

    def _list(self, tops: Sequence[Path], ignored: set[str], *, with_ignored: bool) -> Listing:
        listing = Listing()
        lister = _Lister(self, ignored, listing, with_ignored)
        for top in tops:
            for entry in lister.walk(top):
                try:
                    listing.found[os.fsencode(entry.path)] = entry.stat(follow_symlinks=False)
                except OSError:  # It has just gone, or its directory may be listed but not entered.
                    listing.skipped.add(os.fsencode(entry.path))
                if len(listing.found) > MAX_FILES:
                    raise AgentError(f"there are over {MAX_FILES:,} files")
        return listing


@dataclass
class _Lister:
    coverage: Coverage
    ignored: set[str]
    listing: Listing
    with_ignored: bool
    _installed: set[str] = field(default_factory=set)
    """The entries that belong to a virtual environment which holds other files too."""
    _ignored_by: dict[Path, set[str] | None] = field(default_factory=dict)
    """What each repository ignores, or None if git cannot tell."""

    def walk(self, top: Path) -> Iterator[Entry]:
        self.listing.skipped.update(map(os.fsencode, self.coverage.excluded))
        try:
            if self.with_ignored:
                self._note_environment(str(top), set(os.listdir(top)))  # noqa: PTH208
            yield from walk(top, skip=self._skips, on_left_out=self._note_skipped)
        except OSError as error:
            raise AgentError(f"{top} cannot be listed: {error.strerror}") from None

    def _skips(self, entry: Entry) -> bool:
        is_skipped = self._is_left_out(entry)
        if is_skipped:
            self._note_skipped(entry.path)
        elif not self.with_ignored and entry.is_dir(follow_symlinks=False):
            dot_git = f"{entry.path}/.git"
            if os.path.lexists(dot_git) and not is_placeholder(Path(dot_git)):
                with suppress(AgentError):  # To git too, a broken repository is a plain directory.
                    self.ignored |= self.coverage.git.ignored_in(Path(entry))
        return is_skipped

    def _is_left_out(self, entry: Entry) -> bool:
        path = entry.path
        if entry.name == ".git" or path in self.ignored or path in self.coverage.excluded:
            return True
        if not self.with_ignored:
            return False
        is_cache = entry.is_dir(follow_symlinks=False) and self._is_cache(entry)
        return (is_cache or path in self._installed) and self._is_untracked(Path(path))

    def _note_skipped(self, path: str, reason: object = None) -> None:
        self.listing.skipped.add(os.fsencode(path))

    def _is_cache(self, directory: Entry) -> bool:
        if directory.name in _CACHES:
            return True
        try:
            names = set(os.listdir(directory))  # noqa: PTH208
        except OSError:
            return False
        if self._note_environment(directory.path, names):
            return names <= _IN_AN_ENVIRONMENT or "conda-meta" in names
        return _CACHE_TAG in names

    def _note_environment(self, directory: str, names: set[str]) -> bool:
        if _ENVIRONMENT_MARKS.isdisjoint(names):
            return False
        self._installed.update(f"{directory}/{name}" for name in _IN_AN_ENVIRONMENT)
        return True

    def _is_untracked(self, path: Path) -> bool:
        """Whether git ignores it, or knows nothing of it. What is committed is no cache."""
        root = next((each for each in path.parents if really_exists(each / ".git")), None)
        if root is None:
            return True
        if root not in self._ignored_by:
            self._ignored_by[root] = None
            with suppress(AgentError):
                self._ignored_by[root] = self.coverage.git.ignored_in(root)
        ignored = self._ignored_by[root]
        if ignored is None or not ignored.isdisjoint(map(str, (path, *path.parents))):
            return True
        return os.path.lexists(path / ".gitignore") and f"{path}/.gitignore" in ignored
