from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from agent_cli.tooling.toolbox import BUNDLED
from tests.toolbox.calls import Caller

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.fixture
def work(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working directory. Its parent stands for the rest of the disk."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    return work


@pytest.fixture
def call(work: Path, monkeypatch: pytest.MonkeyPatch) -> Caller:
    monkeypatch.syspath_prepend(TOOLS)
    names = [file.stem for file in TOOLS.glob("[!_]*.py")]
    return Caller(replace(getattr(import_module(name), name), source=BUNDLED) for name in names)
