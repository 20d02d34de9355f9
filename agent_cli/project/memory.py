"""What the user has asked to have remembered: `MEMORY.md` in the config directory."""

from pathlib import Path

from agent_cli.errors import ToolError, Warn
from agent_cli.project.files import read_start
from agent_cli.system import paths

MAX_CHARACTERS = 16_000


def memory_file() -> Path:
    return paths.config_dir() / "MEMORY.md"


def read_memory(warn: Warn) -> str:
    """The text for the system prompt. It is empty if there is no memory."""
    file = memory_file()
    try:
        text = read_start(file, MAX_CHARACTERS + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        warn(f"{file} was not read: {error.strerror}.")
        return ""
    if len(text) > MAX_CHARACTERS:
        warn(f"{file} was cut after {MAX_CHARACTERS:,} characters. Shorten it with /memory.")
        text = f"{text[:MAX_CHARACTERS]}\n[This file was cut here.]"
    return text.strip()


def add_to_memory(line: str) -> None:
    """Add a line, unless it is there already. Raises ToolError, and then changes nothing."""
    file = memory_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not file.exists():
            file.touch(mode=0o600)
        # One append leaves all else as it is, also beside an editor or a second chat.
        with file.open("a+", encoding="utf-8", newline="") as memory:
            memory.seek(0)
            text = memory.read()
            if line in text.removeprefix("\ufeff").splitlines():
                return
            newline = "\r\n" if "\r\n" in text else "\n"
            addition = (
                f"{newline if text and not text.endswith(newline[-1]) else ''}{line}{newline}"
            )
            if len(text) + len(addition) > MAX_CHARACTERS:
                raise ToolError("The memory is full. The user can shorten it with /memory.")
            memory.write(addition)
    except UnicodeError:
        raise ToolError(f"Cannot add to {file}. The user must save it as UTF-8.") from None
    except OSError as error:
        raise ToolError(f"Cannot add to {file}: {error.strerror}.") from None
