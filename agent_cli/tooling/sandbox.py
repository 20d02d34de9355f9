"""Confines a command with bubblewrap: it writes only to the project, and sees no secrets."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum, auto
from pathlib import Path
from typing import Self

from agent_cli.config.paths import config_dir, data_dir
from agent_cli.errors import ToolError, UsageError
from agent_cli.secret_files import SECRET_DIRECTORIES, looks_secret
from agent_cli.secrets import environment_without_keys
from agent_cli.tooling.rules import Globs

PROTECTED = (".git", ".agent", ".agents")
"""What is written in these can make git or this program run something later."""

_MOST_ENTRIES = 1_000_000
_MOST_MOUNTS = 1_500  # bubblewrap takes 9,000 arguments.
_ANY_NAME = "\0" * 9  # A rule that covers this name covers the whole directory.
_TMP = Path("/tmp")
_SOCKET_DIRECTORIES = ("/run", "/var/run", "/var/tmp")
_SOCKET_VARIABLES = (
    *("CONTAINER_HOST", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "DOCKER_HOST", "GPG_AGENT_INFO"),
    *("SSH_AUTH_SOCK", "TMUX", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"),
)
# Besides the names that look secret anywhere.
_KEYS_AT_HOME = (
    *(".cache/huggingface/token", ".cargo/credentials.toml", ".gem/credentials", ".terraform.d"),
    *(".config/gcloud", ".config/gh", ".config/git/credentials", ".config/rclone", ".vault-token"),
    *(".config/chromium", ".config/google-chrome", ".mozilla", ".Xauthority"),
    *(".local/share/keyrings", ".password-store", ".m2/settings.xml"),
)
# Other people's code, where a cacert.pem or a secrets/ is no secret, and is needed.
_DEPENDENCIES = {"node_modules", "site-packages"}
_GIT_TOKEN = re.compile(rb"(?i)(?<=://)[^/\s]+@|^[ \t]*(extraheader|password)\b.*", re.MULTILINE)
_ADVICE = (
    "Install bubblewrap (apt install bubblewrap, or dnf install bubblewrap), and see that user "
    "namespaces are allowed: containers and Ubuntu's AppArmor may forbid them. "
    "Or leave out --sandbox."
)


class _Access(IntEnum):
    """What a command may do with a path. Of two wishes for one path, the later here wins."""

    EMPTIED = auto()
    """Out of sight, but for what is SHOWN in it."""
    SHOWN = auto()
    WRITABLE = auto()
    READ_ONLY = auto()
    HIDDEN = auto()


# What each access may take the place of. Elsewhere it is needless, or would lay something bare.
_CHANGES = {
    _Access.EMPTIED: {_Access.SHOWN},
    _Access.SHOWN: {_Access.EMPTIED, _Access.HIDDEN},
    _Access.WRITABLE: {_Access.EMPTIED, _Access.SHOWN, _Access.HIDDEN},
    _Access.READ_ONLY: {_Access.WRITABLE},
    _Access.HIDDEN: {_Access.SHOWN, _Access.WRITABLE, _Access.READ_ONLY},
}


class Sandbox:
    def __init__(self, root: Path, writable: Sequence[Path] = (), network: bool = False) -> None:
        self._root, self._network = root.resolve(), network
        self._writable = list(dict.fromkeys([self._root, *(path.resolve() for path in writable)]))
        self._program = ""
        self._cleanup = ExitStack()
        self._calls = 0
        self._placeholders: list[Path] = []

    def __str__(self) -> str:
        network = "with the network" if self._network else "no network"
        return f"on, {network}, writes to {', '.join(map(str, self._writable))}"

    def __enter__(self) -> Self:
        """Runs a command in it, since only that shows whether the system allows it."""
        self._refuse_the_unsafe()
        # A bwrap in the project could be one that an earlier command left there.
        trusted = [str(p) for p in _path_list("PATH") if not self._is_writable(p.resolve())]
        if not (program := shutil.which("bwrap", path=os.pathsep.join(trusted))):
            raise UsageError(f"The sandbox cannot start: bwrap is not on the PATH. {_ADVICE}")
        with ExitStack() as cleanup:
            own = tempfile.TemporaryDirectory(prefix="agent-sandbox-", ignore_cleanup_errors=True)
            self._own = Path(cleanup.enter_context(own)).resolve()
            (self._own / "tmp").mkdir()
            (self._own / "note").write_text("# The sandbox hides this file.\n")
            self._program = program
            cleanup.callback(setattr, self, "_program", "")
            cleanup.callback(self._remove_placeholders)
            self._try()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @contextmanager
    def confining(
        self, denied: Globs | None = None, saved_results: Path | None = None
    ) -> Iterator[Callable[[list[str]], list[str]]]:
        """For one call: a function from a command line to one that runs it in the sandbox."""

        def confine(argv: list[str]) -> list[str]:
            if not self._program:
                raise ToolError("The sandbox is not open, so the command did not run.")
            self._add_placeholders()
            wishes = [*self._surroundings(), *self._survey(denied)]
            if saved_results and saved_results.is_dir():
                wishes.append((saved_results.resolve(), _Access.SHOWN))
            return self._command(wishes, argv)

        self._calls += 1
        try:
            yield confine
        finally:
            self._calls -= 1
            if not self._calls:
                self._remove_placeholders()

    def _refuse_the_unsafe(self) -> None:
        if sys.platform != "linux":
            raise UsageError(
                "The sandbox needs bubblewrap, which runs on Linux alone, not on macOS. "
                "Leave out --sandbox, or work in a Linux container."
            )
        own = config_dir().resolve(), data_dir().resolve()
        for directory in self._writable:
            if not directory.is_dir():
                raise UsageError(f"The sandbox finds no directory {directory}. Name another.")
            if Path.home().resolve().is_relative_to(directory) or directory in own:
                raise UsageError(
                    f"The sandbox cannot let commands write to {directory}: they could change your "
                    "start-up files or settings. Work in a project's own directory."
                )
            if (directory / ".git").is_symlink():
                raise UsageError(
                    f"The sandbox cannot protect {directory / '.git'}, which is a link. "
                    "Put a file that says 'gitdir: PATH' in its place, or leave out --sandbox."
                )
        for directory in filter(self._is_writable, own):
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)  # Or a command could make it.

    def _try(self) -> None:
        try:
            trial = subprocess.run(
                self._command(list(self._surroundings()), ["/bin/sh", "-c", ":"]),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment_without_keys(),
                timeout=30,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = getattr(error, "strerror", "bwrap did not answer")
        else:
            if not trial.returncode:
                return
            cause = trial.stderr.decode(errors="replace").strip() or "bwrap failed"
        raise UsageError(f"The sandbox cannot start: {cause.rstrip('.')}. {_ADVICE}")

    def _is_writable(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._writable))

    def _add_placeholders(self) -> None:
        """Only what exists can be made read-only, so empty directories stand in for a while."""
        for name in PROTECTED:
            with suppress(OSError):
                (self._root / name).mkdir()
                self._placeholders.append(self._root / name)

    def _remove_placeholders(self) -> None:
        while self._placeholders:
            with suppress(OSError):
                self._placeholders.pop().rmdir()

    def _surroundings(self) -> Iterator[tuple[Path, _Access]]:
        """What holds wherever the project is."""
        yield from ((path, _Access.WRITABLE) for path in self._writable)
        emptied = [*map(Path, _SOCKET_DIRECTORIES), *_path_list("XDG_RUNTIME_DIR")]
        yield from ((path, _Access.EMPTIED) for path in _existing(emptied))
        needed = [*_installations(self._root), *_git_directories(self._root / ".git")]
        if self._network:
            needed += _existing([Path("/etc/resolv.conf")])
        for path in needed:
            if any(parent in (_TMP, *emptied) for parent in path.parents):
                yield path, _Access.SHOWN
        home = Path.home()
        hidden = [config_dir(), data_dir(), self._own, *_sockets()]
        hidden += [home / name for name in _KEYS_AT_HOME]
        hidden += [path for path in home.glob("*") if _is_secret(path.name, path.is_dir())]
        yield from ((path, _Access.HIDDEN) for path in _existing(hidden))

    def _survey(self, denied: Globs | None) -> Iterator[tuple[Path, _Access]]:
        """What must be kept from a command in the directories where it works, as they are now."""
        places = _existing(denied.places if denied else [])
        # A pattern from / has been read as one from the root, too.
        elsewhere = [place for place in places if place.name and not self._is_writable(place)]
        waiting = [(path, path in self._writable) for path in (*self._writable, *elsewhere)]
        room = _MOST_ENTRIES
        while waiting:
            path, is_ours = waiting.pop()
            is_directory = path.is_dir()
            if (is_ours and path not in self._writable and _is_secret(path.name, is_directory)) or (
                denied and denied.cover(path / _ANY_NAME if is_directory else path)
            ):
                yield from ((real, _Access.HIDDEN) for real in _existing([path]))
                continue
            if path.name in PROTECTED:
                yield from _protect(path)
            is_ours &= path.name not in _DEPENDENCIES
            if not is_directory or path.is_symlink() or path.name == ".git":
                continue
            try:
                names = os.listdir(path) if is_ours or denied else []  # noqa: PTH208
            except OSError:  # A command could make it readable again.
                yield from ((real, _Access.HIDDEN) for real in _existing([path]))
                continue
            waiting += [(path / name, is_ours) for name in names]
            if (room := room - len(names)) < 0:
                raise ToolError(
                    f"The sandbox stopped looking for secrets after {_MOST_ENTRIES:,} files, so "
                    "the command did not run. The user must choose a smaller directory."
                )

    def _command(self, wishes: list[tuple[Path, _Access]], argv: list[str]) -> list[str]:
        mounts = _settle(wishes)
        if len(mounts) > _MOST_MOUNTS:
            raise ToolError(
                f"The sandbox would have to guard over {_MOST_MOUNTS:,} places, so the command did "
                "not run. The user must move the secret files, or deny their whole directory."
            )
        line = [self._program, "--unshare-all", *(["--share-net"] if self._network else [])]
        line += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        line += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        line += ["--bind", str(self._own / "tmp"), str(_TMP)]
        sealed = []
        for path, access in mounts.items():
            if access is _Access.WRITABLE:
                line += ["--bind", str(path), str(path)]
            elif access in (_Access.SHOWN, _Access.READ_ONLY):
                line += ["--ro-bind", str(path), str(path)]
            elif path.is_dir():
                line += ["--tmpfs", str(path)]
                sealed += ["--remount-ro", str(path)]
            else:
                line += ["--ro-bind", str(self._stand_in(path)), str(path)]
        line += [word for name in _SOCKET_VARIABLES for word in ("--unsetenv", name)]
        line += ["--setenv", "TMPDIR", str(_TMP), "--setenv", "XDG_CACHE_HOME", f"{_TMP}/.cache"]
        return [*line, *sealed, "--", *argv]

    def _stand_in(self, hidden: Path) -> Path:
        """A note in place of a file. Git needs its config, so that only loses its tokens."""
        if hidden.name != "config" or not hidden.with_name("HEAD").exists():
            return self._own / "note"
        with tempfile.NamedTemporaryFile(dir=self._own, delete=False) as copy:
            copy.write(_GIT_TOKEN.sub(b"", hidden.read_bytes()))
        return Path(copy.name)


def _settle(wishes: list[tuple[Path, _Access]]) -> dict[Path, _Access]:
    """The mounts that grant the wishes, each after those above it."""
    mounts = {Path("/"): _Access.SHOWN, _TMP: _Access.EMPTIED}
    for path, access in sorted(set(wishes)):
        above = next(place for place in (path, *path.parents) if place in mounts)
        if mounts[above] not in _CHANGES[access]:
            continue
        # A mount cannot be renamed. Without these, a command could move what is guarded to where
        # the next one finds it unguarded, or put a link in its way.
        between = [parent for parent in reversed(path.parents) if above in parent.parents]
        if mounts[above] is _Access.WRITABLE:
            mounts |= dict.fromkeys(between, _Access.WRITABLE)
        elif above == _TMP:
            mounts |= dict.fromkeys(between[:1], _Access.EMPTIED)
        mounts[path] = access
    del mounts[Path("/")]
    if mounts[_TMP] is _Access.EMPTIED:
        del mounts[_TMP]
    return mounts


def _is_secret(name: str, is_directory: bool) -> bool:
    # A directory named .env is a virtual environment.
    return name.casefold() in SECRET_DIRECTORIES if is_directory else looks_secret(Path(name))


def _protect(path: Path) -> Iterator[tuple[Path, _Access]]:
    for directory in (*_existing([path]), *_git_directories(path)):
        yield directory, _Access.READ_ONLY
        for config in _existing([directory / "config"] if path.name == ".git" else []):
            if config.is_file() and _GIT_TOKEN.search(config.read_bytes()):
                yield config, _Access.HIDDEN


def _git_directories(dot_git: Path) -> list[Path]:
    """Where the `.git` file of a worktree or a submodule leads."""
    found = []
    with suppress(OSError, ValueError):
        if dot_git.is_file():
            found.append(dot_git.parent / dot_git.read_text().removeprefix("gitdir:").strip())
            found.append(found[0] / (found[0] / "commondir").read_text().strip())
    return _existing(found)


def _installations(root: Path) -> list[Path]:
    """Where the programs and libraries are that a command is likely to need."""
    programs = [
        path.parent if path.name == "bin" and path.parent != _TMP else path
        for path in _path_list("PATH")
    ]
    pythons = [Path(sys.prefix), Path(sys.base_prefix), *_path_list("VIRTUAL_ENV")]
    return [path for path in (*programs, *pythons, *_path_list("PYTHONPATH")) if path.is_dir()]


def _sockets() -> list[Path]:
    """The socket files in use. Neither a read-only mount nor the lack of a network closes one."""
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        return [Path(name) for name in set(re.findall(r"\d (/.+)", table))]
    return []


def _path_list(variable: str) -> list[Path]:
    return [Path(p) for p in os.environ.get(variable, "").split(os.pathsep) if p.startswith("/")]


def _existing(paths: Sequence[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.access(path, os.F_OK)]
