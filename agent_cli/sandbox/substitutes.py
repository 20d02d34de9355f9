"""Makes the altered copies that a sandboxed command sees in place of some real files."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.process.run import Finished
from agent_cli.sandbox.mounts import Access, View, access_to
from agent_cli.sandbox.protection import git_directories, version_of

_TOKEN = re.compile(
    rb"(?<=://)[^/\s]+@|^[ \t]*(extraheader|password|smtppass|\w*token)\b.*",
    re.IGNORECASE | re.MULTILINE,
)
# Prints a copy of git's index that marks the named files as unchanged, if git tracks any of them.
_MARK_UNCHANGED = """
cd "$1" && index=$2 && shift 2 && test -n "$(git --literal-pathspecs ls-files -- "$@")" || exit
export GIT_INDEX_FILE="$(mktemp)"; trap 'rm -f "$GIT_INDEX_FILE"' EXIT
cp -p "$index" "$GIT_INDEX_FILE" && git --literal-pathspecs ls-files -z -- "$@" |
git update-index -z --skip-worktree --stdin && cat "$GIT_INDEX_FILE"
"""


def without_tokens(root: Path, settings: Iterable[Path], view: View) -> dict[Path, bytes]:
    """The config files that commands need but that hold tokens, with those removed."""
    repositories = [*git_directories(root), *view.paths_with(Access.READ_ONLY)]
    configs = {*settings, *(path / "config" for path in repositories)}
    contents = {}
    for config in configs:
        is_visible = access_to(config, view.mounts) in (Access.VISIBLE, Access.READ_ONLY)
        is_readable = os.access(config, os.R_OK) and config.is_file()
        if is_visible and is_readable and not config.is_symlink():
            content, tokens = _TOKEN.subn(b"", config.read_bytes())
            if tokens:
                contents[config] = content
    return contents


class GitIndex:
    """An index in which hidden files seem unchanged, so that `git diff` does not print them."""

    def __init__(self, root: Path, run: Callable[[View, str, Sequence[str]], Finished]) -> None:
        """`run` runs a shell script with its arguments in the sandbox."""
        self._root = root
        self._run = run
        self._latest: tuple[object, dict[Path, bytes]] = (None, {})

    def substitute(self, view: View) -> dict[Path, bytes]:
        repositories = git_directories(self._root)
        hidden = [p for p in view.paths_with(Access.HIDDEN) if p.is_relative_to(self._root)]
        if not hidden or not repositories or not (repositories[0] / "index").is_file():
            return {}
        index = repositories[0] / "index"
        inputs = (version_of(index), hidden)
        latest = self._latest
        if latest[0] != inputs:
            arguments = [str(path) for path in (self._root, index, *hidden)]
            marking = self._run(view, _MARK_UNCHANGED, arguments)
            if marking.exit_code is None:
                raise ToolError("git did not answer, so the command did not run. Try again.")
            latest = self._latest = inputs, {} if marking.exit_code else {index: marking.stdout}
        return latest[1]


def write_copies(contents: dict[Path, bytes], directory: Path) -> dict[Path, Path]:
    """Write each content to a file in the directory, and return those files by original path."""
    copies = {}
    for number, (path, content) in enumerate(contents.items()):
        copies[path] = directory / str(number)
        copies[path].write_bytes(content)
    return copies
