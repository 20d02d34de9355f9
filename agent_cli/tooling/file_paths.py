"""Resolves a model's path, and keeps the file tools within the directories that they may use."""

import os
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.files import secret_files
from agent_cli.files.lookalikes import describe_difference, fold
from agent_cli.system.placeholders import is_placeholder
from agent_cli.tooling.context import current_call, working_directory


def readable_path(path: str) -> Path:
    """The real path of an existing file or directory, or of the one whose name looks like it."""
    real = _in_own_saved_results(_resolve(path))
    _check_location(path, real, writing=False)
    if not real.exists():
        real = _readable_lookalike(path, real)
    if not may_read(real):
        raise ToolError(f"A rule of the user's forbids reading {path}.")
    if not real.exists():
        raise ToolError(f"{path} does not exist. List the files to find the right name.")
    return real


def writable_path(path: str) -> Path:
    """The real path of a file to change, which need not exist."""
    real = _resolve(path)
    _check_location(path, real, writing=True)
    if not current_call().restrictions.may_write(real):
        raise ToolError(f"A rule of the user's forbids writing {path}.")
    # Rules, approval and undo used the name that was given, so no other file may take its place.
    lookalike = _find_lookalike(real)
    if lookalike != real:
        raise _lookalike_error(path, lookalike, real)
    return real


def require_file(real: Path) -> None:
    """Raise ToolError for anything but a regular file."""
    if is_placeholder(real):
        raise ToolError(f"{display_path(real)} does not exist. Check the path.")
    if real.is_dir():
        raise ToolError(f"{display_path(real)} is a directory. Name a file in it.")
    if not real.is_file():
        raise ToolError(f"{display_path(real)} is a pipe, socket or device. Name a regular file.")


def roots() -> list[Path]:
    """The working directory, and the other directories in which the file tools may work."""
    added = [directory.resolve() for directory in current_call().directories]
    return [working_directory(), *added]


def may_read(real: Path) -> bool:
    """Whether the user's rules let this real path be read."""
    return current_call().restrictions.may_read(real)


def is_secret(path: str, **_: object) -> bool:
    """Whether the file that this path reads may hold secrets. It can be passed as `confirm=`."""
    environment = current_call().environment
    real = readable_path(path)
    if is_own_output(real):
        return False
    return any(secret_files.is_secret(each, environment) for each in (environment.path(path), real))


def display_path(path: Path) -> str:
    """The path as the model should pass it to a tool: relative, if in the working directory."""
    cwd = working_directory()
    name = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
    return f"./{name}" if name.startswith("~") else name


def _resolve(path: str) -> Path:
    """Where the path led when the rules were applied to it."""
    call = current_call()
    real = call.restrictions.real_paths.get(path) or call.environment.real_path(path)
    # At a loop, realpath gives up and leaves the rest of the path unresolved.
    if any(map(os.path.islink, [real, *real.parents])):
        raise ToolError(
            f"{path} is a loop of symbolic links, or became a link after it was checked. "
            "Choose another path."
        )
    return real


def _readable_lookalike(path: str, missing: Path) -> Path:
    lookalike = _find_lookalike(missing)
    real = _resolve(str(lookalike))
    _check_location(path, real, writing=False)
    # Nobody was asked about it, since the check went by the name that was given.
    if lookalike != missing and secret_files.is_secret(lookalike, current_call().environment):
        raise _lookalike_error(path, lookalike, missing)
    return real


def _lookalike_error(path: str, lookalike: Path, missing: Path) -> ToolError:
    spelling = _spell_out(lookalike, missing)
    return ToolError(f"{path} does not exist, but a look-alike does: {spelling}")


def _in_own_saved_results(real: Path) -> Path:
    """Maps a saved result of the original conversation to the copy that its fork has."""
    directory = current_call().saved_results
    if directory is None:
        return real
    copy = directory.resolve() / real.name
    is_in_sibling_directory = copy.parent.parent == real.parent.parent
    return copy if is_in_sibling_directory and copy.is_file() else real


def is_own_output(real: Path) -> bool:
    """Whether it is among this conversation's saved results, or the output of one of its jobs."""
    call = current_call()
    is_saved_result = call.saved_results and real.is_relative_to(call.saved_results.resolve())
    # A job outlives the conversation that started it, and with whose results its output is kept.
    return bool(is_saved_result or (call.jobs and call.jobs.wrote(real)))


def _check_location(path: str, real: Path, *, writing: bool) -> None:
    if is_own_output(real):
        if writing:
            raise ToolError(f"{path} is among the saved results, which can only be read.")
    elif not any(real.is_relative_to(root) for root in roots()):
        raise ToolError(
            f"{path} leads outside the working directory. "
            f"Use a path within {' or '.join(map(str, roots()))}."
        )


def _find_lookalike(path: Path) -> Path:
    """The path with each missing name replaced by the existing one that looks like it."""
    if os.path.lexists(path):
        return path
    parent = _find_lookalike(path.parent)
    typed = parent / path.name
    try:
        similar = [entry for entry in parent.iterdir() if fold(entry.name) == fold(path.name)]
    except OSError:
        return typed
    candidates = sorted(filter(may_read, similar))
    if typed in similar or not candidates:
        return typed
    if len(candidates) > 1:
        choices = " or ".join(_spell_out(entry, typed) for entry in candidates)
        raise ToolError(f"{display_path(typed)} does not exist, but look-alikes do: {choices}")
    return candidates[0]


def _spell_out(real: Path, typed: Path) -> str:
    return f"{display_path(real)!a} (it differs in {describe_difference(str(real), str(typed))})"
