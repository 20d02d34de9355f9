"""What the sources on a database server share: their settings and their URLs."""

import re
from collections.abc import Sequence
from dataclasses import field
from urllib.parse import parse_qs, unquote

from agent_cli.sources.databases.database import DatabaseOptions
from agent_cli.sources.variables import expand_variables
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

CONNECT_SECONDS = 10
MAX_ERROR_CHARACTERS = 1_000
GRACE_SECONDS = 5
"""How long after its time limit a server may take to say that it has stopped a query."""

# A second @, or one after a slash, comes from a password that is not percent-encoded. A driver
# would take a piece of that password for the host or the database, and quote it in an error.
_URL = re.compile(
    r"(?P<start>(?P<scheme>\w+)://([^@/?:]*(:(?P<password>[^@/]*))?@)?)"
    r"[^@/?]*(/(?P<database>[^@?]*))?(\?(?P<query>[^@]*))?"
)


@quick_dataclass(kw_only=True)
class ServerOptions(DatabaseOptions):
    url: str = field(repr=False)
    password_env: str = ""
    trusted_functions: list[str] = field(default_factory=list)


def default_name(url: str) -> str:
    """The name of the URL's database. Empty if it has none."""
    match = _URL.fullmatch(url.strip())
    if not match:
        return ""
    query = parse_qs(match["query"] or "")
    return query["dbname"][-1] if "dbname" in query else unquote(match["database"] or "")


def read_url(options: ServerOptions, entry: SourceConfig, schemes: Sequence[str]) -> str:
    """The URL with its variables filled in. Raises ValueError if it is malformed."""
    url = expand_variables(options.url, entry).strip()
    match = _URL.fullmatch(url)
    if not match or match["scheme"] not in schemes:
        raise ValueError("not a URL of this kind")
    if match["password"]:
        secrets.protect(match["password"])
        # A password that is too short to be masked alone is still masked as part of its URL.
        secrets.protect(match["start"])
    return url


def how_to_write_a_url(label: str, scheme: str, parameters: str) -> str:
    """It never quotes the URL, which may hold the password."""
    return (
        f"Fix the URL of {label}: write it as {scheme}://USER:PASSWORD@HOST:PORT/NAME, with only "
        f"{parameters} after a ?. Inside a part, write @ as %40, / as %2F, a space as %20 and "
        "% as %25."
    )
