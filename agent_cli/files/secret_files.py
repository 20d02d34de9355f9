"""Tells by its name whether a file usually holds secrets."""

import re
from collections.abc import Collection
from fnmatch import translate
from functools import cache
from pathlib import Path

SECRET_DIRECTORIES = frozenset(
    {".aws", ".azure", ".docker", ".gnupg", ".kube", ".secrets", ".ssh", "secrets"}
)
SECRET_NAMES = (
    *("*.env", ".env.*", ".envrc", "*.tfstate", "*.tfstate.*", "*.tfvars", ".*_history"),
    *("*.jks", "*.key", "*.p12", "*.pem", "*.pfx"),
    *("id_dsa*", "id_ecdsa*", "id_ed25519*", "id_rsa*"),
    *(".htpasswd", ".my.cnf", ".netrc", ".npmrc", ".pgpass", ".pypirc"),
    *("*credentials", "*credentials.json", "credentials.toml", "credentials.y*ml"),
    *("secrets.json", "secrets.toml", "secrets.y*ml"),
)
TEMPLATES = frozenset({".env.example", ".env.sample", ".env.template"})

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|lz4|lzma|br|zstd?|z)$")
_LONGEST_LITERALS = {max(pattern.split("*"), key=len) for pattern in SECRET_NAMES}
_SUBSTRINGS = {*SECRET_DIRECTORIES, *_LONGEST_LITERALS, ".git/"}
"""Every secret path contains one of these."""


def looks_secret(path: Path) -> bool:
    """Whether the file's name, or a directory in its path, suggests secrets. Links are ignored."""
    parts = [part.casefold() for part in path.parts]
    # The URL of a Git remote often carries a token.
    if not SECRET_DIRECTORIES.isdisjoint(parts) or parts[-2:] == [".git", "config"]:
        return True
    return is_secret_name(path.name)


def is_secret_name(name: str) -> bool:
    """Whether a file of this name usually holds secrets, wherever it is."""
    name = _COMPRESSION_SUFFIX.sub("", name.casefold())
    return name not in TEMPLATES and bool(_secret_name().match(name))


@cache
def _secret_name() -> re.Pattern[str]:
    return re.compile("|".join(map(translate, SECRET_NAMES)))


def secrets_among(paths: Collection[str]) -> set[str]:
    """The paths that look secret. On a large tree, this is much faster than testing each one."""
    everything = "\0".join(paths).casefold()
    folded = list(zip(paths, everything.split("\0"), strict=False))
    candidates: set[str] = set()
    for substring in _SUBSTRINGS:
        if substring in everything:
            candidates.update(path for path, text in folded if substring in text)
    return {path for path in candidates if looks_secret(Path(path))}
