"""Tells whether a file may hold secrets: by its name, its place or its content."""

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import translate
from functools import cache
from pathlib import Path

from agent_cli.system import paths as own_paths
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root

SECRET_DIRECTORIES = frozenset(
    {".aws", ".azure", ".docker", ".gnupg", ".kube", ".secrets", ".ssh", "secrets"}
)
SECRET_NAMES = (
    *("*.env", ".env[!a-z]*", ".envrc", ".envrc.*", "*.env.local"),
    *("*.tfstate", "*.tfstate.*", "*.tfvars", ".*_history"),
    *("*.jks", "*.key", "*.p12", "*.pem", "*.pfx", "*.ppk"),
    *("id_dsa*", "id_ecdsa*", "id_ed25519*", "id_rsa*"),
    *(".htpasswd", ".my.cnf", ".netrc", ".npmrc", ".pgpass", ".pypirc"),
    *("*credentials", "*credentials.json", "credentials.toml", "credentials.y*ml"),
    *("secrets.json", "secrets.toml", "secrets.y*ml"),
)
SCANNED_BYTES = 5_000_000
"""How much of a file `is_secret` looks through for a private key."""

_TEMPLATE = re.compile(r"\.env[._-](example|sample|template|dist)")
# What editors, file managers and compressors add to the name of a copy.
_COPY_SUFFIX = re.compile(
    r"(~|#|[ ._-]+(bak|backup|old|orig|save|copy|tmp|sw[a-p]|\d+|\(\d+\))"
    r"|\.(txt|gz|bz2|xz|lz4|lzma|br|zstd?|z))$"
)
_SUBSTRINGS = {
    *(max(re.split(r"\*|\[.*\]", pattern), key=len) for pattern in SECRET_NAMES),
    *SECRET_DIRECTORIES,
    ".git/",
}
"""Every path with a secret name contains one of these."""
# The first line alone is no key: programs that parse keys have it too.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----.{0,300}?[A-Za-z0-9+/]{40}"
    rb"|Private-Lines: \d+\s+[A-Za-z0-9+/]{40}|AGE-SECRET-KEY-1[A-Z0-9]{40}",
    re.DOTALL,
)
PRIVATE_KEY_MARKS = (b"PRIVATE KEY", b"Private-Lines: ", b"AGE-SECRET-KEY-1")
_SHARED_BY_PROGRAMS = (".cache", ".config", ".local", ".local/share", ".local/state")
"""Working in one of these does not make it a project."""
_WRITTEN_BY_THE_USER = ("tools", "agents", "AGENTS.md", "MEMORY.md")
"""What in the config directory is not our own data."""


def is_secret(path: Path, environment: Environment, *, readable: Iterable[Path] = ()) -> bool:
    """Whether reading the file or directory at this absolute path needs the user's approval.

    Args:
        readable: Those of our own files that belong to this conversation, or their directories.
    """
    real = Path(os.path.realpath(path))
    if any(real.is_relative_to(os.path.realpath(place)) for place in readable):
        return False
    return bool(secret_paths({str(path), str(real)}, environment)) or _is_key_file(real)


def secret_paths(paths: Collection[str], environment: Environment) -> set[str]:
    """Those of many absolute paths that are secret by name or place. No file is opened."""
    return secrets_among(paths) | _in_secret_places(paths, environment)


def holds_private_key(content: bytes) -> bool:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):  # As PowerShell saves it.
        content = content.replace(b"\0", b"")
    has_mark = any(mark in content for mark in PRIVATE_KEY_MARKS)
    return has_mark and bool(_PRIVATE_KEY.search(content))


def looks_secret(path: Path) -> bool:
    """Whether the file's name, or a directory in its path, suggests secrets. Links are ignored."""
    parts = [part.casefold() for part in path.parts]
    # The URL of a Git remote often carries a token.
    if not SECRET_DIRECTORIES.isdisjoint(parts) or parts[-2:] == [".git", "config"]:
        return True
    return is_secret_name(path.name)


def is_secret_name(name: str) -> bool:
    """Whether a file of this name, or what it is a copy of, usually holds secrets."""
    names = [name.casefold().lstrip("#")]
    while copy_suffix := _COPY_SUFFIX.search(names[-1]):
        names.append(names[-1][: copy_suffix.start()])
    # The swap file of `.env.local` is `..env.local.swp` in some editors.
    names += [name[1:] for name in names if name.startswith("..")]
    return not _TEMPLATE.fullmatch(names[-1]) and any(map(_secret_name().match, names))


def secrets_among(paths: Collection[str]) -> set[str]:
    """The paths that look secret. On a large tree, this is much faster than testing each one."""
    everything = "\0".join(paths).casefold()
    texts = everything.split("\0")
    # The directory that they share is looked through only once, in the first path.
    shared = texts[0].rpartition("/")[0]
    while not texts[-1].startswith(shared):
        shared = shared.rpartition("/")[0]
    shortened = everything.replace(f"\0{shared}/", "\0")
    candidates: set[str] = set()
    for substring in _SUBSTRINGS:
        if substring in shortened:
            candidates.update(p for p, text in zip(paths, texts, strict=False) if substring in text)
    return {path for path in candidates if looks_secret(Path(path))}


@cache
def _secret_name() -> re.Pattern[str]:
    return re.compile("|".join(map(translate, SECRET_NAMES)))


def _is_key_file(real: Path) -> bool:
    with suppress(OSError):
        if stat.S_ISREG(real.stat().st_mode):  # Opening a pipe could block for ever.
            with real.open("rb") as file:
                return holds_private_key(file.read(SCANNED_BYTES))
    return False


def _in_secret_places(paths: Collection[str], environment: Environment) -> set[str]:
    """The paths among our own data, or among the hidden entries of the home directory."""
    home = Path(os.path.realpath(environment.home))
    config = own_paths.config_dir()
    own = _prefixes(config, own_paths.data_dir())
    not_own = _prefixes(*(config / name for name in _WRITTEN_BY_THE_USER))
    hidden = f"{str(home).rstrip('/')}/."
    project = _prefixes(*_project_in(home, environment.cwd))
    found = set()
    starts = (hidden, *(place.removesuffix("/") for place in own))
    for path in [path for path in paths if path.startswith(starts)]:
        with_slash = f"{path}/"
        is_own = with_slash.startswith(own) and not with_slash.startswith(not_own)
        if is_own or (path.startswith(hidden) and not with_slash.startswith(project)):
            found.add(path)
    return found


def _project_in(home: Path, cwd: Path) -> list[Path]:
    """The project, unless it is as wide as the home directory, as a repository of dotfiles is."""
    too_wide = {home, *home.parents, *(home / name for name in _SHARED_BY_PROGRAMS)}
    return [directory for directory in (find_root(cwd), cwd) if directory not in too_wide][:1]


def _prefixes(*places: Path) -> tuple[str, ...]:
    return tuple(f"{os.path.realpath(place)}/" for place in places)
