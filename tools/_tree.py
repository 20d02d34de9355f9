"""Chooses the files below a directory that a listing or a search may show."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import translate
from itertools import islice
from pathlib import Path

import _ripgrep
from _paths import may_read, shown
from _reading import Deadline

from agent_cli.secret_files import secrets_among

Filter = Callable[[str], bool]


def glob_filter(glob: str, top: Path) -> Filter:
    """Tries a full path's name, its path from the top, and its path from the working directory."""
    # In fnmatch a single star already crosses directories.
    glob = glob.removeprefix("./").replace("**/", "*")
    if not glob.strip("*"):
        return lambda path: True
    fits = re.compile(translate(glob), re.IGNORECASE).match
    starts = f"{top}/", f"{Path.cwd()}/"
    return lambda path: any(map(fits, [path.rpartition("/")[2], *map(path.removeprefix, starts)]))


def entries(top: Path, glob: str, wanted: int, deadline: Deadline) -> Iterator[Path]:
    """What fits the glob, nearest first. It may end once it has given the wanted number."""
    fits = glob_filter(glob, top)
    if not top.is_dir():
        yield from [top] if fits(str(top)) else []
        return
    # The nearest files of a huge tree should not have to wait for all the others.
    files: set[str] = set()
    for depth in 2, 5, _ripgrep.DEEPEST:
        files.update(_ripgrep.files(top, deadline, depth))
        showable = filter(may_read, map(Path, filter(fits, files)))
        if deadline.left() <= 0 or len(list(islice(showable, wanted))) == wanted:
            break
    in_time = deadline.left() > 0
    for entry in _walk(top, files):
        if fits(entry) and may_read(Path(entry)):
            yield Path(entry)
    if not in_time:
        deadline.check()


def _walk(top: Path, files: set[str]) -> Iterator[str]:
    """The files, and the directories, links and pipes beside them, which ripgrep does not list."""
    entered = _directories_of(files)
    waiting = deque([str(top)])
    while waiting:
        with os.scandir(waiting.popleft()) as scan:
            found = sorted(scan, key=lambda entry: entry.name)
        for entry in found:
            if entry.path in entered:
                waiting.append(entry.path)
            if entry.path in files or not entry.is_file(follow_symlinks=False):
                yield entry.path


def _directories_of(files: set[str]) -> set[str]:
    parents = {file.rpartition("/")[0] for file in files} - {""}
    return parents | _directories_of(parents) if parents else parents


def matching_files(
    pattern: str, top: Path, glob: str, deadline: Deadline
) -> tuple[list[tuple[Path, int]], list[str]]:
    """How many lines match in each file, in order of path; and the names that were skipped."""
    suffix = re.search(r"\.\w+$", glob, re.ASCII)
    with ThreadPoolExecutor(1) as pool:
        # Every secret file is named, match or not. Otherwise a model could guess it bit by bit.
        secrets = pool.submit(lambda: secrets_among(_ripgrep.files(top, deadline)))
        counts, failed = _ripgrep.counts(pattern, top, suffix[0] if suffix else "", deadline)
    skipped = {*secrets.result(), *secrets_among(counts), *failed}
    fits = glob_filter(glob, top)
    matching = (
        (Path(name), counts[name]) for name in sorted(counts.keys() - skipped) if fits(name)
    )
    return (
        [(file, count) for file, count in matching if may_read(file)],
        [shown(Path(name)) for name in sorted(skipped) if fits(name) and may_read(Path(name))],
    )
