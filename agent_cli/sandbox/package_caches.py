"""Gives package managers a cache in the sandbox's private /tmp, in place of the user's own."""

import os
from pathlib import Path

from agent_cli.sandbox.mounts import (
    TMP,
)
from agent_cli.system.environment import Environment

_CACHE = ".cache"
# Each variable is set to this directory in the private cache.
_CACHE_VARIABLES = {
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


def variables(network: bool) -> dict[str, str]:
    """The environment variables that lead each package manager to its private cache."""
    directories = dict(_CACHE_VARIABLES)
    if network:  # Without it, Go is better off reading the user's modules.
        directories["GOMODCACHE"] = "go-mod"
    return {name: str(TMP / _CACHE / directory) for name, directory in directories.items()}


def seed_cargo_home(tmp: Path, environment: Environment, network: bool) -> None:
    """Link to the user's config and, if nothing can be downloaded, to their crates."""
    private = tmp / _CACHE / _CACHE_VARIABLES["CARGO_HOME"]
    real = environment.path(environment.variables.get("CARGO_HOME") or "~/.cargo")
    names = ["config.toml"]
    if not network:
        names += ["registry/index", "registry/cache", "git/db"]
    for name in names:
        if os.access(real / name, os.F_OK):
            (private / name).parent.mkdir(parents=True, exist_ok=True)
            (private / name).symlink_to(real / name)
