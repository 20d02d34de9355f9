"""Tells by its name whether a file usually holds secrets."""

import re
from fnmatch import translate
from pathlib import Path

from _workdir import inside

DIRECTORIES = {".aws", ".azure", ".docker", ".gnupg", ".kube", ".secrets", ".ssh", "secrets"}
NAMES = [
    *("*.env", ".env.*", ".envrc", "*.tfstate", "*.tfstate.*", "*.tfvars", ".*_history"),
    *(
        "*.jks",
        "*.key",
        "*.p12",
        "*.pem",
        "*.pfx",
        "id_dsa*",
        "id_ecdsa*",
        "id_ed25519*",
        "id_rsa*",
    ),
    *(".htpasswd", ".my.cnf", ".netrc", ".npmrc", ".pgpass", ".pypirc"),
    *("*credentials", "*credentials.json", "credentials.toml", "credentials.y*ml"),
    *("secrets.json", "secrets.toml", "secrets.y*ml"),
]
TEMPLATES = {".env.example", ".env.sample", ".env.template"}

_SECRET_NAME = re.compile("|".join(map(translate, NAMES)))


def holds_secrets(path: str | Path, **_: object) -> bool:
    """Judges the name given and the name it links to. It fits `confirm=` as it is."""
    return _looks_secret(Path(path)) or _looks_secret(inside(path))


def _looks_secret(path: Path) -> bool:
    path = Path(str(path).casefold())
    # The URL of a Git remote often carries a token.
    if DIRECTORIES.intersection(path.parts) or path.parts[-2:] == (".git", "config"):
        return True
    return path.name not in TEMPLATES and bool(_SECRET_NAME.match(path.name))
