"""Writes anydoc's model of a document as Markdown.

Its own writer leaves pictures unmarked, and puts escapes and emphasis inside words and numbers,
where they keep a search from finding them.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import anydoc

from agent_cli.files.documents import marks

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


class Writer:
    def __init__(self, document: anydoc.Document, *, quote_label: str = "") -> None:
        self._document = document
        self._quote_label = quote_label
        self._note_numbers = {note.id: number for number, note in enumerate(document.notes, 1)}

    def text(self) -> str:
        notes = [
            f"[^{self._note_numbers[note.id]}]: {self._on_one_line(note.blocks)}"
            for note in self._document.notes
        ]
        return _paragraphs([*map(self.block, self._document.blocks), "\n".join(notes)])

    def block(self, block: anydoc.Block) -> str:
        if block.list:
            return "\n".join(self._items(block.list))
        if block.table:
            return self._table(block.table)
        match block.kind:
            case "heading":
                title = " ".join(self.inlines(block.content).split())
                if marks.UNSHOWN_LINE in title:
                    return ""
                return title and f"{'#' * (block.level or 1)} {title}"
            case "block_quote":
                quoted = self._quote_label + _paragraphs(map(self.block, block.blocks or []))
                return "\n".join(f"> {line}".rstrip() for line in quoted.split("\n"))
            case "code_block":
                return f"```{block.lang or ''}\n{(block.text or '').rstrip()}\n```"
            case "math":
                return f"$${block.text}$$"
        return self.inlines(block.content).strip()

    def inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or [])).replace("~~~~", "")

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text":
                is_struck = inline.style and inline.style.strike and (inline.text or "").strip()
                return f"~~{inline.text}~~" if is_struck else inline.text or ""
            case "link":
                label = self.inlines(inline.content)
                target = inline.target
                if target is None or target.kind == "anchor" or target.value == label:
                    return label
                return f"[{label}]({target.value})"
            case "image":
                return marks.picture(inline.alt or "")
            case "note_ref":
                return f"[^{self._note_numbers.get(inline.note_id or '', '?')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "☑ " if inline.checked else "☐ "
        return ""

    def _items(self, listed: anydoc.List) -> Iterator[str]:
        for number, item in enumerate(listed.items, listed.start):
            label = item.marker_label or _label(listed.marker, number)
            content = "\n".join(filter(None, map(self.block, item.blocks)))
            if content.startswith(marks.UNSHOWN_LINE):
                yield content.removeprefix(marks.UNSHOWN_LINE).lstrip("\n")
            else:
                yield f"{label} {content}".replace("\n", "\n  ")

    def _table(self, table: anydoc.Table) -> str:
        grid = table.grid
        if table.kind == "layout":
            cells = (slot.cell for row in grid for slot in row if slot.cell)
            return _paragraphs(self.block(block) for cell in cells for block in cell.blocks)
        rows: list[list[str]] = []
        for row in grid:
            rows.append([])
            for column, slot in enumerate(row):
                if slot.cell:
                    text = self._on_one_line(slot.cell.blocks).replace("|", "\\|")
                else:  # A cell that spans rows holds for each of them.
                    is_below = slot.origin_col == column and slot.origin_row is not None
                    text = marks.spanned(rows[slot.origin_row or 0][column]) if is_below else ""
                rows[-1].append(text)
        # One empty row stays, since it may be all that parts two tables on a sheet.
        rows = [row for above, row in pairwise([[], *rows]) if any(row) or any(above)]
        if rows and not any(rows[-1]):
            rows.pop()
        if not rows:
            return ""
        width = max(map(len, rows))
        rows.insert(1, ["---"] * width)
        return "\n".join(f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in rows)

    def _on_one_line(self, blocks: list[anydoc.Block]) -> str:
        lines = "\n".join(map(self.block, blocks)).split("\n")
        return "<br>".join(line.strip() for line in lines if line.strip())


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _label(marker: str, number: int) -> str:
    if marker == "bullet":
        return "-"
    label = str(number)
    if marker.endswith("alpha") and 0 < number <= 26 * 5:
        label = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif marker.endswith("roman") and 0 < number < 4000:
        label = ""
        for letters, value in _ROMAN.items():
            label += letters * (number // value)
            number %= value
    return f"{label.upper() if marker.startswith('upper') else label}."
