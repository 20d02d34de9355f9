"""The keys that this process knows of, so that they stay out of text and of child processes.

The list is shared by all the assistants in a process: a key is masked whoever comes across it.
"""

import json
import os
from collections.abc import Iterable, Mapping

MASK = "[key removed]"
# Shorter values are placeholders such as "none", and masking them would garble ordinary text.
_MIN_KEY_LENGTH = 12

_variable_names: set[str] = set()
_values: set[str] = set()


def protect(value: str) -> None:
    """Mask this key from now on, also where JSON has escaped it."""
    value = value.strip()
    if len(value) >= _MIN_KEY_LENGTH:
        _values.update({value, json.dumps(value)[1:-1]})


def protect_variables(names: Iterable[str]) -> None:
    """Keep these variables from child processes, and mask the values that the process has."""
    for name in names:
        _variable_names.add(name)
        protect(os.environ.get(name, ""))


def redact(text: str) -> str:
    for value in sorted(_values, key=len, reverse=True):
        text = text.replace(value, MASK)
    return text


def split_off_key_start(text: str) -> tuple[str, str]:
    """The text of a stream that is safe to show, and its end if that may grow into a key."""
    text = redact(text)
    sizes = (size for key in _values for size in range(1, len(key)) if text.endswith(key[:size]))
    end = len(text) - max(sizes, default=0)
    return text[:end], text[end:]


def without_keys(variables: Mapping[str, str]) -> dict[str, str]:
    """The environment variables that hold no key, for a child process."""
    return {
        name: value
        for name, value in variables.items()
        if name not in _variable_names and value.strip() not in _values
    }
