"""Tells by its name whether a file usually holds secrets."""

import re
from fnmatch import translate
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

_SECRET_NAME = re.compile("|".join(map(translate, SECRET_NAMES)))


def looks_secret(path: Path) -> bool:
    """Judges the name and every directory in the path as given. It follows no link."""
    parts = [part.casefold() for part in path.parts]
    # The URL of a Git remote often carries a token.
    if not SECRET_DIRECTORIES.isdisjoint(parts) or parts[-2:] == [".git", "config"]:
        return True
    name = path.name.casefold()
    return name not in TEMPLATES and bool(_SECRET_NAME.match(name))
