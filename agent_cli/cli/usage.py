"""`agent usage`"""

import re
import sys
from datetime import date, datetime, time, timedelta
from math import ceil
from typing import Annotated, Literal

from typer import Option

from agent_cli.cli.flags import AsJson
from agent_cli.errors import UsageError
from agent_cli.storage.usage import Total, totals
from agent_cli.terminal.formatting import columns

_BAR_WIDTH = 12


def usage(
    by: Annotated[
        Literal["day", "model", "directory", "agent", "user"],
        Option(metavar="day|model|directory|agent|user", help="How to group the requests."),
    ] = "day",
    since: Annotated[
        str | None,
        Option(metavar="DAY", help="From this day: 2026-12-01, today, or 7d for the last week."),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DAY", help="Up to and including this day.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the tokens and money that were spent."""
    from agent_cli.terminal.streams import emit, emit_json, tell

    start, end = period(since, until)
    found = totals(by, start.date(), end.date())
    if as_json:
        emit_json(sys.stdout, [{by: key, **_counts(total)} for key, total in found.items()])
    elif found:
        emit(sys.stdout, _table(by, found))
    else:
        tell(sys.stderr, f"No request is recorded{' in that period' if since or until else ''}.")


def period(
    since: str | None, until: str | None, *, hours: bool = False
) -> tuple[datetime, datetime]:
    """The first and the last moment that --since and --until mean, in local time."""
    start = _moment("--since", since, time.min, hours) if since else datetime(1971, 1, 1)
    end = _moment("--until", until, time.max, hours) if until else datetime(9999, 1, 1)
    if start > end:
        raise UsageError("--since is after --until. Swap them.")
    return start, end


def _moment(flag: str, text: str, time_of_day: time, takes_hours: bool) -> datetime:
    if takes_hours and (hours := re.fullmatch(r"([1-9]\d{0,4})h", text)):
        return datetime.now() - timedelta(hours=int(hours[1]))
    try:
        if days := re.fullmatch(r"([1-9]\d{0,4})d", text):
            day = date.today() - timedelta(int(days[1]) - 1)
        else:
            day = date.today() if text == "today" else date.fromisoformat(text)
    except ValueError:
        more = ", 12h for the last hours" if takes_hours else ""
        raise UsageError(
            f"Write {flag} as 2026-12-01, today{more}, or 7d for the last week."
        ) from None
    return datetime.combine(day, time_of_day)


def _counts(total: Total) -> dict[str, object]:
    return {
        "requests": total.requests,
        **vars(total.usage),
        "cost": total.known_cost if total.unpriced_requests < total.requests else None,
        "unpriced_requests": total.unpriced_requests,
    }


def _table(by: str, found: dict[str, Total]) -> str:
    """A row for each group. The bars compare costs if all are known, and otherwise tokens."""
    whole = Total(
        sum(total.requests for total in found.values()),
        sum(total.unpriced_requests for total in found.values()),
        sum((total.usage for total in found.values()), Total().usage),
        sum(total.known_cost for total in found.values()),
    )

    def size(total: Total) -> float:
        tokens = (total.usage.input_tokens or 0) + (total.usage.output_tokens or 0)
        return tokens if whole.unpriced_requests else total.known_cost

    longest = max(map(size, found.values())) or 1
    rows = [[by.upper(), "REQUESTS", "IN", "CACHED", "OUT", "COST", ""]]
    for key, total in found.items():
        rows.append([key, *_cells(total), "█" * ceil(size(total) / longest * _BAR_WIDTH)])
    rows.append(["In all", *_cells(whole), ""])
    for column in range(1, 6):
        width = max(len(row[column]) for row in rows)
        for row in rows:
            row[column] = row[column].rjust(width)
    if not whole.unpriced_requests:
        return columns(rows)
    unpriced = f"{whole.unpriced_requests:,} of the {whole.requests:,} requests"
    return f"{columns(rows)}\n? The price of {unpriced} is not known. The bars show tokens.\n"


def _cells(total: Total) -> list[str]:
    usage = total.usage
    counts = (total.requests, usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    has_price = total.unpriced_requests < total.requests
    costs = [f"${total.known_cost:,.4f}"] if has_price else []
    if total.unpriced_requests:
        costs.append("?")
    cost = " + ".join(costs)
    return [*("-" if count is None else f"{count:,}" for count in counts), cost]
