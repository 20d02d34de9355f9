"""Finds the files that a command runs, as opposed to those that it works on.

Hooks, MCP servers, `[commands]`, key commands and git's helpers run outside the sandbox. Trust
covers their scripts, and the sandbox keeps commands from changing their code.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import lexists
from pathlib import Path

from agent_cli.process import shell_syntax
from agent_cli.system.paths import find_root

SCRIPT_SUFFIXES = (
    *(".awk", ".bash", ".cjs", ".cts", ".dll", ".go", ".jar", ".jq", ".js", ".lua", ".mjs", ".mts"),
    *(".php", ".pl", ".ps1", ".py", ".pyz", ".r", ".rb", ".sh", ".sql", ".ts", ".wasm", ".zsh"),
)

# Unlike Path's methods, these accept a word that is too long for a name.
_is_file = os.path.isfile
_is_directory = os.path.isdir

_MAX_NESTING = 4
_SHELL = re.compile(r"(a|ba|da|k|z|fi)?sh")
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
# Programs that run the first file among their arguments.
_LAUNCHER = re.compile(
    rf"{_SHELL.pattern}|{_PYTHON.pattern}|source|exec|env|nohup|time(out)?|uv|poetry|pipenv"
    r"|node(js)?|npx|bunx?|deno|tsx|ts-node|ruby|perl|php|lua|java|go|pwsh|Rscript|[gm]?awk"
)
# Programs that are often given source files, and do not run them.
_READER = re.compile(
    "biome|black|cat|clang-format|cp|diff|echo|eslint|flake8|git|gofmt|grep|head|isort|ls|mv|mypy"
    "|prettier|printf|pyright|rg|rm|rubocop|ruff|shellcheck|shfmt|tail|tee|test|touch|tsc|wc"
)
_NODE_FILES = ("node_modules", "package.json", ".npmrc")
# What each launcher loads from the directory that it runs in.
_LAUNCHER_FILES = {
    **dict.fromkeys(("node", "npx", "npm", "pnpm", "yarn", "bun", "bunx"), _NODE_FILES),
    "just": ("justfile", "Justfile"),
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "poetry": (".venv", "pyproject.toml", "poetry.toml"),
    "uv": (".venv", "pyproject.toml", "uv.toml", "uv.lock"),
    "uvx": ("uv.toml",),
}
_DIRECTORY_OPTIONS = ("--directory", "--project", "--prefix", "--from", "--chdir", "-C")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-?]([^{}]*))?\}")
_WORKING_DIRECTORY = re.compile(r"\$\(pwd[^()]*\)|`pwd`")
_REPOSITORY = re.compile(r"\$\(git rev-parse --show-toplevel[^()]*\)")


@dataclass(frozen=True)
class CommandFiles:
    """Absolute paths, in the order in which the command names them."""

    scripts: list[Path]
    """The files that it certainly runs. Some may not exist yet."""
    code: list[Path]
    """All that it may load code from: its scripts, the directories that they are in, their virtual
    environments and packages, and the targets of links among those."""
    import_directories: list[Path]
    """Those directories in which even a new file would run, as a Python module can."""
    named: list[Path]
    """Every existing file that it names, data too."""


def command_files(
    command: str | Sequence[str],
    cwd: Path,
    *,
    home: Path,
    variables: Mapping[str, str] = {},
) -> CommandFiles:
    """The files of a shell line, or of a list of words, that runs in `cwd`.

    `variables` are those that the command's settings give it. They are filled in, and the
    directories of their search paths count as code. A program on the user's PATH is not looked up.
    """
    search = _Search(cwd, {"HOME": str(home)})
    for name, value in variables.items():
        search.assign(name, value)
    if isinstance(command, str):
        search.read_line(command, _MAX_NESTING)
    else:
        search.read_words([search.expand_home(word) for word in command], _MAX_NESTING)
    return search.result()


class _Search:
    """Reads commands in the order in which they are written."""

    def __init__(self, cwd: Path, variables: dict[str, str]) -> None:
        self._variables = variables
        self._directories = [cwd]
        """Where the commands may run: a `cd` can fail, or be in a subshell."""
        self._scripts: list[Path] = []
        self._likely_scripts: list[Path] = []
        self._other_code: list[Path] = []
        self._import_directories: list[Path] = []
        self._named: list[Path] = []

    def result(self) -> CommandFiles:
        scripts = _unique(self._scripts)
        files = _with_link_targets([*scripts, *self._likely_scripts])
        imports = [file.parent for file in files if file.suffix == ".py"]
        imports = _with_link_targets([*imports, *self._import_directories])
        around = [path for file in files for path in _code_around(file)]
        code = _with_link_targets([*files, *around, *imports, *self._other_code])
        return CommandFiles(scripts, code, imports, _with_link_targets(self._named))

    def assign(self, name: str, value: str) -> None:
        self._variables[name] = value
        if name in _SEARCH_PATHS:
            entries = [entry for entry in value.split(os.pathsep) if "$" not in entry]
            self._import_directories += [self._directories[-1] / entry for entry in entries]

    def expand_home(self, word: str) -> str:
        return self._variables["HOME"] + word[1:] if word == "~" or word[:2] == "~/" else word

    def read_line(self, line: str, depth: int) -> None:
        root, _ = shell_syntax.parse(line.encode(errors="replace"))
        pending = [root]
        while pending:
            node = pending.pop()
            if node.type == "variable_assignment":
                name, value = shell_syntax.assignment_of(node)
                self.assign(name, self._expand(value))
            elif node.type == "command":
                words = [*shell_syntax.words_of(node), *shell_syntax.input_files_of(node)]
                self.read_words([self._expand(word) for word in words], depth)
            pending += reversed(node.children)

    def read_words(self, words: list[str], depth: int) -> None:
        words = [word for word in _split_options(words) if word and "\0" not in word]
        if not words:
            return
        if words[0] in ("cd", "pushd"):
            operands = [word for word in words[1:] if not word.startswith("-")]
            self._directories += [self._directories[-1] / word for word in operands[:1]]
            return
        *earlier, current = self._directories
        self._scripts += self._scripts_of(words, current)
        for directory in [*earlier, *self._named_directories(words)]:
            self._scripts += filter(_is_file, self._scripts_of(words, directory))
        if _runs_its_input(words):  # As in `cat setup | sh`.
            self._scripts += self._named
        for word in words[1:]:
            if assignment := _ASSIGNMENT.fullmatch(word):  # As after `env`.
                self.assign(*assignment.groups())
        for line in _inner_lines(words) if depth else ():
            self.read_line(line, depth - 1)

    def _named_directories(self, words: list[str]) -> list[Path]:
        names = [value for option, value in pairwise(words) if option in _DIRECTORY_OPTIONS]
        found = [path for name in names if _is_directory(path := self._directories[-1] / name)]
        if not _READER.fullmatch(_name(words[0])):
            self._other_code += found
        return found

    def _scripts_of(self, words: list[str], directory: Path) -> list[Path]:
        """The program if it is a path, what a launcher is given, and any executable file.

        What else the command may load when it runs in this directory is noted on the way.
        """
        scripts = []
        launcher = ""
        only_reads = False
        for position, word in enumerate(words):
            path = directory / word
            previous = words[position - 1] if position else ""
            exists = _is_file(path) and (position > 0 or "/" in word)
            is_program = position == 0 and "/" in word
            is_launched = bool(launcher) and (exists or _is_named_as_script(word))
            is_executable = exists and not only_reads and os.access(path, os.X_OK)
            if previous == "-m" and (launcher or _PYTHON.fullmatch(_name(words[0]))):
                self._add_module(word, directory)
                launcher = ""
            elif (is_program or is_launched or is_executable) and (exists or _is_literal(word)):
                scripts.append(path)
                if is_launched and _PYTHON.fullmatch(launcher):
                    self._import_directories.append(path.parent)
                launcher = "" if is_launched and not previous.startswith("--") else launcher
            elif exists and not only_reads and _is_named_as_script(word):
                self._likely_scripts.append(path)
            if exists:
                self._named.append(path)
            name = _name(word)
            if _LAUNCHER.fullmatch(name) or (word == "." and position == 0):
                launcher, only_reads = name, False
            elif _READER.fullmatch(name) and not exists:
                launcher, only_reads = "", True
            loaded = [directory / each for each in _LAUNCHER_FILES.get(name, ())]
            self._other_code += filter(lexists, loaded)
        return scripts

    def _add_module(self, module: str, directory: Path) -> None:
        """Note what `python -m MODULE` can load from the directory that it runs in."""
        self._import_directories.append(directory)
        package = module.partition(".")[0]
        self._other_code += filter(lexists, [directory / package, directory / f"{package}.py"])
        path = directory / module.replace(".", "/")
        self._scripts += filter(_is_file, [Path(f"{path}.py"), path / "__main__.py"])

    def _expand(self, word: str) -> str:
        """The word with the variables and directories that are known filled in."""
        known = self._variables | {"PWD": str(self._directories[-1])}

        def value(match: re.Match[str]) -> str:
            return known.get(match[1] or match[2]) or match[3] or match[0]

        word = _WORKING_DIRECTORY.sub(lambda _: known["PWD"], self.expand_home(word))
        word = _REPOSITORY.sub(lambda _: str(find_root(self._directories[-1])), word)
        return _VARIABLE.sub(value, word)


def _split_options(words: list[str]) -> Iterator[str]:
    """The words, with `--option=value` taken apart."""
    for word in words:
        yield from word.split("=", 1) if word.startswith("-") else [word]


def _inner_lines(words: list[str]) -> Iterator[str]:
    """The command lines that the command hands to a shell, as in `sh -c LINE` or `eval LINE`."""
    if words[0] == "eval":
        yield " ".join(words[1:])
    has_shell = False
    for previous, word in pairwise(["", *words]):
        if has_shell and re.fullmatch(r"-[a-z]*c[a-z]*", previous):
            yield word
        has_shell = has_shell or bool(_SHELL.fullmatch(_name(word)))


def _runs_its_input(words: list[str]) -> bool:
    is_interpreter = _SHELL.fullmatch(_name(words[0])) or _PYTHON.fullmatch(_name(words[0]))
    return bool(is_interpreter) and all(word in ("-", "-s") for word in words[1:])


def _code_around(script: Path) -> Iterator[Path]:
    """The directory that a script can import from, and the packages that it is among."""
    if _is_file(script):
        yield script.parent
    for parent in script.parents:
        if parent.name == "node_modules" or _is_file(parent / "pyvenv.cfg"):
            yield parent


def _name(word: str) -> str:
    return word.rpartition("/")[2]


def _is_named_as_script(word: str) -> bool:
    return word.lower().endswith(SCRIPT_SUFFIXES) and " " not in _name(word) and "://" not in word


def _is_literal(word: str) -> bool:
    return not re.search(r"[$*`;|&\n]", word) and not re.search(r"^[^/].* ", word)


def _with_link_targets(paths: Iterable[Path]) -> list[Path]:
    return _unique(each for path in paths for each in (path, Path(os.path.realpath(path))))


def _unique(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.normpath(path)) for path in paths))
