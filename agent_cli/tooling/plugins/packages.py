"""The packages that a plugin lists in its PEP 723 header, and the directory that holds them.

A process has one version of a module. So agent's own packages come first, then those of each plugin
in the order of loading, and a plugin that these do not suit is left out.
"""

import platform
import re
import site
import sys
import sysconfig
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import Distribution, distributions
from importlib.util import decode_source
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from agent_cli.errors import UsageError
from agent_cli.system.paths import data_dir
from agent_cli.util.text import one_line

_HEADER = re.compile(r"(?m)^# /// script$\s(?P<content>(^#(| .*)$\s)+?)^# ///$")


class PackageError(UsageError):
    """A plugin cannot have its packages. The message is a clause about the plugin."""


class NotInstalledError(PackageError):
    """Installing its packages is the cure."""


class ConflictError(PackageError):
    """Another version of one of its packages comes first."""


@dataclass(frozen=True)
class Packages:
    """What one plugin needs."""

    requirements: tuple[Requirement, ...]

    @property
    def directory(self) -> Path:
        """Where they are installed. Compiled packages fit one Python on one kind of machine."""
        listed = "\n".join(sorted(map(str, self.requirements)))
        python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
        return packages_dir() / python / sha256(listed.encode()).hexdigest()[:16]

    def missing(self, path: Sequence[str]) -> list[Requirement]:
        """The requirements that the directories on this import path do not meet in full."""
        return [each for each in self.requirements if any(_unmet(self._pinned(each), path, set()))]

    def directory_to_add(self, path: Sequence[str]) -> str | None:
        """What this import path needs at its end, if anything. Raises PackageError."""
        own = str(self.directory)
        if not self.missing(path):
            return None
        if not (missing := self.missing([*path, own])):
            return own
        if self.missing([own, *path]):
            names = ", ".join(each.name for each in missing)
            raise NotInstalledError(f"it needs {names}.")
        wanted = next(_unmet(self._pinned(missing[0]), [*path, own], set()))
        found = _find(wanted.name, path)
        version = found.version if found else ""
        is_ours = _find(wanted.name, own_path()) is not None
        raise ConflictError(
            f"it needs {wanted.name}{wanted.specifier}, and "
            f"{'agent' if is_ours else 'an earlier plugin'} has {version}. Make their versions "
            "agree and run `agent tools install`, or run it apart, as a command or an MCP server."
        )

    def activate(self) -> None:
        """Make them importable. Raises PackageError."""
        if directory := self.directory_to_add(sys.path):
            site.addsitedir(directory)

    def _pinned(self, requirement: Requirement) -> Requirement:
        """A URL stands for the version that it gave when it was installed."""
        if not requirement.url or not (found := _find(requirement.name, [str(self.directory)])):
            return requirement
        extras = ",".join(requirement.extras)
        return Requirement(f"{requirement.name}[{extras}]=={found.version}")


def packages_dir() -> Path:
    return data_dir() / "packages"


def own_path() -> list[str]:
    """The import path without any plugin's packages."""
    return [entry for entry in sys.path if not Path(entry).is_relative_to(packages_dir())]


def read_header(source: bytes) -> Packages:
    """The packages that a plugin lists. None of it is run. Raises PackageError."""
    try:
        blocks = list(_HEADER.finditer(decode_source(source)))
        if len(blocks) > 1:
            raise ValueError("there are two of them")
        lines = blocks[0]["content"].splitlines() if blocks else []
        table = tomllib.loads("\n".join(line[2:] for line in lines))
        python = SpecifierSet(str(table.get("requires-python", "")))
        listed = table.get("dependencies", [])
        if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
            raise ValueError("dependencies must be a list of strings")
        requirements = [each for each in map(_requirement, listed) if _applies(each, "")]
    except (ValueError, SyntaxError) as error:
        cause = one_line(str(error), 200)
        raise PackageError(f"its `# /// script` header is wrong: {cause}.") from None
    if not python.contains(platform.python_version().rstrip("+"), prereleases=True):
        raise PackageError(
            f"it needs Python {python}, and agent runs on {platform.python_version()}."
        )
    return Packages(tuple(requirements))


def _requirement(text: str) -> Requirement:
    """This also refuses what the installer would take for an option."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"'{text}' is no requirement, such as 'httpx>=0.28'") from None


def _applies(requirement: Requirement, extra: str) -> bool:
    return not requirement.marker or requirement.marker.evaluate({"extra": extra})


def _find(name: str, path: Sequence[str]) -> Distribution | None:
    return next(iter(distributions(name=name, path=list(path))), None)


def _unmet(wanted: Requirement, path: Sequence[str], seen: set[str]) -> Iterator[Requirement]:
    """Those of this requirement and its dependencies for which an import finds no fit."""
    if str(wanted) in seen:
        return
    seen.add(str(wanted))
    found = _find(wanted.name, path)
    if not found or wanted.url or not wanted.specifier.contains(found.version, prereleases=True):
        yield wanted
        return
    for dependency in map(Requirement, found.requires or ()):
        if any(_applies(dependency, extra) for extra in ["", *wanted.extras]):
            dependency.url = None  # The installer has fetched it with the package that needs it.
            yield from _unmet(dependency, path, seen)
