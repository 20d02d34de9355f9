"""Finds the files that a call may read, and names their tables."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.files.secret_files import secret_paths
from agent_cli.files.tree import GENERATED_DIRECTORIES, Entry, walk
from agent_cli.sources.databases.data.tables import FORMATS
from agent_cli.tooling.context import CallContext

MAX_FILES = 1_000
_SKIPPED_PREFIXES = (".", "~$")
"""Hidden files, and the lock files that Excel keeps beside an open workbook."""


@dataclass
class Listing:
    files: dict[str, Path] = field(default_factory=dict)
    """The real path of each file, by its path from the source's directory."""
    problems: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    """The files of other formats."""
    withheld: int = 0
    """How many files are secret or denied. Their names are not told."""


def list_files(place: Path, call: CallContext) -> Listing:
    listing = Listing()
    is_directory = place.is_dir()
    root = place.resolve() if is_directory else place.parent.resolve()
    found = _files_below(root, listing) if is_directory else [root / place.name]
    real_paths = {path: Path(os.path.realpath(path)) for path in found}
    secret = secret_paths({*map(str, found), *map(str, real_paths.values())}, call.environment)
    for path, real in real_paths.items():
        name = str(path.relative_to(root))
        is_table = path.suffix.lower() in FORMATS
        if str(path) in secret or str(real) in secret or not call.restrictions.may_read(real):
            listing.withheld += is_table
        elif not is_table:
            listing.others.append(name)
        elif is_directory and not real.is_relative_to(root):
            listing.problems[name] = "It is a link that leads out of the directory."
        elif not real.is_file():
            listing.problems[name] = "It is missing, or is no regular file."
        else:
            listing.files[name] = real
    if len(listing.files) > MAX_FILES:
        raise ToolError(f"{place} has over {MAX_FILES:,} files of data. Name a directory in it.")
    return listing


def name_tables(parts: Sequence[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """A name for each file and part, and notes on those that clash.

    None of them keeps the name that they share, so that no query changes its table unnoticed.
    """
    choices = [_choices(file, part) for file, part in parts]
    levels = [0] * len(parts)
    uses = Counter(each[0] for each in choices)
    suffixes = {
        (each[0], Path(file).suffix) for each, (file, _) in zip(choices, parts, strict=True)
    }
    kinds = Counter(name for name, _ in suffixes)
    for index, each in enumerate(choices):
        if uses[each[0]] > 1:
            levels[index] = 1 if kinds[each[0]] == uses[each[0]] else 2
    taken = {each[0] for each in choices}
    names: list[str] = []
    clashes: dict[str, list[str]] = {}
    for each, level, (file, _) in zip(choices, levels, parts, strict=True):
        name = each[level]
        copy = 0
        while level and name in taken:
            copy += 1
            name = f"{each[level]}_{copy}"
        taken.add(name)
        names.append(name)
        if level:
            clashes.setdefault(each[0], []).append(f"{file} is {name}")
    return names, [
        f"The name {name} clashes, so {', '.join(new)}." for name, new in clashes.items()
    ]


def _files_below(root: Path, listing: Listing) -> list[Path]:
    def on_left_out(path: str, _: object) -> None:
        listing.problems[str(Path(path).relative_to(root))] = "It cannot be listed."

    try:
        entries = walk(root, skip=_is_skipped, on_left_out=on_left_out)
        return [Path(entry) for entry in entries if not entry.is_dir(follow_symlinks=False)]
    except OSError as error:
        raise ToolError(f"Cannot read {root}: {error.strerror}. Check the path.") from None


def _is_skipped(entry: Entry) -> bool:
    name = entry.name
    return name.startswith(_SKIPPED_PREFIXES) or name in (*GENERATED_DIRECTORIES, "__MACOSX")


def _choices(file: str, part: str) -> list[str]:
    """The plain name, that with the file's suffix, and that with its directory."""
    path = Path(file)
    forms = [path.stem, path.name, str(path.with_suffix(""))]
    return [_identifier(f"{form} {part}") for form in forms]


def _identifier(text: str) -> str:
    folded = unicodedata.normalize("NFC", text).replace("İ", "i").lower()
    kept = (
        each if each == "_" or unicodedata.category(each)[0] in "LMN" else " " for each in folded
    )
    return re.sub(" +", "_", "".join(kept).strip()) or "table"
