"""Builds the command lines that apply a sandbox's mounts with bubblewrap, on Linux."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import field
from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.process.programs import find_program
from agent_cli.sandbox.mounts import TMP, Access
from agent_cli.system.environment import Environment
from agent_cli.util.quick_dataclass import quick_dataclass

HIDDEN_FILE_TEXT = "# The sandbox hides this file.\n"
HIDDEN_FILE = Path("/dev/.hidden")
"""Where a command's own view has the file that is mounted over hidden files."""

_TIMEOUT_SECONDS = 30
# Opens descriptor 3 for --info-fd, since the caller is given only a command line.
_WITH_INFO_FILE = 'exec 3>"$1" && shift && exec "$@"'
_ADVICE = (
    "Install bubblewrap 0.8 or later (apt install bubblewrap, or dnf install bubblewrap), and "
    "check that user namespaces are allowed: a container may forbid them. On Ubuntu 24.04, "
    "AppArmor does: load the profile bwrap-userns-restrict, "
    "as docs/reference/permissions.md shows, or run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Or turn the sandbox off."
)


@quick_dataclass
class View:
    """What one command finds in the sandbox."""

    mounts: dict[Path, Access]
    links: Mapping[Path, Path] = field(default_factory=dict)
    """Symbolic links to create, and their targets."""
    substitutes: Mapping[Path, Path] = field(default_factory=dict)
    """Files, and the read-only copies that are mounted over them."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """Environment variables to set, or with None to remove."""

    def paths_with(self, access: Access) -> list[Path]:
        return [path for path, given in self.mounts.items() if given is access]


class Bubblewrap:
    """Runs commands that share one /tmp and, unless they use the host's, one private network."""

    def __init__(
        self, environment: Environment, writable: Sequence[Path], scratch: Path, network: bool
    ) -> None:
        """Raises UsageError if the system does not allow it. Files are kept in `scratch`."""
        self.tmp = scratch / "tmp"
        self.tmp.mkdir()
        self._hidden_file = scratch / "hidden"
        self._hidden_file.write_text(HIDDEN_FILE_TEXT)
        self._program = _require("bwrap", environment, writable)
        self._namespaces = ExitStack()
        self._join_network: list[str] = []
        if not network:
            nsenter = _require("nsenter", environment, writable)
            self._join_network = [nsenter, "--preserve-credentials", *self._create_network(), "--"]

    def close(self) -> None:
        self._namespaces.close()

    def command_line(self, view: View, argv: Sequence[str], info_file: Path) -> list[str]:
        """The command line that runs `argv`. It writes its `child-pid` to `info_file`, as JSON."""
        line = [*self._join_network, self._program, "--info-fd", "3", *self._options(view)]
        return ["/bin/sh", "-c", _WITH_INFO_FILE, "sandbox", str(info_file), *line, "--", *argv]

    def run(
        self, view: View, script: str, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a short shell script of our own in the sandbox."""
        return subprocess.run(
            self.command_line(view, ["/bin/sh", "-c", script, "sh", *arguments], Path(os.devnull)),
            cwd="/",
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )

    def check(self, view: View) -> None:
        """Run a command, since only that shows whether the system allows the sandbox."""
        try:
            trial = self.run(view, ":", [], {})
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _cannot_start(getattr(error, "strerror", "bwrap did not answer")) from None
        if trial.returncode:
            raise _cannot_start(trial.stderr.decode(errors="replace"))

    def _create_network(self) -> list[str]:
        """Create a network with only a loopback device, and return nsenter's options to join it.

        Open descriptors keep the namespaces alive, so no process has to.
        """
        line = [self._program, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
        options = []
        try:
            with subprocess.Popen(
                [*line, "--", "/bin/sh", "-c", "echo $$; read _"],
                cwd="/",
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            ) as creator:
                pid = creator.stdout.readline().strip() if creator.stdout else b""
                if not pid.isdigit():
                    raise _cannot_start(creator.communicate()[1].decode(errors="replace"))
                for kind in ("user", "net"):
                    descriptor = os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY)
                    self._namespaces.callback(os.close, descriptor)
                    options.append(f"--{kind}=/proc/{os.getpid()}/fd/{descriptor}")
        except OSError as error:
            self.close()
            raise _cannot_start(str(error)) from None
        return options

    def _options(self, view: View) -> list[str]:
        options = ["--unshare-all", "--share-net", "--unshare-user", "--disable-userns"]
        options += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        options += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        options += ["--ro-bind", str(self._hidden_file), str(HIDDEN_FILE)]
        options += ["--bind", str(self.tmp), str(TMP)]
        # An empty directory becomes read-only last, after the mount points in it are made.
        remounts = []
        for path, access in view.mounts.items():
            if access is Access.WRITABLE:
                options += ["--bind", str(path), str(path)]
            elif access in (Access.VISIBLE, Access.READ_ONLY):
                options += ["--ro-bind", str(path), str(path)]
            elif path.is_dir():
                options += ["--tmpfs", str(path)]
                remounts += ["--remount-ro", str(path)]
            else:
                options += ["--ro-bind", str(self._hidden_file), str(path)]
        for path, copy in view.substitutes.items():
            options += ["--ro-bind", str(copy), str(path)]
        for link, target in view.links.items():
            options += ["--symlink", str(target), str(link)]
        for name, value in view.variables.items():
            options += ["--unsetenv", name] if value is None else ["--setenv", name, value]
        return options + remounts


def _require(name: str, environment: Environment, writable: Sequence[Path]) -> str:
    program = find_program(name, environment, writable)
    if not program:
        package = "util-linux" if name == "nsenter" else "bubblewrap"
        raise _cannot_start(f"{name}, from the package {package}, is not on the PATH")
    return program


def _cannot_start(cause: str) -> UsageError:
    cause = cause.strip().rstrip(".") or "bwrap failed"
    return UsageError(f"The sandbox cannot start: {cause}. {_ADVICE}")
