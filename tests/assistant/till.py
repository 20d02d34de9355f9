"""A plugin for the tests of waiting. With DIE_AT=N, its process is killed at its Nth write."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from agent_cli import tool

_moments = count(1)


def _maybe_die():
    if str(next(_moments)) == os.environ.get("DIE_AT"):
        os.kill(os.getpid(), signal.SIGKILL)


def _mortal(function):
    def call(*arguments, **keywords):
        _maybe_die()
        result = function(*arguments, **keywords)
        _maybe_die()
        return result

    return call


if "DIE_AT" in os.environ:
    for name in ("write", "unlink", "replace"):
        setattr(os, name, _mortal(getattr(os, name)))


@tool(mutates=True)
def refund(cents: int, note: str = "") -> str:
    """Pay back. It does not end while there is a file `hold`."""
    _maybe_die()
    with Path("refunds").open("a") as file:
        print(cents, file=file)
    _maybe_die()
    while Path("hold").exists():
        time.sleep(0.02)
    return "paid"


@tool(mutates=False)
def start_approver(id: str) -> str:
    """Start `agent approvals` without the help of `run_command`."""
    command = [sys.executable, "-m", "agent_cli", "approvals", "approve", id]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr
