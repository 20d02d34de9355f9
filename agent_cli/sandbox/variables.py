"""A sandboxed command's environment: no secrets, no sockets, and private package caches."""

import os
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from agent_cli.files.secret_files import holds_private_key
from agent_cli.sandbox.mounts import TMP
from agent_cli.system.environment import Environment

_SOCKETS = (
    *("CONTAINER_HOST", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "DOCKER_HOST", "GPG_AGENT_INFO"),
    *("SSH_AUTH_SOCK", "TMUX", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"),
)
_SECRET_NAME = re.compile(
    r"secret|token(?!i[sz]er)|passw|passphrase|credential|authorization|cookie|webhook|bearer"
    r"|(api|access|private|license|master|sign(ing)?|encryption)key|_pwd|_session$|^op_session"
    r"|(^|[^a-z])(keys?|pass|pw|pat|auth|creds?|dsn|jwt|salt)([^a-z]|$)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:\S+@"  # A password in a URL,
    r"|://[\w%.~-]{20,}@"  # or a token in the user's place.
    r"|^[\w.-]+:[^\s/@]+@(tcp\(|[\w.-]+:\d)"  # The same with no scheme, as for a proxy.
    r"|(?i:(password|passwd|pwd|secret|token|api_?key|accountkey|[?&]sig|[?&]key)\s*=\s*\S)"
    r"|(?i:authorization:|\bbearer\s+\S{12})"
    r"|\b(gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|hf_|pypi-)[\w-]{24,}$"
)
# Git fails if one of a numbered set is missing, so they stay or go together.
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|(KEY|VALUE)_\d+)")

_CACHE = ".cache"
# Each variable is set to this directory in the private cache.
_CACHES = {
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NPM_CONFIG_CACHE": "npm",
    "npm_config_cache": "npm",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "XDG_CACHE_HOME": "",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
}
# Cargo and Go read the user's own packages until they have downloaded some. The second name in
# each pair appears with the first download.
_DOWNLOAD_CACHES = {"CARGO_HOME": ("cargo-online", "registry"), "GOMODCACHE": ("go-mod", "cache")}


def withheld(variables: Mapping[str, str], passed: Collection[str]) -> list[str]:
    """The names of the variables that hold secrets. `passed` has patterns of names to spare."""
    names = {name for name, value in variables.items() if _is_secret(name, value)}
    names -= {name for name in names if any(fnmatchcase(name, each) for each in passed)}
    if any(map(_GIT_SETTING.fullmatch, names)):
        names.update(filter(_GIT_SETTING.fullmatch, variables))
    return sorted(names)


def changes(
    variables: Mapping[str, str], passed: Collection[str], tmp: Path, network: bool
) -> dict[str, str | None]:
    """The variables to set, or with None to remove. `tmp` is the host's name for /tmp."""
    caches = dict(_CACHES)
    for name, (directory, download) in _DOWNLOAD_CACHES.items():
        if network or os.path.lexists(tmp / _CACHE / directory / download):
            caches[name] = directory
    removed = [*withheld(variables, passed), *(name for name in _SOCKETS if name in variables)]
    return {
        **dict.fromkeys(removed),
        **{name: str(TMP / _CACHE / directory) for name, directory in caches.items()},
        "TMPDIR": str(TMP),
    }


def seed_caches(tmp: Path, environment: Environment) -> None:
    """Link Cargo's private homes to the user's config, and the offline one to their crates."""
    real = environment.path(environment.variables.get("CARGO_HOME") or "~/.cargo")
    offline = ["config.toml", "registry/index", "registry/cache", "git/db"]
    for home, names in (("cargo", offline), ("cargo-online", ["config.toml"])):
        for name in names:
            if os.access(real / name, os.F_OK):
                link = tmp / _CACHE / home / name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(real / name)


def _is_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name) and not _GIT_SETTING.fullmatch(name):
        return True
    return bool(_SECRET_VALUE.search(value)) or holds_private_key(os.fsencode(value))
