from contextlib import ExitStack, closing

import pytest

from tests.sources.databases.opened import Opened


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Opens a source of some kind, in the working directory `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda kind, value, **options: stack.enter_context(
            closing(Opened(kind, value, tmp_path, **options))
        )


@pytest.fixture
def shop(opened, tmp_path):
    """Puts files in a directory, and opens that. Text is saved as UTF-8."""

    def lay(files, **settings):
        for name, content in files.items():
            file = tmp_path / "shop" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return opened("data", {"path": "shop", **settings})

    return lay
