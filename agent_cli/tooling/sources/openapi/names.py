"""Names for tools, arguments and schemas, in the characters that every endpoint takes."""

import re
from itertools import count


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")


def claim_name(name: str, taken: set[str]) -> str:
    """The name, numbered if it is taken. It is then added to `taken`."""
    if name in taken:
        name = next(numbered for n in count(2) if (numbered := f"{name}_{n}") not in taken)
    taken.add(name)
    return name
