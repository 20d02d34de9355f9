"""Finds the arguments that make a command that usually only reads write a file or run a program.

Such an argument has the effect of a redirection or a second command, so a rule's `*` does not
cover it.
"""

import re
from collections.abc import Iterator

# Each key is a program, or a program and a subcommand. An option with a single letter is also
# found in a cluster (`-ro`), and one with two dashes also when it is abbreviated (`--out`).
_OPTIONS = {
    "ack": "--pager --output --ackrc",
    "ag": "--pager",
    "awk": "-f -E -i -l -o -p -d --file --exec --include --load --pretty-print --profile --dump",
    "base64": "-o --output",
    "bat": "--pager",
    "cargo": "--config",
    "curl": "-o -O -D -c -K --output --remote-name --remote-name-all --dump-header --cookie-jar "
    "--config --trace --trace-ascii --stderr --libcurl --etag-save --hsts --alt-svc",
    "date": "-s --set",
    "fd": "-x -X --exec --exec-batch",
    "file": "-C --compile",
    "find": "-delete -exec -execdir -ok -okdir -fls -fprint -fprint0 -fprintf",
    "git": "--output --output-directory --ext-diff --exec --exec-path --upload-pack "
    "--receive-pack --config-env --git-dir",
    "git archive": "-o",
    "git difftool": "-x --extcmd",
    "git format-patch": "-o",
    "git grep": "-O --open-files-in-pager",
    "git ls-remote": "-u",
    "git rebase": "-x",
    "go": "-exec -toolexec -vettool --exec --toolexec --vettool",
    "go env": "-w -u",
    "iconv": "-o --output",
    "less": "-o -O --log-file --LOG-FILE",
    "man": "-P -H -C --pager --html --config-file",
    "npm": "--script-shell --node-options",
    "pip": "--log --log-file --local-log --python",
    "rg": "--pre --hostname-bin",
    "sed": "-i -I -f --in-place --file",
    "shuf": "-o --output",
    "sort": "-o --output --compress-program",
    "tar": "-I -F --to-command --use-compress-program --checkpoint-action --info-script "
    "--new-volume-script --rsh-command --index-file",
    "tree": "-o -R",
    "yq": "-i -s --inplace --in-place --split-exp",
}
_ALIASES = {
    "batcat": "bat",
    "fdfind": "fd",
    "gawk": "awk",
    "gsed": "sed",
    "mawk": "awk",
    "nawk": "awk",
    "pip3": "pip",
}
# Their second operand is a file to write. The values are their options that take a value.
_WRITE_SECOND_OPERAND = {"uniq": ("-f", "-s", "-w"), "xxd": ("-c", "-g", "-l", "-n", "-o", "-s")}
_AWK_SIDE_EFFECT = re.compile(r"system|@|(?<!\|)\|(?!\|)|print[^}]*>")
# A script of nothing but addresses, commands that print, delete or quit, and plain substitutions.
_HARMLESS_SED_SCRIPT = re.compile(
    r"""(?: [\d\s,$~+!;{}=pPdDqQnN]
          | /(?: [^/\\\[\n] | \\. | \[[^]/\[\n]+\] )*+/
          | s(?P<bar>[/|#,:]) (?: (?!(?P=bar))[^\\\[\n] | \\. | \[(?:(?!(?P=bar))[^]\[\n])+\] )*+
              (?P=bar) (?: (?!(?P=bar))[^\\\n] | \\. )*+ (?P=bar) [gpiI\d]*
        )*+""",
    re.VERBOSE,
)


def side_effects(words: list[str]) -> set[str]:
    """A name for each way in which the command's arguments make it write or run something."""
    if not words:
        return set()
    name = words[0].rpartition("/")[2].lower()
    program = _ALIASES.get(name, name)
    arguments = words[1:]
    options = _OPTIONS.get(program, "").split()
    for argument in arguments:
        options += _OPTIONS.get(f"{program} {argument}", "").split()
    found = {option for option in options if any(_spells(word, option) for word in arguments)}
    if program == "git" and _sets_git_config(arguments):
        found.add("-c")
    if program == "awk" and any(map(_AWK_SIDE_EFFECT.search, arguments)):
        found.add("script")
    if program == "sed" and not all(map(_HARMLESS_SED_SCRIPT.fullmatch, _sed_scripts(arguments))):
        found.add("script")
    if program in _WRITE_SECOND_OPERAND:
        operands = list(_operands(arguments, _WRITE_SECOND_OPERAND[program]))
        if len(operands) > 1:
            found.add("output file")
    return found


def _spells(word: str, option: str) -> bool:
    """Whether the program could read this word as the option."""
    name = word.partition("=")[0]
    if not name.startswith("-") or name in ("-", "--"):
        return False
    if re.match(r"-[\w-]*[*?\[]", name) and option.startswith(re.split(r"[*?\[]", name)[0]):
        return True  # The shell could complete it from the name of a file.
    if option.startswith("--"):
        return option.startswith(name)
    if len(option) == len("-o"):
        return bool(re.match(rf"-[^-\W]*{option[1]}", name))
    return name == option


def _sets_git_config(arguments: list[str]) -> bool:
    """Whether `-c` comes before the subcommand. After it, `-c` has other meanings."""
    subcommand = next(_operands(arguments, ("-C", "-c", "--work-tree", "--namespace")), None)
    end = arguments.index(subcommand) if subcommand else None
    return "-c" in arguments[:end]


def _sed_scripts(arguments: list[str]) -> list[str]:
    scripts: list[str] = []
    for index, word in enumerate(arguments):
        option = re.fullmatch(r"(?:-[a-zA-Z]*?e|--e[a-z]*=?)(.*)", word, re.DOTALL)
        if option:
            scripts += [option[1]] if option[1] else arguments[index + 1 : index + 2]
    return scripts or list(_operands(arguments, ("-l", "--line-length")))[:1]


def _operands(arguments: list[str], options_with_value: tuple[str, ...]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        if word == "--":
            yield from words
        elif word in options_with_value:
            next(words, None)
        elif word == "-" or not word.startswith("-"):
            yield word
