"""Shows a Jupyter notebook (format 4) as text, and edits the source of its cells."""

import json
import re
from typing import Any

from agent_cli.process.terminal_output import final_text
from agent_cli.util.json_values import Json
from agent_cli.util.text import cut_middle, fix_surrogates

MAX_OUTPUT_CHARACTERS = 10_000


def parse_notebook(content: bytes | str) -> Json | None:
    """The notebook's JSON, or None if the content is not a notebook with a list of cells."""
    try:
        notebook = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        return None
    has_valid_cells = all(isinstance(cell, dict) for cell in notebook["cells"])
    return notebook if has_valid_cells and "nbformat" in notebook else None


def notebook_text(notebook: Json) -> str:
    """The cells, each after a line such as `[Cell 2 of 9: code]`. Images are only named."""
    cells = notebook["cells"]
    sections = []
    for number, cell in enumerate(cells, 1):
        lines = [f"[Cell {number} of {len(cells)}: {cell.get('cell_type')}]"]
        lines.append(_multiline_string(cell.get("source")).removesuffix("\n"))
        outputs = cell.get("outputs")
        for output in outputs if isinstance(outputs, list) else []:
            if isinstance(output, dict):
                printed = final_text(_output_text(output)).rstrip("\n")
                lines += ["[Output]", cut_middle(printed, MAX_OUTPUT_CHARACTERS)]
        sections.append("\n".join(lines) + "\n")
    return fix_surrogates("\n".join(sections)) or "[The notebook has no cells.]\n"


def replace_in_cells(content: str, old: str, new: str) -> tuple[str, int]:
    """A valid notebook's JSON with `old` replaced in every cell, and the number of replacements."""
    notebook = json.loads(content)
    count = 0
    for cell in notebook["cells"]:
        source = _multiline_string(cell.get("source"))
        if old not in source:
            continue
        count += source.count(old)
        source = source.replace(old, new)
        is_list = isinstance(cell["source"], list)
        cell["source"] = re.findall(r".*\n|.+", source) if is_list else source
    # The file's own layout is kept, so that its diff shows only the edit.
    first_indent = re.match(r"\{\n([ \t]*)", content)
    indent = first_indent[1] if first_indent else None
    escapes_unicode = content.isascii() and "\\u" in content
    text = json.dumps(notebook, indent=indent, ensure_ascii=escapes_unicode)
    return text + ("\n" if content.endswith("\n") else ""), count


def _multiline_string(value: Any) -> str:
    """A text field of a notebook, which is stored as one string or as a list of lines."""
    if isinstance(value, list):
        return "".join(map(str, value))
    return value if isinstance(value, str) else ""


def _output_text(output: Json) -> str:
    if output.get("output_type") == "error":
        traceback = output.get("traceback")
        frames = traceback if isinstance(traceback, list) else []
        return "\n".join([f"{output.get('ename')}: {output.get('evalue')}", *map(str, frames)])
    data = output.get("data")
    if not isinstance(data, dict):
        return _multiline_string(output.get("text"))
    # One output comes in several media types, of which the first in this order is shown.
    available = [kind for kind in ("text/markdown", "text/plain", "text/html") if kind in data]
    lines = [_multiline_string(data[available[0]])] if available else []
    lines += [f"[{kind}, left out]" for kind in data if not kind.startswith("text/")]
    return "\n".join(lines)
