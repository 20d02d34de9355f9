"""The bundled tools: ordinary plugins, one file each, named as the tool."""

from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.text import suggest

_PACKAGE = Path(__file__).parent.parent
# The wheel holds a copy of the checkout's tools/.
DIRECTORY = _PACKAGE / "toolbox" if (_PACKAGE / "toolbox").is_dir() else _PACKAGE.parent / "tools"


def names() -> list[str]:
    return sorted(file.stem for file in DIRECTORY.glob("[a-z]*.py"))


def files(wanted: list[str]) -> list[Path]:
    known = names()
    for name in wanted:
        if name not in known:
            raise UsageError(f"The toolbox has no tool named '{name}'. {suggest(name, known)}")
    return [DIRECTORY / f"{name}.py" for name in known if name in wanted]
