"""Parses a shell line with tree-sitter, and checks the tree against the text.

The grammar is bash's, the shell may be dash where there is no bash, and the parser has bugs of its
own. So these functions also say where a shell might read the text differently.
"""

import re
from contextlib import suppress
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

COMMAND_TYPES = ("command", "declaration_command", "unset_command")

_BASH = Language(tree_sitter_bash.language())
_BLANKS = re.compile(rb"([ \t]+(\\\n)*)*+")
_BLANK_LINES = re.compile(rb"([ \t\n]+(\\\n)*)*+")
_DASH_BEFORE_REDIRECTION = re.compile(rb"(?<=[ \t])-(?=[ \t]+\d*[<>])")
_SIMPLE_HEREDOC = re.compile(
    rb"""<<(?P<dash>-?)[ \t]*(?P<quote>['"]?)(?P<delimiter>\w+)(?P=quote)"""
    rb"(?P<rest>([ \t][\w \t./~=&|;>-]*)?)\n"
)
_HEREDOC = "agent-heredoc"
_MAX_REPAIRS = 20
_SINGLE_LINE_TYPES = {"command", "declaration_command", "file_redirect", "redirected_statement"}
_SINGLE_WORD_TYPES = {"command_name", "concatenation", "variable_assignment"}
# For each type of node, text in it that shells, or a shell and the parser, read differently.
_AMBIGUOUS_TEXT = {
    "ansi_c_string": r"\\'|\\c",
    "command_substitution": r"(?s)^`[^`]*([\\#]|`.)",
    "expansion": r"[`'\n]|@P",
    "simple_expansion": r"[\s\\]",
    "test_command": r"(?s)^(?!\[\[ .* \]\]$).*[|&;\n]",
    "word": r"\n",
}
_SUBSTITUTION = re.compile(r"`|\$\(")
# bash runs the command in `printf -v 'a[$(command)]'` or `let 'a[$(command)]'`, despite the quotes.
_SUBSTITUTION_IN_INDEX = re.compile(r"\w\[[^\]]*(`|\$\()")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])|\\\n')

_PLAIN_TYPES = {
    *("program", "list", "pipeline", "subshell", "redirected_statement", "comment", "command"),
    *(";", "&", "&&", "||", "|", "(", ")"),
}
_PLAIN_WORD = re.compile(
    r"""(?!\#)(?: [^\s'"\\$`;&|<>(){] | \\[^\n] | '[^']*' | \{(?![^}]*(,|\.\.))"""
    r"""| "(?: [^"\\$`] | \\[^\n] | \$(?=") )*" )++""",
    re.VERBOSE,
)
_PLAIN_REDIRECTION = re.compile(r"[12]?>&[12]|([12]?>>?|<)/dev/null")


def parse(source: bytes) -> tuple[Node, bytes]:
    """The tree, and the equivalent source that it describes, which avoids bugs of the parser."""
    root = Parser(_BASH).parse(source).root_node
    for repair in (_remove_heredoc, _escape_dropped_dashes):
        for _ in range(_MAX_REPAIRS):
            repaired = repair(root, source)
            if repaired == source:
                break
            source = repaired
            root = Parser(_BASH).parse(source).root_node
    return root, source


def _remove_heredoc(root: Node, source: bytes) -> bytes:
    """Replace the first here-document with a file, if it is certain to hold only text.

    The parser misreads many, such as `cat <<E 2>&1 | less` or one that starts with a backslash.
    """
    heredoc = _SIMPLE_HEREDOC.search(source)
    if not heredoc:
        return source
    before = source[: heredoc.start()]
    start = root.descendant_for_byte_range(*heredoc.span("delimiter"))
    # After these brackets `<<` may be a shift, and a backquote could end inside the body.
    if not start or start.type != "heredoc_start" or re.search(rb"`|\(\(|\[|\$\{|<<", before):
        return source
    indentation = rb"\t*" if heredoc["dash"] else b""
    last_line = re.compile(b"^" + indentation + heredoc["delimiter"] + rb"(?!\w)(.*)", re.MULTILINE)
    end = last_line.search(source, heredoc.end())
    if not end or end[1]:
        return source
    body = source[heredoc.end() : end.start()]
    if not heredoc["quote"] and re.search(rb"`|\\|\$[(\[{]", body):
        return source
    return before + b"<" + _HEREDOC.encode() + heredoc["rest"] + source[end.end() :]


def _escape_dropped_dashes(root: Node, source: bytes) -> bytes:
    """Escape each `-` that the parser leaves out, as it does in `python3 - <<EOF`."""

    def escape(dash: re.Match[bytes]) -> bytes:
        node = root.descendant_for_byte_range(*dash.span())
        return rb"\-" if node and node.type in _SINGLE_LINE_TYPES else dash[0]

    return _DASH_BEFORE_REDIRECTION.sub(escape, source)


def is_complete(root: Node, source: bytes) -> bool:
    """Whether the tree has no errors, and leaves out nothing at either end of the source."""
    children = root.children or [root]
    before = source[: children[0].start_byte]
    after = source[children[-1].end_byte :]
    return not root.has_error and all(map(_BLANK_LINES.fullmatch, (before, after)))


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def words_of(command: Node) -> list[str]:
    """The name and the arguments of a simple command, without their quotes."""
    return [_unquote(word) for word in _word_nodes(command)] or [""]


def assignment_of(assignment: Node) -> tuple[str, str]:
    """The name and the value of a variable's assignment, without their quotes."""
    name, value = (assignment.children_by_field_name(part) for part in ("name", "value"))
    return "".join(map(text_of, name)), "".join(map(_unquote, value))


def input_files_of(command: Node) -> list[str]:
    """The files that a simple command gets as its input, with `<`."""
    redirections = command.children_by_field_name("redirect")
    if command.parent and command.parent.type == "redirected_statement":
        redirections += command.parent.children_by_field_name("redirect")
    files = filter(None, map(redirected_file, redirections))
    return [name for name, is_written in files if not is_written]


def redirected_file(redirection: Node) -> tuple[str, bool] | None:
    """The file of a redirection, and whether it is written. None if it only copies a descriptor."""
    target = redirection.child_by_field_name("destination")
    if not target:
        return None
    operator = text_of(redirection).encode()[: target.start_byte - redirection.start_byte].strip()
    name = _unquote(target)
    if operator.endswith(b"&") and re.fullmatch(r"\d+-?|-", name):
        return None
    is_text = name == _HEREDOC and operator == b"<"
    return None if is_text or target.type == "process_substitution" else (name, b">" in operator)


def is_plain(node: Node) -> bool:
    """Whether the node itself involves no substitution, assignment or redirection to a file."""
    if node.type == "file_redirect":
        arguments = [text_of(word) for word in node.children_by_field_name("destination")[1:]]
        redirection = "".join(map(text_of, node.children[: node.child_count - len(arguments)]))
        if not _PLAIN_REDIRECTION.fullmatch(redirection):
            return False
        return all(map(_PLAIN_WORD.fullmatch, arguments))
    if node.type != "command":
        return node.type in _PLAIN_TYPES
    words = [_unquote(word) for word in node.children]
    if words[0] in ("printf", "test") and any(word.startswith("-v") for word in words):
        return False  # The option names a variable, whose index bash evaluates.
    return all(
        child.type != "variable_assignment" and _PLAIN_WORD.fullmatch(text_of(child))
        for child in node.children
    )


def is_ambiguous(node: Node, source: bytes) -> bool:
    """Whether a shell might find other words or commands here than the parser did."""
    pattern = _AMBIGUOUS_TEXT.get(node.type)
    if pattern and re.search(pattern, text_of(node)):
        return True
    if _quotes_a_substitution_in_an_index(node):
        return True
    match node.type:
        case "comment":
            return source[node.start_byte - 1 : node.start_byte] not in b" \t\n;"
        case "string" | "expansion" | "heredoc_body" | "word" | "regex" | "extglob_pattern":
            return not _is_quoted_heredoc(node) and _has_unparsed_substitution(node, source)
        case "heredoc_end":
            return not _is_alone_on_its_line(node, source)
        case "heredoc_redirect":
            return bool(node.child_by_field_name("argument"))
        case "redirected_statement" if _has_ambiguous_redirection(node):
            return True
    return not all(_is_valid_gap(node, *pair, source) for pair in pairwise(node.children))


def commands_dash_might_run(node: Node) -> list[list[str]]:
    """What dash might run for a `[[ a || b ]]` or an `((a))`, which it does not know."""
    opening = node.children[0].type if node.children else ""
    if opening not in ("[[", "(("):
        return []
    pieces = re.split(r"[|&;\n()]+", re.sub(r"""['"\\]""", "", text_of(node)))
    return [piece.split() for piece in pieces if re.match(r"\s*[\w./-]+(\s|$)", piece)]


def _word_nodes(command: Node) -> list[Node]:
    if command.type != "command":
        return command.children
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    # The parser takes the words after a redirection for more of its targets.
    node = command
    while node.parent and node.parent.type != "redirected_statement":
        if node.parent.type not in ("list", "pipeline", "negated_command") or node.next_sibling:
            break
        node = node.parent
    if node.parent and node.parent.type == "redirected_statement":
        for redirection in node.parent.children_by_field_name("redirect"):
            words += redirection.children_by_field_name("destination")[1:]
    return [word for word in words if not _starts_translated_string(word)]


def _starts_translated_string(word: Node) -> bool:
    """Whether this is the `$` of `$"text"`, which bash reads as "text"."""
    following = word.next_sibling
    if word.type != "$" or not following:
        return False
    return following.start_byte == word.end_byte and text_of(following).startswith('"')


def _unquote(word: Node) -> str:
    text = text_of(word)
    match word.type:
        case "command_name" | "concatenation" | "translated_string":
            parts = [part for part in word.children if not _starts_translated_string(part)]
            return "".join(map(_unquote, parts))
        case "raw_string":
            return text[1:-1]
        case "string":
            return _ESCAPE_IN_QUOTES.sub(r"\1", text[1:-1])
        case "ansi_c_string":
            return re.sub(r"\\(x\w{1,2}|u\w{1,4}|U\w{1,8}|[0-7]{1,3}|.)", _decode, text[2:-1])
    return _ESCAPE.sub(r"\1", text)


def _decode(escape: re.Match[str]) -> str:
    """The character for an escape in `$'...'`."""
    code = escape[1]
    with suppress(ValueError, OverflowError):
        return chr(int(code[1:], 16) if code[0] in "xuU" else int(code, 8))
    return {"n": "\n", "t": "\t", "\\": "\\", '"': '"'}.get(code, escape[0])


def _quotes_a_substitution_in_an_index(node: Node) -> bool:
    if node.type not in ("raw_string", "ansi_c_string", "string_content"):
        return False
    return bool(_SUBSTITUTION_IN_INDEX.search(_unquote(node)))


def _has_ambiguous_redirection(statement: Node) -> bool:
    # To dash, `a &>file b` is two commands. And `a >&- b` has no target before its word.
    redirections = statement.children_by_field_name("redirect")
    is_unusual = any(re.match(r"&>|\d*[<>]&-", text_of(each)) for each in redirections)
    return is_unusual and any(map(_is_followed_by_words, redirections))


def _is_followed_by_words(redirection: Node) -> bool:
    targets = 0 if re.match(r"\d*[<>]&-", text_of(redirection)) else 1
    return len(redirection.children_by_field_name("destination")) > targets


def _is_valid_gap(parent: Node, left: Node, right: Node, source: bytes) -> bool:
    """Whether the text between two neighbouring nodes is what a shell allows there."""
    gap = source[left.end_byte : right.start_byte]
    if parent.type in _SINGLE_WORD_TYPES:
        return not gap
    if parent.type not in _SINGLE_LINE_TYPES:
        return bool(_BLANK_LINES.fullmatch(gap))
    if not gap and left.is_named and left.type != "file_descriptor":
        # Only a redirection may touch a word, and a number before it may belong to either.
        return text_of(right).startswith(("<", ">", "&>")) and not text_of(left)[-1:].isdigit()
    return bool(_BLANKS.fullmatch(gap))


def _is_alone_on_its_line(node: Node, source: bytes) -> bool:
    before = source[: node.start_byte].rstrip(b"\t")
    after = source[node.end_byte : node.end_byte + 1]
    return before.endswith(b"\n") and after in (b"", b"\n", b")")


def _is_quoted_heredoc(body: Node) -> bool:
    if body.type != "heredoc_body" or not body.parent:
        return False
    starts = [text_of(node) for node in body.parent.children if node.type == "heredoc_start"]
    return any(re.search(r"""['"\\]""", start) for start in starts)


def _has_unparsed_substitution(node: Node, source: bytes) -> bool:
    kinds = ("substitution", "expansion", "string")
    parsed = [child for child in node.children if child.type.endswith(kinds)]
    starts = [node.start_byte, *(child.end_byte for child in parsed)]
    ends = [*(child.start_byte for child in parsed), node.end_byte]
    rest = b" ".join(source[start:end] for start, end in zip(starts, ends, strict=True))
    return bool(_SUBSTITUTION.search(_ESCAPE.sub("", rest.decode(errors="replace"))))
