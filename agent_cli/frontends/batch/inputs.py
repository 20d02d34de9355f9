"""A batch's inputs, which are lines or records from stdin, and each one's prompt and files."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from hashlib import file_digest
from pathlib import Path
from tempfile import TemporaryFile

from agent_cli.assistant.attachments import Attachment, read_attachment
from agent_cli.errors import UsageError, Warn
from agent_cli.events import Result
from agent_cli.files.secret_files import is_secret
from agent_cli.frontends.batch.records import CsvReader, line_error, read_json_lines
from agent_cli.system.environment import Environment
from agent_cli.terminal import stdin
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.placeholders import UnknownColumnError, as_text, fill
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class Item:
    """One input, with what is sent for it."""

    number: int
    input: str | Json
    prompt: str
    files: Sequence[str] = ()
    """The names of the files that are attached for this input alone."""

    def row(self, result: Result) -> Json:
        """The result as a line of JSON Lines output."""
        return {"input": self.input, **vars(result)}


def why_not_done(result: Result) -> str:
    """Why a row must be asked again, or "" if it is done."""
    if result.error:
        return result.error["message"]
    if result.status == "unapproved":
        return "A call needed approval and did not run. Allow it, and run the batch again."
    return ""


class Inputs:
    """The source of a batch's items. `attach` holds file names with placeholders in them."""

    total: int | None = None
    columns: Sequence[str] = ("input",)
    # A CSV output takes these over, so that the spreadsheet which saved the input can open it.
    delimiter = ","
    has_bom = False

    def __init__(self, prompt: str, attach: Sequence[str]) -> None:
        self._prompt = prompt
        self._attach = attach

    def items(self) -> AsyncIterator[Item]:
        """Yield all the items. It can be called only once."""
        raise NotImplementedError

    def known_items(self) -> Iterator[Item]:
        """Yield all the items if they were read in advance, and otherwise none."""
        return iter(())

    def prompt_for(self, record: Json) -> str:
        """The prompt with its columns filled in, or else followed by the whole record."""
        filled = fill(self._prompt, record)
        return filled.text if filled.used_record else stdin.joined(filled.text, as_text(record))

    def close(self) -> None:
        """Remove any temporary file."""

    def _files_for(self, record: Json) -> list[str]:
        names = (fill(template, record).text.strip() for template in self._attach)
        return [name for name in names if name]


class Lines(Inputs):
    """Plain lines, each passed on as soon as it arrives."""

    def __init__(
        self, source: int, prompt: str, warn: Warn, *, count: bool, attach: Sequence[str] = ()
    ) -> None:
        super().__init__(prompt, attach)
        try:
            self._files_for({"input": ""})
        except UnknownColumnError:
            raise UsageError(
                "Plain lines have no columns. Write --attach '{input}' to attach the file that "
                "each line names, or read records with --input."
            ) from None
        self._lines = stdin.read_lines(source, warn)
        self.total = stdin.count_lines(source) if count else None

    async def items(self) -> AsyncIterator[Item]:
        number = 0
        async for line in self._lines:
            number += 1
            prompt = stdin.joined(self._prompt, line)
            yield Item(number, line, prompt, self._files_for({"input": line}))


class Records(Inputs):
    """CSV or JSON Lines records. All are read and checked first, and wait in a temporary file."""

    def __init__(
        self, source: int, prompt: str, input_format: str, warn: Warn, *, attach: Sequence[str] = ()
    ) -> None:
        super().__init__(prompt, attach)
        self._spool = TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 - close() closes it.
        lines = stdin.checked_lines(source, warn)
        if input_format == "csv":
            table = CsvReader(lines)
            self._check_header(table)
            self.delimiter = table.delimiter
            self.has_bom = table.has_bom
            self._store(table, table.named_columns)
        else:
            self._store(read_json_lines(lines), [])

    async def items(self) -> AsyncIterator[Item]:
        for item in self.known_items():
            yield item

    def known_items(self) -> Iterator[Item]:
        self._spool.seek(0)
        for number, line in enumerate(self._spool, 1):
            yield Item(number, *parse_json(line))

    def close(self) -> None:
        self._spool.close()

    def _check_header(self, table: CsvReader) -> None:
        if not table.columns:
            return
        empty_record = dict.fromkeys(table.columns, "")
        try:
            self.prompt_for(empty_record)
            self._files_for(empty_record)
        except UnknownColumnError as error:
            problem = f"{error} If that line is a title, remove it."
            raise line_error(table.header_line, problem) from None

    def _store(self, records: Iterable[tuple[int, Json]], header: Sequence[str]) -> None:
        columns = dict.fromkeys(header)
        self.total = 0
        for line, record in records:
            try:
                prompt = self.prompt_for(record)
                files = self._files_for(record)
            except UnknownColumnError as error:
                raise line_error(line, str(error)) from None
            if not prompt.strip():
                raise line_error(line, "gives an empty prompt. Fill it in, or remove it.")
            print(to_json([record, prompt, files]), file=self._spool)
            columns.update(dict.fromkeys(record))
            self.total += 1
        self.columns = list(columns)


class RowFiles:
    """The input chooses these files, not the user, so they are held to what a model may read."""

    def __init__(
        self,
        templates: Sequence[str],
        environment: Environment,
        may_read: Callable[[Path], bool],
        warn: Warn,
    ) -> None:
        """A file must be in a template's folder: the part before its first placeholder."""
        folders = [template.partition("{")[0].rpartition("/") for template in templates]
        self._folders = [
            environment.real_path(folder + slash or ".") for folder, slash, _ in folders
        ]
        self._environment = environment
        self._may_read = may_read
        self._warn = warn

    def read(self, name: str) -> Attachment:
        """Raises UsageError if the file cannot be attached."""
        self._check(name)
        return read_attachment(name, self._environment, self._warn)

    def digest(self, name: str) -> str:
        """The digest of the file's content, or "" if it cannot be attached."""
        try:
            self._check(name)
            with self._environment.path(name).open("rb") as file:
                return file_digest(file, "sha256").hexdigest()
        except (UsageError, OSError):
            return ""

    def _check(self, name: str) -> None:
        path = self._environment.path(name)
        if not os.path.isfile(path):  # noqa: PTH113 - Path's raises for a name that is too long.
            raise UsageError(f"There is no file {name} to attach. Check the path.")
        real_path = path.resolve()
        if not any(real_path.is_relative_to(folder) for folder in self._folders):
            raise UsageError(
                f"{name} is outside {self._folders[0]}, and was not sent. "
                "Name its folder in --attach, as in 'FOLDER/{file}'."
            )
        if not self._may_read(real_path):
            raise UsageError(f"A rule keeps {name} from being read, so it was not sent.")
        if is_secret(path, self._environment):
            raise UsageError(
                f"{name} may hold secrets, and was not sent. Rename it if it has none."
            )
