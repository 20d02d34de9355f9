"""The hooks that count in a run, and the scripts that they name."""

import os
from collections.abc import Collection, Sequence
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path

from agent_cli.claude_code.tools import OUR_NAMES, names_of
from agent_cli.errors import UsageError
from agent_cli.permissions.rules import narrowly_misses
from agent_cli.system.environment import Environment
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import toolbox_names
from agent_cli.user_hooks.files import CommandHook, HookFile


class LoadedHooks:
    """Remembers the scripts as they were at loading, because the model may be able to edit them."""

    def __init__(
        self,
        files: Sequence[HookFile],
        environment: Environment,
        root: Path,
        writable: Sequence[Path],
    ) -> None:
        self.files = files
        self.hooks = [hook for file in files for hook in file.hooks]
        self.root = root
        self.conditions = {hook: hook.condition_rules(root) for hook in self.hooks}
        self._cwd = environment.cwd
        self._code = {hook: hook.code(root, environment.home) for hook in self.hooks}
        self._digests = {
            script: _digest(script)
            for code in self._code.values()
            for script in code.scripts
            if any(Path(os.path.realpath(script)).is_relative_to(each) for each in writable)
        }

    @property
    def code_paths(self) -> list[Path]:
        """What a sandboxed command must not change or create, since it runs outside the sandbox."""
        paths = [file.path for file in self.files]
        paths += [path for code in self._code.values() for path in code.code]
        return [path for path in paths if not self._cwd.is_relative_to(path)]

    def changed_script(self, hook: CommandHook) -> Path | None:
        """A script of the hook that lies where the model can write, and has changed since."""
        for script in self._code[hook].scripts:
            if script in self._digests and _digest(script) != self._digests[script]:
                return script
        return None

    def imports_from_protected_directory(self, hook: CommandHook) -> bool:
        """Whether the hook runs a Python script whose directory the sandbox protects."""
        scripts = [script for script in self._code[hook].scripts if script.suffix == ".py"]
        return bool(scripts) and not any(self._cwd.is_relative_to(each.parent) for each in scripts)

    def check_matchers(self, tools: Collection[AnyTool]) -> None:
        """Raises UsageError if a guard would lie idle, because it misspells a tool's name."""
        on_offer = {name for tool in tools for name in names_of(tool)}
        known = {*on_offer, *OUR_NAMES, *toolbox_names()}
        for hook in self.hooks:
            for name in hook.listed_names if hook.event == "PreToolUse" else ():
                meant = sorted(each for each in on_offer if narrowly_misses(name, each))
                if meant and name not in known and not hook.matches(meant):
                    raise UsageError(
                        f"The matcher {name} in {hook.file} names no tool, and so guards nothing. "
                        f"Did you mean {meant[0]}?"
                    )

    def listing(self) -> str:
        """The hooks under their files, as plain lines."""
        lines = []
        for file in self.files:
            lines.append(f"{file.path}:")
            lines += [f"  {hook}" for hook in file.hooks]
            lines += [f"  Not supported: {name}" for name in file.ignored]
        return "\n".join(lines)


def _digest(path: Path) -> str | None:
    """None if the file is missing or cannot be read."""
    try:
        if not path.is_file():
            return None
        status = path.stat()
        return _digest_of_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return None


@lru_cache(maxsize=256)  # A formatter's executable can be large, and is checked at every call.
def _digest_of_version(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
