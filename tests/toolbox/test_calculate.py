import pytest

from tests.toolbox.calls import Caller


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        (" (17 + 4) × 2", 42),
        ("0.1 + 0.2", 0.3),
        ("2 * 3^2", 18),
        ("2**100", 2**100),
        ("2**-1", 0.5),
        ("math.sqrt(16) + max(1, 2) - factorial(3)", 0),
        ("round(pi, 2)", 3.14),
        ("round(5, -10**12)", 0),
        ("floor(19.99 * 100)", 1999),
        ("round(2.675, 2)", 2.68),
        ("round(-2.5)", -3),
        ("1000000.01 - 1000000", 0.01),
        ("floor(1 / 3 * 3)", 1),
        ("0.3 % 0.1", 0),
        ("floor(log(1000, 10))", 3),
        ("ceil(sqrt(2) ** 2)", 2),
        ("floor(1000 ** (1 / 3))", 10),
        ("cbrt(-27)", -3),
        ("sin(radians(30))", 0.5),
        ("2 / 3", 0.666666666666667),
        ("1.0001 ** 100000", 22015.4560485522),
    ],
)
def test_results(call: Caller, expression: str, result: float) -> None:
    assert call("calculate", expression=expression) == {"result": result}


@pytest.mark.parametrize(
    ("expression", "digits"),
    [
        ("12345678901234567.89 + 0.01", "12345678901234567.9"),
        ("1.123456789012345678 * 2", "2.246913578024691356"),
        ("100000000000000000 / 3", "33333333333333333.333333"),
    ],
)
def test_long_decimals_keep_their_digits(call: Caller, expression: str, digits: str) -> None:
    assert str(call("calculate", expression=expression)["result"]) == digits


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("9**9**9", "too large"),
        ("pow(9, 10**999)", "too large"),
        ("factorial(10**9)", "too large"),
        ("1e999 * 10", "too large"),
        ("1e99999999999", "too large"),
        ("0**-0.5", "division by zero"),
        ("log(0)", "above zero"),
        ("1+" * 600, "over 1000 characters"),
        ("1/0", "division by zero"),
        ("(-8)**0.5", "no value"),
        ("1,000 + 1", "thousands separators"),
        ("5 apples", "not an arithmetic expression"),
        ("'a' * 9", "Cannot calculate"),
        ("open('f')", "Cannot calculate"),
    ],
)
def test_errors(call: Caller, expression: str, cause: str) -> None:
    assert cause in call("calculate", expression=expression)["error"]
