"""The names of the tools last loaded, so that shell completion need run no plugin."""

from contextlib import suppress

from agent_cli.config import paths


def recall() -> list[str]:
    try:
        return (paths.data_dir() / "tool-names").read_text("ascii", "ignore").split()
    except OSError:
        return []


def remember(names: list[str]) -> None:
    if names != recall():
        with suppress(OSError):  # It is only a cache.
            paths.write_privately(paths.data_dir() / "tool-names", "\n".join(names))
