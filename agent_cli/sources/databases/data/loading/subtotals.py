"""Finds rows with no telling label that equal the sum of their neighbours, as a region's does."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from math import gcd

_MIN_ODDS = 1_000_000
"""Against a row that equals such a sum by chance."""
_MAX_LEVELS = 4

Amounts = Sequence[int]
"""A row's numbers, each in the smallest unit of its column."""


def find_subtotals(rows: Sequence[Amounts], nameless: Collection[int]) -> list[int]:
    """Their positions. `nameless` has those of the rows with no text, which need less proof.

    A sum of subtotals shows once the rows are counted without those.
    """
    remaining = list(range(len(rows)))
    found: set[int] = set()
    for _ in range(_MAX_LEVELS):
        level = {
            order[index]
            for order in (remaining, remaining[::-1])
            for index, odds in _sums_of_rows_before([rows[position] for position in order])
            if odds >= _MIN_ODDS or (odds > 1 and order[index] in nameless)
        }
        if not level:
            break
        found |= level
        remaining = [position for position in remaining if position not in level]
    return sorted(found)


def _sums_of_rows_before(rows: Sequence[Amounts]) -> Iterator[tuple[int, float]]:
    """Each such row, with the odds against chance."""
    columns = list(zip(*rows, strict=True))
    runs: dict[tuple[int, int], list[Amounts]] = defaultdict(list)
    for column in columns:
        starts: dict[int, int] = {}
        for end, (amount, above) in enumerate(zip(column, accumulate([0, *column]), strict=False)):
            if amount and (start := starts.get(above - amount)) is not None:
                runs[start, end].append(column)
            starts[above] = end
    for (start, end), agreeing in runs.items():
        # Shares and means stand beside the sums.
        if 3 * len(agreeing) >= sum(map(bool, rows[end])):
            yield end, _odds([column[start:end] for column in agreeing])


def _odds(runs: list[Amounts]) -> float:
    """Round numbers add up by chance more often, and a multiple of a column proves nothing."""
    odds = 1.0
    for parts in {tuple(part // gcd(*run) for part in run) for run in runs}:
        if max(map(abs, parts)) < abs(sum(parts)):
            odds *= abs(sum(parts)) / len(parts)
    return odds
