"""The tools of a planner. Models count days badly, so these do it for them."""

from datetime import date
from pathlib import Path

from agent_cli import tool


@tool(mutates=False)
def weekday(day: date) -> dict[str, str]:
    """Tell which day of the week a date falls on.

    Args:
        day: The date, as YYYY-MM-DD.
    """
    return {"date": day.isoformat(), "weekday": f"{day:%A}"}


@tool(mutates=False)
def days_between(start: date, end: date) -> dict[str, int]:
    """Count the days from one date to another.

    Args:
        start: The first date, as YYYY-MM-DD.
        end: The second date, as YYYY-MM-DD.
    """
    return {"days": (end - start).days}


@tool(confirm=True, mutates=True)
def add_reminder(day: date, text: str) -> dict[str, bool]:
    """Save a reminder for a date.

    Args:
        day: The date, as YYYY-MM-DD.
        text: What to remind the user of.
    """
    with Path("reminders.txt").open("a", encoding="utf-8") as reminders:
        print(day, *text.split(), file=reminders)
    return {"saved": True}
