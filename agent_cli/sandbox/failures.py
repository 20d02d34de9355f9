"""Tells from the output of a failed command how the sandbox probably caused the failure."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from agent_cli.files.secret_files import looks_secret
from agent_cli.sandbox.mounts import HIDDEN_FILE_TEXT, Access, access_to, is_inside
from agent_cli.system.environment import Environment

_MAX_SEARCHED_CHARACTERS = 4_000
_WRITE_ERROR = re.compile(r"read-only file ?system|\bEROFS\b|resource busy|\bEBUSY\b", re.I)
_NETWORK_ERROR = re.compile(
    r"network is unreachable|could(n't| not) resolve|failure in name resolution|\bEAI_AGAIN\b"
    r"|name or service not known|\bENETUNREACH\b|\bENOTFOUND\b|connection refused|\bECONNREFUSED\b"
    r"|(failed to|couldn't) connect to|dial (tcp|udp)",
    re.IGNORECASE,
)


def explain(
    output: str,
    environment: Environment,
    mounts: dict[Path, Access],
    *,
    network: bool,
    read_only: bool,
    withheld: Sequence[str],
) -> str | None:
    """A sentence for the model, or None if nothing points to the sandbox."""
    if _WRITE_ERROR.search(output):
        if read_only:
            return "While you plan, the sandbox lets commands write only to /tmp."
        return (
            "The sandbox lets commands write only to the project and /tmp. In the project, .git, "
            "the agent's config and plugins, directories on PATH or PYTHONPATH, files with a hard "
            "link elsewhere, and what the user's rules protect are read-only."
        )
    if not network and _NETWORK_ERROR.search(output):
        return "The sandbox has no network: commands reach only each other's ports."
    if HIDDEN_FILE_TEXT.strip() in output or _names_hidden_file(output, environment, mounts):
        return "The sandbox hides secret files, and most of the home directory."
    if names := [name for name in withheld if re.search(rf"\b{re.escape(name)}\b", output)]:
        return (
            f"The sandbox withholds {', '.join(names)}, which may be secret. The user can list a "
            "variable in the setting sandbox_env."
        )
    return None


def _names_hidden_file(output: str, environment: Environment, mounts: dict[Path, Access]) -> bool:
    """Whether the output names a secret file, or one that the emptied directories leave out."""
    for word in set(re.findall(r"[\w.~/@+-]+", output[-_MAX_SEARCHED_CHARACTERS:])):
        path = environment.real_path(word)
        if not os.path.lexists(path) or is_inside(path, [Path("/dev"), Path("/proc")]):
            continue
        is_above_a_mount = any(mount.is_relative_to(path) for mount in mounts)
        is_left_out = access_to(path, mounts) in (Access.EMPTIED, Access.HIDDEN)
        if looks_secret(Path(word)) or (is_left_out and not is_above_a_mount):
            return True
    return False
