"""The commands that a rule's pattern covers, and the files that a shell line names."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from agent_cli.files.secret_files import secret_paths
from agent_cli.files.tree import GENERATED_DIRECTORIES, walk
from agent_cli.permissions.arguments import wildcard_match
from agent_cli.permissions.paths import with_contents
from agent_cli.permissions.rules import spans_commands
from agent_cli.process.shell_parser import ShellLine, Words
from agent_cli.process.side_effects import side_effects
from agent_cli.system.environment import Environment

# Programs that show or copy the files that they are given, and programs that change them.
_READERS = re.compile(
    "[gmn]?awk|base32|base64|bat|cat|cmp|column|comm|cp|cut|dd|diff|expand|fmt|fold|[efz]?grep|head"
    "|hexdump|iconv|jq|join|less|ln|more|mv|nl|od|paste|pr|rev|rg|sed|shuf|sort|strings|tac|tail"
    "|uniq|xxd|yq|zcat"
)
_WRITERS = re.compile("chmod|chown|mkdir|mv|rm|rmdir|shred|tee|touch|truncate|unlink")
_WRITE_THE_LAST = re.compile("cp|install|ln|rsync")
_SHOW_NO_CONTENT = re.compile("basename|cd|dirname|du|echo|ls|mkdir|realpath|stat|test|touch|wc")
# The options with which a search goes through the hidden files of a whole tree.
_SEARCH_EVERY_FILE = {
    **dict.fromkeys(
        ("grep", "egrep", "fgrep"), r"-[a-zA-Z]*[rR].*|--(dereference-)?rec.*|.*recurse"
    ),
    "rg": r"-[a-zA-Z]*(uu|\.).*|-u|--hidden|--unrestricted|-g|--i?glob.*",
}
_MAX_MATCHES = 50_000
_MAX_DIRECTORIES = 16


class Command:
    """A shell line, as far as rules are concerned."""

    def __init__(self, text: str, environment: Environment) -> None:
        self.text = text
        self.line = ShellLine(text)
        self._environment = environment

    def may_run(self, pattern: str) -> bool:
        """Whether any command that the line may run fits the pattern of a rule that restricts.

        There `*` is anything, and a program's name matches in any letter case.
        """
        if spans_commands(pattern):  # Only Claude Code's rules can, as in `curl * | sh`.
            return wildcard_match("".join(self.text.split()), f"*{''.join(pattern.split())}*")
        wanted = _with_lowercase_program(shlex.split(pattern))
        return any(
            _fits(_with_lowercase_program(words), wanted, " ")
            for words in self.line.possible_commands
        )

    def runs_only(self, pattern: str) -> bool:
        """Whether the line does nothing but run commands that an allow rule's pattern covers."""
        return self.line.is_plain and all(allows(pattern, words) for words in self.line.commands)

    def secret_words(self, words: Words, is_secret: Callable[[Path], bool]) -> set[str]:
        """The arguments through which one simple command may show a secret file."""
        program, *arguments = words
        if _SHOW_NO_CONTENT.fullmatch(program):
            return set()
        named = {word: set(filter(os.path.lexists, self.paths_in(word))) for word in arguments}
        found = {word for word, paths in named.items() if any(map(is_secret, paths))}
        option = _SEARCH_EVERY_FILE.get(program.rpartition("/")[2], "(?!)")
        if recursive := next((word for word in arguments if re.fullmatch(option, word)), None):
            tops = {path for paths in named.values() for path in paths} or self._directories
            if any(self._holds_a_secret(top) for top in tops if top.is_dir()):
                found.add(recursive)
        return found

    def _holds_a_secret(self, directory: Path) -> bool:
        """In a tree that is too large to look through, it may."""
        skipped = {".git", *GENERATED_DIRECTORIES}
        try:
            entries = walk(directory, skip=lambda entry: entry.name in skipped)
            paths = [entry.path for entry in islice(entries, _MAX_MATCHES + 1)]
        except OSError:
            return False
        return len(paths) > _MAX_MATCHES or bool(secret_paths(paths, self._environment))

    @cached_property
    def files_read(self) -> set[Path]:
        """The files that a redirection, or a well-known program, reads."""
        names = [target for target, is_written in self.line.redirections if not is_written]
        for program, *arguments in self.line.possible_commands:
            if _READERS.fullmatch(program):
                names += arguments
        return with_contents(p for name in names for p in self.paths_in(name) if os.path.lexists(p))

    @cached_property
    def files_written(self) -> set[Path]:
        """The files that a redirection, or a well-known program, changes."""
        names = [target for target, is_written in self.line.redirections if is_written]
        paths: set[Path] = set()
        for words in self.line.possible_commands:
            program, *arguments = words
            if _WRITERS.fullmatch(program) or (program != "git" and side_effects(words)):
                names += arguments
            elif program == "dd":
                names += [word for word in arguments if word.startswith("of=")]
            elif _WRITE_THE_LAST.fullmatch(program):
                names += arguments[-1:]
            if program == "mv" or _WRITE_THE_LAST.fullmatch(program):
                for place in filter(os.path.isdir, self.paths_in(words[-1])):
                    paths.update(place / Path(name).name for name in arguments[:-1])
        return with_contents(paths.union(*map(self.paths_in, names)))

    def paths_in(self, word: str) -> Iterator[Path]:
        """Each path that a word may stand for, as it is written and with its links followed."""
        # A name may follow a sign, as in --file=NAME, @NAME or HEAD:NAME.
        names = {word, re.split(r"[=@:]", word, maxsplit=1)[-1], word.rpartition("@")[2]}
        if re.fullmatch(r"-\w.+", word):
            names.add(word[2:])
        for name in names:
            if not name or name.startswith("-") or "\0" in name:
                continue
            name = re.sub(r"^\$(HOME|\{HOME\})/", "~/", re.sub(r"^\$(PWD|\{PWD\})/", "", name))
            for directory in self._directories:
                path = self._environment.path(name, directory)
                for each in [path, *_matches(name, directory, path)]:
                    yield Path(os.path.normpath(each))
                    yield Path(os.path.realpath(each))

    @cached_property
    def _directories(self) -> list[Path]:
        """Where the line's commands may run."""
        found = [self._environment.cwd]
        for program, *arguments in self.line.possible_commands:
            if program in ("cd", "pushd") and len(found) <= _MAX_DIRECTORIES:
                name = arguments[-1] if arguments else "~"
                found += [self._environment.path(name, each) for each in found]
        return found


def allows(pattern: str, words: Words) -> bool:
    """Whether an allow rule's pattern covers a simple command.

    There `*` does not stand for an option that writes a file or runs a program.
    """
    if pattern in ("", "*"):
        return True
    wanted = shlex.split(pattern)
    if not _fits(words, wanted, "\0"):
        return False
    spelled_out = [word for word in wanted if word.startswith("-") or "*" not in word]
    return words == wanted or side_effects(words) <= side_effects(spelled_out)


def _fits(words: Words, wanted: Words, separator: str) -> bool:
    command, pattern = separator.join(words), separator.join(wanted)
    without_arguments = pattern.removesuffix(f"{separator}*")
    return wildcard_match(command, pattern) or wildcard_match(command, without_arguments)


def _with_lowercase_program(words: Words) -> Words:
    return [word.lower() for word in words[:1]] + words[1:]


def _matches(name: str, directory: Path, path: Path) -> list[Path]:
    """What the shell would put in the place of a name with wildcards."""
    if not re.search(r"[*?\[]", name):
        return []
    pattern = str(path) if name.startswith("~") else name
    found = glob.iglob(pattern, root_dir=directory)  # noqa: PTH207 - Path's finds dot files too.
    return [directory / each for each in islice(found, _MAX_MATCHES)]
