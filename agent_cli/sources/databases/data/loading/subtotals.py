"""Finds rows with no telling label that equal the sum of their neighbours, as a region's does."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from math import gcd

_MIN_ODDS = 1_000_000
"""Against a row that equals such a sum by chance."""
_MAX_LEVELS = 4
_LONG_RUN = 100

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


def find_sums_of_long_runs(
    rows: Sequence[Amounts], between: Sequence[tuple[int, Amounts]], nameless: Collection[int]
) -> list[int]:
    """The positions of those of a long table's striking `rows` that sum the rows beside them.

    `between` has the count and the sums of the other rows before, between and after them.
    """
    parts = [part for run, row in zip(between, rows, strict=False) for part in (run, (1, row))]
    parts.append(between[-1])
    found, is_proven = set(), False
    for index, row in enumerate(rows):
        for side in (parts[2 * index :: -1], parts[2 * index + 2 :]):
            count, sums = 0, [0] * len(row)
            for taken, (more, amounts) in enumerate(side, 1):
                count += more
                sums = [total + amount for total, amount in zip(sums, amounts, strict=True)]
                agreeing = [own for own, total in zip(row, sums, strict=True) if own == total != 0]
                if count >= _LONG_RUN and agreeing and 3 * len(agreeing) >= sum(map(bool, row)):
                    found.add(index)
                    reaches_the_end = taken == len(side)
                    is_proven |= reaches_the_end or index in nameless or len(set(agreeing)) > 1
    return sorted(found) if is_proven or len(found) > 1 else []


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
