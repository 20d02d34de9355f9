"""Finds the commands that a shell line runs, and says whether that list can be trusted."""

import re
import shlex
from collections.abc import Iterator

from agent_cli.process import shell_syntax
from agent_cli.process.side_effects import side_effects

Words = list[str]

MAX_LINE_BYTES = 131_072  # Linux passes no longer argument to a program.
MAX_NODES = 5_000
MAX_COMMANDS = 1_000
_MAX_QUOTED_CHARACTERS = 40

_SHELLS = {"sh", "ash", "bash", "dash", "fish", "ksh", "zsh", "su", "script"}
_SCRIPT_OPTION = re.compile(r"-\w*c\w*")
_SCRIPT_FROM_INPUT = re.compile(r"-[a-z]*s[a-z]*|/dev/(stdin|fd/0)|<\(.*", re.DOTALL)
_JOIN_THEIR_ARGUMENTS = {"eval", "parallel", "ssh", "trap", "watch"}
# Programs that run another, with the number of operands that come before its name.
_WRAPPERS = {
    **dict.fromkeys(["builtin", "busybox", "command", "coproc", "doas", "env", "exec"], 0),
    **dict.fromkeys(["ionice", "nice", "nohup", "npx", "setsid", "stdbuf", "strace"], 0),
    **dict.fromkeys(["sudo", "time", "unshare", "uvx", "xargs"], 0),
    **dict.fromkeys(["chroot", "chrt", "flock", "ssh", "taskset", "timeout"], 1),
    **dict.fromkeys(["eval", "parallel", "trap", "watch"], 0),
}
# Builtins of bash, and an argument with which they run a command or give one another name.
_INDIRECT_BUILTINS = {
    ".": r"/dev/(stdin|fd/0)|<\(",
    "compgen": r"-\w*[CFW]",
    "enable": r"-\w*f",
    "hash": r"-\w*p",
    "mapfile": r"-\w*C",
    "readarray": r"-\w*C",
    "shopt": r"expand_aliases",
    "source": r"/dev/(stdin|fd/0)|<\(",
}
_SUBCOMMANDS_THAT_RUN = {"dlx", "exec", "run", "x"}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
_HAS_SUBCOMMANDS = re.compile(
    "agent|apt|apt-get|aws|az|brew|bundle|cargo|conda|dnf|docker|dotnet|gcloud|gem|gh|git|go|gradle"
    "|helm|hg|kubectl|make|mvn|npm|pip[0-9.]*|pipx|pnpm|podman|poetry|svn|systemctl|terraform|uv|yarn"
)
_INTERPRETER = re.compile(
    r"(python|pypy|perl|ruby|php|lua|tclsh|sqlite)[0-9.]*|[gmn]?awk|\.|alias|bun|deno|find|java"
    "|node|nodejs|osascript|pwsh|rscript|sed|source"
)
_ASSIGNMENT = re.compile(r"\w+=")
_COMPUTED_NAME = re.compile(r"[$`*?(){}\[\]=!]|^(do|elif|else|if|then|until|while)$")
_BRACE_EXPANSION = re.compile(r"(?<!\$)\{(?:([^{}\s]*,[^{}\s]*)|([a-zA-Z])\.\.([a-zA-Z]))\}")


class ShellLine:
    """The commands in one line for the shell, which may span several lines of text."""

    def __init__(self, line: str) -> None:
        self.commands: list[Words] = []
        """The simple commands as they are written, without their quotes."""
        self.possible_commands: list[Words] = []
        """Those commands, their other spellings, and the commands that they might run in turn."""
        self.redirections: list[tuple[str, bool]] = []
        """The file of each redirection, without its quotes, and whether it is written."""
        self.unchecked_because = ""
        """Why the line may run a program that is not listed. Arguments are taken as written."""
        self._has_only_plain_nodes = True
        self._nodes_left = MAX_NODES
        self.commands = self._parse(line, is_outermost=True)
        self.possible_commands += self.commands
        self._follow_all()

    @property
    def is_plain(self) -> bool:
        """Whether it does nothing but run `commands`: no substitution, assignment or file."""
        return self._has_only_plain_nodes and bool(self.commands) and not self.unchecked_because

    def _follow_all(self) -> None:
        """Follow each possible command, including those that following another one adds."""
        index = 0
        while index < len(self.possible_commands):
            if len(self.possible_commands) > MAX_COMMANDS:
                self._mark_unchecked(f"it has more than {MAX_COMMANDS:,} commands")
                return
            self._follow(self.possible_commands[index])
            index += 1

    def _mark_unchecked(self, reason: str) -> None:
        self.unchecked_because = self.unchecked_because or reason

    def _parse(self, line: str, *, is_outermost: bool = False) -> list[Words]:
        source = line.encode(errors="replace")
        if len(source) > MAX_LINE_BYTES or "\0" in line or self._nodes_left < 0:
            self._mark_unchecked("it is too long, or holds a null character")
            return []
        root, source = shell_syntax.parse(source)
        self._nodes_left -= root.descendant_count
        if self._nodes_left < 0:
            self._mark_unchecked("it is too long")
            return []
        if not shell_syntax.is_complete(root, source):
            self._mark_unchecked("it cannot be parsed")
        commands = []
        pending = [(root, is_outermost)]
        while pending:
            node, must_be_plain = pending.pop()
            if shell_syntax.is_ambiguous(node, source):
                excerpt = shell_syntax.text_of(node)[:_MAX_QUOTED_CHARACTERS]
                self._mark_unchecked(f"shells may read {excerpt!r} in different ways")
            if must_be_plain and not shell_syntax.is_plain(node):
                self._has_only_plain_nodes = False
            if node.type in shell_syntax.COMMAND_TYPES:
                commands.append(shell_syntax.words_of(node))
            if node.type == "file_redirect" and (file := shell_syntax.redirected_file(node)):
                self.redirections.append(file)
            self.possible_commands.extend(shell_syntax.commands_dash_might_run(node))
            # For these two, is_plain has looked at the children already.
            must_be_plain &= node.type not in ("command", "file_redirect")
            pending += [(child, must_be_plain) for child in reversed(node.children)]
        return commands

    def _follow(self, words: Words) -> None:
        """Add the commands that this one might run."""
        name = _program(words)
        arguments = words[1:]
        if name not in ("[", "{}") and _COMPUTED_NAME.search(name):
            self._mark_unchecked(
                f"{words[0][:_MAX_QUOTED_CHARACTERS]!r} is not a fixed program name"
            )
            return
        if name != words[0]:
            self.possible_commands.append([name, *arguments])
            return
        expanded = _expand_braces(words)
        if expanded != words:
            self.possible_commands.append(expanded)
        if name in _SHELLS:
            self._follow_shell(name, arguments)
        elif name in _INDIRECT_BUILTINS:
            if any(re.match(_INDIRECT_BUILTINS[name], word) for word in arguments):
                self._mark_unchecked(f"{name} can run a command that the line does not show")
        else:
            for inner in _inner_commands(name, arguments):
                if name in _JOIN_THEIR_ARGUMENTS or " " in inner[0]:
                    self.possible_commands.extend(self._parse(" ".join(inner)))
                else:
                    self.possible_commands.append(inner)

    def _follow_shell(self, name: str, arguments: Words) -> None:
        operands = [rest[0] for rest in _from_each_operand(arguments)]
        if operands:
            up_to_script = arguments[: arguments.index(operands[0]) + 1]
            reads_input = any(map(_SCRIPT_FROM_INPUT.fullmatch, up_to_script))
        else:
            reads_input = arguments != ["--version"]
        if reads_input:
            self._mark_unchecked(f"{name} reads its commands from its input")
        if any(map(_SCRIPT_OPTION.fullmatch, arguments)):
            for script in operands:
                self.possible_commands.extend(self._parse(script))


def suggested_pattern(words: Words) -> str | None:
    """A rule's pattern for commands like this one, or None if no pattern can describe it."""
    length = _prefix_length(words)
    pattern = shlex.join(words[:length])
    if "*" in pattern or not pattern.isprintable():
        return None
    return f"{pattern} *" if length else pattern


def _prefix_length(words: Words) -> int | None:
    """How many words a rule for such commands fixes. None if it must match the whole command."""
    name = _program(words)
    second = "".join(words[1:2])
    if side_effects(words):
        return None
    if _HAS_SUBCOMMANDS.fullmatch(name):
        return 2 if second[:1].isalpha() and second not in _SUBCOMMANDS_THAT_RUN else None
    if name.startswith("python") and second == "-m" and words[2:]:
        return 3
    if name in _SHELLS or name in _WRAPPERS or _INTERPRETER.fullmatch(name):
        return None
    return 1


def _inner_commands(name: str, arguments: Words) -> Iterator[Words]:
    if name == "find":
        for index, word in enumerate(arguments[:-1]):
            if word in _FIND_ACTIONS:
                yield arguments[index + 1 :]
    elif name in _WRAPPERS and (name, *arguments[:1]) != ("command", "-v"):
        yield from _from_each_operand(arguments, _WRAPPERS[name])
    elif _HAS_SUBCOMMANDS.fullmatch(name):
        # `git -C src push` is a `git push`, and `uv run rm` is an `rm`.
        for rest in _from_each_operand(arguments):
            if rest != arguments:
                yield [name, *rest]
            elif rest[0] in _SUBCOMMANDS_THAT_RUN:
                yield ["exec", *rest[1:]]


def _expand_braces(words: Words) -> Words:
    """The words with their first `{a,b}` or `{a..c}` expanded, as bash would if it is unquoted."""
    for index, word in enumerate(words):
        braces = _BRACE_EXPANSION.search(word)
        if not braces or len(words) > MAX_NODES or '"' in word:
            continue
        listed, first, last = braces.groups()
        if listed:
            choices = listed.split(",")
        else:
            step = 1 if first <= last else -1
            choices = [chr(code) for code in range(ord(first), ord(last) + step, step)]
        results = [word[: braces.start()] + choice + word[braces.end() :] for choice in choices]
        return [*words[:index], *filter(None, results), *words[index + 1 :]]
    return words


def _program(words: Words) -> str:
    # Where file names ignore case, so do the names of programs.
    return words[0].rpartition("/")[2].lower()


def _from_each_operand(arguments: Words, skip: int = 0) -> Iterator[Words]:
    """The arguments from each word that may be the first operand after `skip` others.

    Several words may be, since the word after an option could be its value.
    """
    for index, word in enumerate(arguments):
        if word.startswith(("-", "+")) or _ASSIGNMENT.match(word):
            continue
        yield arguments[index:]
        follows_option = index > 0 and arguments[index - 1].startswith(("-", "+"))
        if not follows_option:
            skip -= 1
            if skip < 0:
                return
