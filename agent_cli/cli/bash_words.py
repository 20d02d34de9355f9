"""Bash parts a word at `:` and `@`, which model ids are full of, and completes the last part."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def rejoined() -> Iterator[None]:
    """Typer sees whole words, and bash gets back only the part that it will replace."""
    # Typer's script separates the words by line ends.
    typed = os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
    words = re.sub(r"\n([:@])\n?", r"\1", "\n".join(typed)).split("\n")
    os.environ.update(COMP_WORDS="\n".join(words), COMP_CWORD=str(len(words) - 1))
    kept = max(words[-1].rfind(":") + 1, words[-1].rfind("@"))
    try:
        with redirect_stdout(io.StringIO()) as output:
            yield
    finally:
        print(*(line[kept:] for line in output.getvalue().splitlines()), sep="\n")
