"""Where things are kept. AGENT_CLI_HOME puts all of it in one directory."""

import os
from pathlib import Path

from agent_cli.system.placeholders import really_exists


def _directory(kind: str) -> Path:
    if home := os.environ.get("AGENT_CLI_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("agent-cli"))


def config_dir() -> Path:
    return _directory("config")


def data_dir() -> Path:
    return _directory("data")


def config_file() -> Path:
    return config_dir() / "config.toml"


def saved_config_file() -> Path:
    return config_dir() / "config.auto.toml"


def tools_dir() -> Path:
    return config_dir() / "tools"


def agents_dir() -> Path:
    return config_dir() / "agents"


def expanded(name: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike Path.expanduser, this takes `~notes.txt` for a file's name."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def write_privately(path: Path, text: str) -> None:
    """Replace the file in one step, readable by its owner alone."""
    from tempfile import NamedTemporaryFile

    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        try:
            draft.write(text)
            draft.flush()
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def find_root(start: Path) -> Path:
    """The nearest directory that holds `.git`, from `start` upwards, or else `start` itself."""
    start = start.resolve()
    for directory in (start, *start.parents):
        if really_exists(directory / ".git"):
            return directory
    return start
