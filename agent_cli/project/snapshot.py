"""Reads, at one moment, all the files that trust in some parts of a project covers."""

import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.project.files import follow_inside, is_file, read_start
from agent_cli.system import paths
from agent_cli.util.json_values import Json

if TYPE_CHECKING:
    from agent_cli.project.claude_settings import ClaudeSettings
    from agent_cli.user_hooks.files import HookFile

MAX_ENTRIES = 5_000
MAX_BYTES = 50_000_000
MODULE_SUFFIXES = (".py", ".pyc", ".so")

_SCRIPT_SUFFIXES = (
    *("", ".bash", ".cjs", ".jar", ".js", ".mjs"),
    *(".php", ".pl", ".py", ".rb", ".sh", ".ts"),
)
# What Finder, Vim and Emacs leave behind. All are hidden names, which nothing here loads.
_STRAY_NAME = re.compile(r"\.DS_Store|\..+\.sw[a-px]|\.#.+")
_CLAUDE_HOOK_SCRIPTS = ".claude/hooks"


class Snapshot:
    """The digests of the covered files, and the settings in them.

    Stored trust is a fingerprint of `files`. A change to which files count, or to how they are
    hashed, ends the trust of the projects that it touches.
    """

    def __init__(self, root: Path, home: Path, parts: Sequence[str]) -> None:
        """Raises UsageError if something cannot be read."""
        self.root = root
        self.parts = parts
        self.files: dict[str, str] = {}
        """The digest and the real path of each file, by its name from the root."""
        self.with_headers: dict[str, bytes] = {}
        """The content of each Python file that may list packages."""
        self.config: Json = {}
        self.agents: dict[str, Json] = {}
        """The settings of each agent in `.agent/agents`, by its name."""
        self.mcp_servers: Json = {}
        self.claude: ClaudeSettings | None = None
        self.hook_files: list[HookFile] = []
        self.outside: list[str] = []
        """The code that is named, but lies outside the project."""
        self._home = home
        self._entry_count = 0
        self._byte_count = 0
        try:
            self._read()
        except OSError as error:
            raise _untrustable(f"Cannot check {error.filename}: {error.strerror}.") from None

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files)

    def _read(self) -> None:
        for top in {".agent" if part.startswith(".agent/") else part for part in self.parts}:
            self._add(self.root / top)
        self._read_part(layout.CONFIG, self._read_config)
        self._read_part(layout.AGENTS, self._read_agents)
        self._read_part(layout.MCP_SERVERS, self._read_mcp_servers)
        self._read_part(layout.HOOKS, self._read_hooks)
        if settings := [part for part in layout.CLAUDE_SETTINGS if part in self.parts]:
            self._read_claude_settings(settings)
        if self.hook_files:
            self._add_hook_scripts()

    def _read_part(self, part: str, read: Callable[[Path], None]) -> None:
        if part not in self.parts:
            return
        try:
            read(self.root / part)
        except (ValueError, RuntimeError) as error:
            raise _untrustable(f"Cannot read {self.root / part}: {error}.") from None

    def _read_config(self, path: Path) -> None:
        self.config = tomllib.loads(read_start(path, MAX_BYTES))
        self._add_named(self.config, self.root)

    def _read_agents(self, directory: Path) -> None:
        from agent_cli.files import front_matter
        from agent_cli.project.agents import files_in

        for name, path in files_in(directory).items():
            try:
                table, _ = front_matter.split(read_start(path, MAX_BYTES))
            except (OSError, ValueError):
                continue  # Such an agent cannot be used, and a fix to it ends the trust.
            self.agents[name] = table
            self._add_named(table, directory)
            for script in _named_files(
                table, self.root, self._home
            ):  # A command starts from the root.
                self._add_script(script)

    def _read_mcp_servers(self, path: Path) -> None:
        from agent_cli.files.json_files import parse_object

        text = read_start(path, MAX_BYTES)
        self.mcp_servers = parse_object(text)
        from_root = parse_object(re.sub(r"\$\{(CLAUDE_PROJECT_DIR|PWD)(:-[^{}]*)?\}", ".", text))
        self._add_named({"mcp": from_root.get("mcpServers", from_root.get("servers"))}, self.root)

    def _read_hooks(self, path: Path) -> None:
        from agent_cli.user_hooks.files import read_hook_file

        self.hook_files.append(read_hook_file(path))

    def _read_claude_settings(self, names: list[str]) -> None:
        from agent_cli.project.claude_settings import read_settings

        self.claude = read_settings(self.root, names, trusted=True)
        self.hook_files += self.claude.hook_files
        # Hooks keep their logs there too, so only the code counts.
        if self.claude.hook_files and (self.root / _CLAUDE_HOOK_SCRIPTS).is_dir():
            self._add(self.root / _CLAUDE_HOOK_SCRIPTS, _is_hook_code)

    def _add_hook_scripts(self) -> None:
        for file in self.hook_files:
            for hook in file.hooks:
                for script in filter(is_file, hook.code(self.root, self._home).scripts):
                    if not self._add_script(script):
                        self.outside.append(str(script))

    def _add_named(self, config: Json, base: Path) -> None:
        """Add the plugins, API documents and scripts that a config names."""
        for name in _strings(config.get("tools")):
            self._add_plugins(name, base)
        for path in _named_files(config, base, self._home):
            self._add_script(path)

    def _add_script(self, path: Path) -> bool:
        """Add the file if it is in the project, and say whether it is."""
        real = Path(os.path.realpath(path))
        # An interpreter in a virtual environment is a link to the system's, which is no error.
        if not real.is_relative_to(self.root):
            return False
        self._add(follow_inside(path, self.root) if path.is_symlink() else real)
        return True

    def _add_plugins(self, name: str, base: Path) -> None:
        path = base / paths.expanded(name)
        spellings = (os.path.normpath(path), os.path.realpath(path))
        if not any(Path(spelling).is_relative_to(self.root) for spelling in spellings):
            self.outside.append(name)
            return
        real = follow_inside(path, self.root)
        self._add(real)
        if not real.is_dir():  # A plugin can import whatever is beside it.
            self._add(real.parent, _is_importable)

    def _add(self, top: Path, is_wanted: Callable[[Path], bool] = lambda _: True) -> None:
        """Add a file, or the wanted files in a directory."""
        waiting = [top]
        while waiting:
            path = waiting.pop()
            name = str(path.relative_to(self.root))
            real = follow_inside(path, self.root)
            status = real.stat()
            if stat.S_ISDIR(status.st_mode):
                children = [path / child.name for child in real.iterdir()]
                self._count(top, entries=len(children))
                waiting += [each for each in children if is_wanted(each) and self._counts(each)]
            elif not stat.S_ISREG(status.st_mode):
                raise OSError(None, "it is not a regular file", str(path))
            elif name not in self.files:
                self._count(top, size=status.st_size)
                content = real.read_bytes()
                self.files[name] = f"{sha256(content).hexdigest()} {real}"
                if path.suffix.lower() == ".py" and b"/// script" in content:
                    self.with_headers[name] = content

    def _counts(self, path: Path) -> bool:
        # Plugins and their helpers are compiled from source, so cached bytecode is never loaded.
        if path.parent.name == "__pycache__" and path.suffix == ".pyc":
            return False
        return not _STRAY_NAME.fullmatch(path.name) or path.is_dir()

    def _count(self, top: Path, entries: int = 0, size: int = 0) -> None:
        self._entry_count += entries
        self._byte_count += size
        if self._entry_count > MAX_ENTRIES or self._byte_count > MAX_BYTES:
            limit = f"{MAX_ENTRIES:,} files and {MAX_BYTES // 1_000_000} MB"
            raise OSError(None, f"trust covers at most {limit}", str(top))


def fingerprint_of(files: Mapping[str, str]) -> str:
    return sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


def _untrustable(cause: str) -> UsageError:
    return UsageError(f"{cause} It cannot be trusted until you fix or move it.")


def _is_importable(path: Path) -> bool:
    return path.suffix.lower() in MODULE_SUFFIXES or (path.name.isidentifier() and path.is_dir())


def _is_hook_code(path: Path) -> bool:
    from agent_cli.process.command_files import SCRIPT_SUFFIXES

    if path.is_dir():
        return not path.name.startswith(".") and path.name != "node_modules"
    return path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK)


def _named_files(config: Json, base: Path, home: Path) -> Iterator[Path]:
    """The API documents that the config names, and the scripts in its command lines."""
    for text in _strings(config.get("openapi")):
        if is_file(base / text):
            yield base / text
    entries = [config.get("api_key_command")]
    for kind in ("commands", "mcp"):
        if isinstance(config.get(kind), dict):
            entries += config[kind].values()
    for entry in filter(None, entries):
        from agent_cli.process.command_files import command_files

        table = entry if isinstance(entry, dict) else {"command": entry}
        words = list(_strings([table.get("command"), table.get("args")]))
        command = words[0] if len(words) == 1 else words
        for directory in {base, base / str(table.get("cwd", ""))} if words else ():
            found = command_files(command, directory, home=home)
            yield from filter(is_file, found.scripts)
            yield from filter(_is_script, found.named)


def _is_script(path: Path) -> bool:
    can_run = path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK)
    return can_run and is_file(path)


def _strings(value: Any) -> Iterator[str]:
    """Every string in a value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
