"""Splits a Markdown file into its front matter and its text, as leniently as other clients do."""

import json
import re

from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_UNQUOTED_TEXT = re.compile(
    r"^((?:description|argument-hint): +)([^\s\"'|>].*(?:\n +\S.*)*)", re.MULTILINE
)


def split(text: str) -> tuple[Json, str]:
    """The fields, which hold only strings, lists and dicts, and the text. Raises ValueError."""
    parts = _FRONT_MATTER.match(text)
    if not parts:
        return {}, text.strip()

    import yaml

    # People write colons, brackets and number signs in these fields without quoting them.
    quoted = _UNQUOTED_TEXT.sub(lambda found: found[1] + json.dumps(found[2]), parts[1])
    try:
        fields = yaml.load(quoted, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = getattr(error, "problem", None) or one_line(str(error), 100)
        raise ValueError(f"its front matter is not valid YAML ({problem})") from None
    return (fields if isinstance(fields, dict) else {}), parts[2].strip()
