"""Installs plugins' packages with pip, each plugin's in a directory of its own."""

import json
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import canonicalize_name

from agent_cli.errors import AgentError
from agent_cli.process.child import Program
from agent_cli.process.run import run_blocking
from agent_cli.system.locks import lock
from agent_cli.tooling.plugins.packages import Packages, own_path, packages_dir
from agent_cli.util.secrets import without_keys
from agent_cli.util.text import cut_middle

MAX_SECONDS = 1800
_MAX_ERROR_CHARACTERS = 2000

_Versions = dict[str, str]


class InstallError(AgentError):
    """pip has failed. The message is what it said."""


def install(packages: Packages, others: Sequence[Packages], variables: Mapping[str, str]) -> None:
    """Install these packages, at versions that suit agent and, if any do, the other plugins.

    If that takes other versions for another plugin, its packages are installed anew too.
    """
    packages.directory.parent.mkdir(parents=True, exist_ok=True)
    with (packages_dir() / "lock").open("w") as file:
        lock(file)
        _Installer(variables).install(packages, others)


class _Installer:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = without_keys(variables)
        self._own = _versions(own_path())

    def install(self, packages: Packages, others: Sequence[Packages]) -> None:
        installed = [each for each in others if each != packages and each.directory.is_dir()]
        in_use = _versions(str(each.directory) for each in installed)
        try:
            self._install(packages, in_use)
        except InstallError:
            if not in_use:
                raise
            agreed = self._resolve([*installed, packages])
            self._install(packages, agreed)  # With no agreement, the later plugin is left out.
            for other in installed:
                versions = _versions([str(other.directory)])
                if any(agreed.get(name, version) != version for name, version in versions.items()):
                    self._install(other, agreed)

    def _install(self, packages: Packages, versions: _Versions) -> None:
        """pip keeps old files in a target, so it gets a new one, which then takes the old place."""
        with TemporaryDirectory(prefix="new-", dir=packages_dir()) as scratch:
            target = Path(scratch, "target")
            target.mkdir()
            self._pip(["--target", str(target)], [packages], versions, Path(scratch))
            if packages.directory.exists():
                shutil.move(packages.directory, Path(scratch, "old"))
            target.rename(packages.directory)

    def _resolve(self, wanted: Sequence[Packages]) -> _Versions:
        """Versions that suit all these plugins, or none if there are no such."""
        with TemporaryDirectory(prefix="new-", dir=packages_dir()) as scratch:
            report = Path(scratch, "report.json")
            options = ["--dry-run", "--ignore-installed", "--report", str(report)]
            try:
                self._pip(options, wanted, {}, Path(scratch))
            except InstallError:
                return {}
            found = [item["metadata"] for item in json.loads(report.read_bytes())["install"]]
        return {canonicalize_name(each["name"]): each["version"] for each in found}

    def _pip(
        self, options: list[str], wanted: Sequence[Packages], versions: _Versions, scratch: Path
    ) -> None:
        # What agent has already is not fetched. A plugin may well list agent itself.
        requirements = [
            str(requirement)
            for packages in wanted
            for requirement in packages.requirements
            if requirement.url or requirement in packages.missing(own_path())
        ]
        constraints = scratch / "constraints.txt"
        pins = [f"{name}=={version}\n" for name, version in (versions | self._own).items()]
        constraints.write_text("".join(pins), encoding="utf-8")
        pip = [sys.executable, "-P", "-m", "pip", "--no-input", "--disable-pip-version-check"]
        fixed = ["--no-user", "--no-warn-conflicts", "--constraint", str(constraints)]
        argv = [*pip, "install", *fixed, *options, "--", *requirements]
        finished = run_blocking(Program(argv, self._variables, scratch), timeout=MAX_SECONDS)
        if finished.exit_code is None:
            raise InstallError(f"pip did not finish within {MAX_SECONDS // 60} minutes.")
        if finished.exit_code:
            # pip explains a conflict on its standard output.
            _, heading, conflict = finished.stdout.partition(b"The conflict is caused by")
            said = finished.stderr + heading + conflict.partition(b"\n\n")[0]
            text = said.decode(errors="replace").strip()
            raise InstallError(cut_middle(text, _MAX_ERROR_CHARACTERS))


def _versions(path: Iterable[str]) -> _Versions:
    """The version of each package that an import would find on this path."""
    versions: _Versions = {}
    for package in distributions(path=list(path)):
        if package.metadata.get_all("Name"):
            versions.setdefault(canonicalize_name(package.name), package.version)
    return versions
