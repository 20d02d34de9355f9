"""Matches the rows of an output to a batch's inputs, and decides which must be asked again."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from agent_cli.events import Result
from agent_cli.frontends.batch.formats import OutputFormat, Stamp, digest, flatten
from agent_cli.frontends.batch.inputs import Inputs, Item
from agent_cli.frontends.batch.row_index import IndexedRow, RowIndex
from agent_cli.util.json_values import Json
from agent_cli.util.placeholders import UnknownColumnError

FileDigest = Callable[[str], str]
"""Gives the digest of the content of the file with this name."""

# Of the rows with the same request, so many are compared to find the one most like an input.
_MAX_CANDIDATES = 16


class RowMatcher:
    """Keeps the index of rows up to date, and never drops what the user has typed into one."""

    def __init__(
        self,
        index: RowIndex,
        output_format: OutputFormat,
        inputs: Inputs,
        *,
        job: str,
        warnings: Sequence[str],
        file_digest: FileDigest,
    ) -> None:
        """`warnings` says what this run leaves out."""
        self._index = index
        self._format = output_format
        self._inputs = inputs
        self._job = job
        self._warnings = set(map(flatten, warnings))
        self._file_digest = file_digest
        self._edits = 0
        self.outdated_rows = 0
        """How many rows will be asked again because something was left out for them."""
        self.conflicting_rows = 0
        """How many rows keep an edited cell that differs from the input's."""

    def load(self, cells: Json) -> None:
        """Take in a row that an earlier run wrote."""
        cells = self._completed(cells)
        self._format.add_columns(cells)
        row = self._indexed(cells)
        self.outdated_rows += not row.done and not self._format.has_failed(cells)
        self._index.put(row)

    def match_known_inputs(self) -> None:
        """Match unchanged inputs first, so that each keeps its own row."""
        if next(self._index.rows("all"), None) is None:
            return
        for item in self._inputs.known_items():
            self.match(item)
        for item in self._inputs.known_items():
            if not self._index.at(item.number):
                self._match_by_request(item)

    def match(self, item: Item) -> IndexedRow | None:
        """The item's row, if it has one. An input that is there twice takes two rows."""
        if row := self._index.at(item.number):
            return row
        stamp = self._stamp_for(item)
        if row := self._index.unmatched_with_input(stamp.input, stamp.request):
            self._assign(row, item, stamp)
        return row

    def row_for(self, item: Item, result: Result) -> IndexedRow:
        """The row for a new result, with what the user typed into the row that it replaces."""
        cells = self._format.make_row(item, result)
        stamp = self._stamp_for(item)
        if result.status != "done" or result.warnings:
            stamp = replace(stamp, answer=self._format.answer_digest(cells))
        cells[self._format.stamp_key] = str(stamp)
        earlier = self._index.at(item.number)
        if earlier:
            cells = self._with_user_cells(cells, earlier.cells)
        row_id = earlier.id if earlier else None
        return replace(self._indexed(cells), id=row_id, position=item.number)

    def merge(self, edited_rows: Iterable[Json]) -> None:
        """Take in the file as the user has saved it in mid-run. Rows that it lacks are kept."""
        self._edits += 1
        key = self._format.stamp_key
        for cells in map(self._completed, edited_rows):
            edited = self._indexed(cells)
            row = self._index.not_merged(edited.input, self._edits) or edited
            if row.cells[key] == cells[key]:
                row.cells = cells
            else:  # The editor still had the row that this run has replaced.
                row.cells = self._with_user_cells(row.cells, cells)
            row.merged_in = self._edits
            self._format.add_columns(row.cells)
            self._index.put(row)

    def drop_worthless_rows(self) -> int:
        """Drop the unmatched rows that hold nothing to keep, and return the number of the rest."""
        kept = 0
        for row in self._index.rows("unmatched"):
            if self._is_worth_keeping(row):
                kept += 1
            else:
                self._index.remove(row)
        return kept

    def _is_worth_keeping(self, row: IndexedRow) -> bool:
        if row.done:
            return True
        typed = self._format.user_cells(row.cells)
        if successor := self._index.matched_with_input(row.input):
            # After a kill, the file holds both a row and the one that replaced it.
            return any(successor.cells.get(key) != cell for key, cell in typed.items())
        return bool(typed or self._format.answers(row.cells))

    def _stamp_for(self, item: Item) -> Stamp:
        if isinstance(item.input, str) and not item.files:
            return Stamp(self._job, digest(item.input))
        request = digest([item.prompt, *item.files, *map(self._file_digest, item.files)])
        return Stamp(self._job, digest(item.input), request)

    def _indexed(self, cells: Json) -> IndexedRow:
        stamp = self._format.stamp(cells)
        done = self._is_done(cells)
        return IndexedRow(input=stamp.input, request=stamp.request, done=done, cells=cells)

    def _completed(self, cells: Json) -> Json:
        """A row as it is read, with the digests that its stamp may lack."""
        stamp = self._format.stamp(cells)
        if not stamp.request and (record := self._unedited_record(cells)):
            with suppress(UnknownColumnError):
                stamp = replace(stamp, request=digest([self._inputs.prompt_for(record)]))
        if not stamp.answer and self._format.has_failed(cells):
            # A typed answer cannot be told from one that was cut off, so it is kept beside the new.
            answers = self._format.answers(cells)
            cells = cells | {f"earlier_{key}": answer for key, answer in answers.items()}
            stamp = replace(stamp, answer=self._format.answer_digest(cells))
        return cells | {self._format.stamp_key: str(stamp)}

    def _unedited_record(self, cells: Json) -> Json | None:
        """The record that the row repeats, if its stamp shows that no cell of it has changed."""
        record = self._format.to_record(self._format.stored_input_cells(cells))
        return record if digest(record) == self._format.stamp(cells).input else None

    def _is_done(self, cells: Json) -> bool:
        if len(self._format.edited_answers(cells)) == len(self._format.answer_keys):
            return True
        if self._format.has_failed(cells):
            return False
        # Asking again is worth paying for only if something that was left out is back.
        has_warnings = bool(self._format.stamp(cells).answer)
        return not has_warnings or self._warnings.issuperset(self._format.warnings(cells))

    def _match_by_request(self, item: Item) -> None:
        """Find the row of an input that has changed only in columns that are not sent."""
        stamp = self._stamp_for(item)
        candidates = self._index.unmatched_with_request(stamp.request, _MAX_CANDIDATES)
        if not candidates:
            return
        new_cells = self._format.input_cells(item)

        def equal_cells(row: IndexedRow) -> int:
            old_cells = self._format.stored_input_cells(row.cells)
            return sum(old_cells.get(key) == cell for key, cell in new_cells.items())

        row = max(candidates, key=equal_cells)
        row.cells = self._with_new_input(row.cells, new_cells)
        self._assign(row, item, stamp)

    def _assign(self, row: IndexedRow, item: Item, stamp: Stamp) -> None:
        answer = self._format.stamp(row.cells).answer
        row.cells[self._format.stamp_key] = str(replace(stamp, answer=answer))
        row.position = item.number
        row.input = stamp.input
        row.request = stamp.request
        self._index.put(row)

    def _with_new_input(self, cells: Json, new_cells: Json) -> Json:
        """Update a row's input cells, except those that the user may have typed."""
        old_cells = self._format.stored_input_cells(cells)
        is_unedited = self._unedited_record(cells) is not None
        typed = self._format.added_input_cells(cells)
        if not is_unedited:
            typed |= old_cells
        typed = {key: cell for key, cell in typed.items() if cell != ""}
        self.conflicting_rows += any(typed.get(key, new) != new for key, new in new_cells.items())
        return self._format.with_input_cells(cells, new_cells | typed)

    def _with_user_cells(self, cells: Json, earlier: Json) -> Json:
        """A new row, with what the user has typed into the earlier one."""
        merged = cells | self._format.user_cells(earlier)
        old_cells = self._format.stored_input_cells(earlier)
        if old_cells != self._format.stored_input_cells(cells):
            merged = self._format.with_input_cells(merged, old_cells)
        return merged
