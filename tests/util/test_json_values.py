import copy
import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_cli.util.json_schema import checker
from agent_cli.util.json_values import json_size, parse_json, to_json
from agent_cli.util.text import cut_middle

LONG = "12345678901234567.89"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(-(10**40), 10**40), st.integers(-60, 60))
def test_no_number_changes_its_value(digits, exponent):
    text = f'{{"a": [{Decimal(f"{digits}e{exponent}")}]}}'
    written = to_json(parse_json(text))
    assert json.loads(written, parse_float=Decimal) == json.loads(text, parse_float=Decimal)
    assert to_json(parse_json(written)) == written


def test_only_a_number_that_needs_it_is_more_than_a_float():
    short, long = parse_json(f"[19.990000000000000000, {LONG}]")
    assert (type(short), short) == (float, 19.99)
    assert [f"{long}", str(copy.deepcopy(long)), str(pickle.loads(pickle.dumps(long)))] == [
        LONG
    ] * 3
    assert to_json(object(), default=lambda _: (long,)) == f"[{LONG}]"


def test_a_schema_is_checked_on_all_the_digits():
    check = checker({"type": "number", "maximum": 1000})
    assert (check(parse_json("999.99999999999999999")), len(check(parse_json(LONG)))) == ([], 1)


@pytest.mark.parametrize(
    "text", ["NaN", "1e999", "1e-9999999999999999999999", "[" * 100_000], ids=range(4)
)
def test_what_could_not_be_written_again_is_refused(text):
    with pytest.raises(ValueError):
        parse_json(text)


def test_half_a_surrogate_pair_is_replaced():
    assert parse_json(r'["\ud83d", "\ud83d\ude00"]') == ["\ufffd", "😀"]


def test_measuring_stops_at_the_limit():
    circle = []
    circle.append(circle)
    assert json_size(circle, 1000) > 1000 < json_size([[0] * 20_000] * 100_000, 1000)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (6, "abcdef"),
        (3, "ab\n[3 characters were cut here]\nf"),
        (0, "\n[6 characters were cut here]\n"),
    ],
)
def test_cutting_keeps_both_ends(limit, expected):
    assert cut_middle("abcdef", limit) == expected
