"""Adapts a script to Monty 1.7, where that would silently differ from Python."""

import ast
import builtins
import re

_LOOP_TARGETS = re.compile(r"\bfor\b([\w\s,*()\[\]]{1,200}?)\bin\b")

# Monty reads `\1_` as the name of a group, drops a group that does not exist, and keeps `\n`.
_PYTHON_SUB = r"""
import re as _re

def _python_template(template):
    escapes = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\"))
    texts, groups = [""], []
    pieces = _re.split(r"(\\g<\w+>|\\0[0-7]{0,2}|\\[1-3][0-7]{2}|\\\d\d?|\\[\s\S]?)", template)
    for piece in pieces:
        rest = piece[1:]
        if not piece.startswith("\\"):
            texts[-1] += piece
        elif rest.isdigit() and (rest[0] == "0" or len(rest) == 3):
            texts[-1] += chr(int(rest, 8))
        elif rest.isdigit() or rest.startswith("g<"):
            name = rest if rest.isdigit() else rest[2:-1]
            groups.append(int(name) if name.isdigit() else name)
            texts.append("")
        elif rest in escapes:
            texts[-1] += escapes[rest]
        elif not rest or (rest.isascii() and rest.isalpha()):
            raise ValueError(f"bad escape {piece} in a replacement")
        else:
            texts[-1] += piece

    def expand(match):
        filled = [(match.group(group) or "") + text for group, text in zip(groups, texts[1:])]
        return texts[0] + "".join(filled)

    return expand

def _python_sub(pattern, repl, string, count=0, flags=0):
    if not isinstance(pattern, _re.Pattern):
        pattern = _re.compile(pattern, flags)
    if isinstance(repl, str) and "\\" not in repl:
        return pattern.sub(repl, string, count)
    replace = _python_template(repl) if isinstance(repl, str) else repl
    matches = list(pattern.finditer(string))
    parts, end = [], 0
    for match in matches[:count] if count else matches:
        parts += [string[end:match.start()], replace(match) or ""]
        end = match.end()
    return "".join(parts) + string[end:]

class _WithPythonSub:
    def __init__(self, *pattern):
        self.pattern = pattern

    def sub(self, *arguments, **keywords):
        return _python_sub(*self.pattern, *arguments, **keywords)

def _with_python_sub(owner):
    if isinstance(owner, _re.Pattern):
        return _WithPythonSub(owner)
    return _WithPythonSub() if type(owner) == type(_re) else owner
"""


def adapt(code: str) -> tuple[str, str]:
    """The code to run first, and the script to run then. Each of its lines keeps its number."""
    script = _replace_sub(code) if "sub" in code else code
    return _loop_variables(code) + (_PYTHON_SUB if script != code else ""), script


def _loop_variables(code: str) -> str:
    """Code that makes a global of each built-in name that the script uses as a loop variable.

    Otherwise, in `[id for id in ids]` outside a function, Monty takes `id` for the built-in.
    """
    names = set(re.findall(r"\w+", " ".join(_LOOP_TARGETS.findall(code))))
    shadowed = sorted(name for name in names if name.islower() and hasattr(builtins, name))
    # Monty does not have all of Python's built-ins.
    return "".join(f"try: {name} = {name}\nexcept NameError: pass\n" for name in shadowed)


def _replace_sub(code: str) -> str:
    """The script with our `sub` in place of that of `re` and of its patterns."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code  # Monty reports what is wrong with it.
    insertions = [each for node in nodes for each in _insertions(node)]
    lines = code.encode().splitlines(keepends=True)  # Offsets count bytes.
    for line, column, text in sorted(insertions, reverse=True):
        old = lines[line - 1]
        lines[line - 1] = old[:column] + text.encode() + old[column:]
    return b"".join(lines).decode()


def _insertions(node: ast.AST) -> list[tuple[int, int, str]]:
    """What to insert for this node, each with its line and column."""
    match node:
        case ast.Attribute(owner, "sub", ast.Load()):
            return [(node.lineno, node.col_offset, "_with_python_sub("), (*_end(owner), ")")]
        case ast.ImportFrom("re", names):
            bound = [name.asname or name.name for name in names if name.name == "sub"]
            return [(*_end(node), f"; {name} = _python_sub") for name in bound]
    return []


def _end(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or node.lineno, node.end_col_offset or 0
