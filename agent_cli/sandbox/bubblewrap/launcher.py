"""Builds the command lines that apply a sandbox's mounts with bubblewrap, on Linux."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.process.child import PIPE, Child, Program, StartError
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.process.run import Finished, run_blocking
from agent_cli.sandbox.mounts import HIDDEN_FILE_TEXT, TMP, Access, View
from agent_cli.system.environment import Environment

HIDDEN_FILE = Path("/dev/.hidden")
"""Where a command's own view has the file that is mounted over hidden files."""

_TIMEOUT_SECONDS = 30
_MAX_OUTPUT_BYTES = 500_000_000
# Opens descriptor 3 for --info-fd, since the caller is given only a command line.
_WITH_INFO_FILE = 'exec 3>"$1" && shift && exec "$@"'
_ADVICE = (
    "Install bubblewrap 0.8 or later (apt install bubblewrap, or dnf install bubblewrap), and "
    "check that user namespaces are allowed: a container may forbid them. On Ubuntu 24.04, "
    "AppArmor does: load the profile bwrap-userns-restrict, "
    "as docs/reference/sandbox.md shows, or run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Or turn the sandbox off."
)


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
        self._search_path = trusted_path(environment, writable)
        self._namespaces = ExitStack()
        self._join_network: list[str] = []
        if not network:
            nsenter = _require("nsenter", environment, writable)
            self._join_network = [nsenter, "--preserve-credentials", *self._create_network(), "--"]

    def close(self) -> None:
        self._namespaces.close()

    def command_line(self, view: View, argv: Sequence[str], info_file: Path) -> list[str]:
        """The command line that runs `argv`. It writes its `child-pid` to `info_file`, as JSON."""
        # With bwrap's --unsetenv, a command could still read them in /proc/1/environ.
        unset = [f"-u{name}" for name, value in view.variables.items() if value is None]
        line = ["/usr/bin/env", *unset] if unset else []
        line += [] if view.network else self._join_network
        line += [self._program, "--info-fd", "3", *self._options(view)]
        return ["/bin/sh", "-c", _WITH_INFO_FILE, "sandbox", str(info_file), *line, "--", *argv]

    def run(self, view: View, script: str, arguments: Sequence[str]) -> Finished:
        """Run a short shell script of our own in the sandbox."""
        argv = ["/bin/sh", "-c", script, "sh", *arguments]
        line = self.command_line(view, argv, Path(os.devnull))
        program = Program(line, {"PATH": self._search_path})
        return run_blocking(program, timeout=_TIMEOUT_SECONDS, max_output=_MAX_OUTPUT_BYTES)

    def check(self, view: View) -> None:
        """Run a command, since only that shows whether the system allows the sandbox."""
        try:
            trial = self.run(view, ":", [])
        except StartError as error:
            raise _cannot_start(error.cause) from None
        if trial.exit_code != 0:
            raise _cannot_start(trial.stderr.decode(errors="replace"))

    def _create_network(self) -> list[str]:
        """Create a network with only a loopback device, and return nsenter's options to join it.

        Open descriptors keep the namespaces alive, so no process has to.
        """
        line = [self._program, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "--"]
        options = []
        try:
            with Child(Program([*line, "/bin/sh", "-c", "echo $$; read _"]), stdin=PIPE) as creator:
                assert creator.stdout and creator.stderr
                pid = creator.stdout.readline().strip()
                if not pid.isdigit():
                    raise _cannot_start(creator.stderr.read().decode(errors="replace"))
                for kind in ("user", "net"):
                    descriptor = os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY)
                    self._namespaces.callback(os.close, descriptor)
                    options.append(f"--{kind}=/proc/{os.getpid()}/fd/{descriptor}")
        except (OSError, StartError) as error:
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
            options += [] if value is None else ["--setenv", name, value]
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
