import shutil
from importlib import import_module
from pathlib import Path

import pytest

from tests.toolbox.calls import Caller

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.fixture
def work(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working directory. Its parent stands for the rest of the disk."""
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    return work


@pytest.fixture
def call(work: Path, monkeypatch: pytest.MonkeyPatch) -> Caller:
    monkeypatch.syspath_prepend(TOOLS)
    names = [file.stem for file in TOOLS.glob("[!_]*.py")]
    return Caller(getattr(import_module(name), name) for name in names)


@pytest.fixture(params=["with rg", "without rg"])
def either_way(request, tmp_path, monkeypatch):
    """PATH has git, and ripgrep or not."""
    (programs := tmp_path / "programs").mkdir()
    for name in ["git", "rg"] if request.param == "with rg" else ["git"]:
        (programs / name).symlink_to(shutil.which(name) or pytest.skip(f"needs {name}"))
    monkeypatch.setenv("PATH", str(programs))
