"""The calculate tool, which walks an expression's syntax tree and never calls `eval`.

It works in fractions, so 19.99 * 100 and 1 / 3 * 3 are exact. Only roots, logarithms, angles and
very long powers are approximated.
"""

import ast
import decimal
import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from functools import partial

from agent_cli import ToolError, tool
from agent_cli.util.json_values import exact_number

MAX_EXPRESSION_LENGTH = 1000
# Arithmetic holds the GIL, so a huge number has to be refused before it is computed.
MAX_DIGITS = 1000
MAX_EXACT_BITS = 50_000
MAX_SHOWN_DIGITS = 60
ROUNDED_DIGITS = 15
ROUNDED_PLACES = 6

_TRAPS = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Underflow]
_WORKING = Context(prec=60, Emax=MAX_DIGITS, Emin=-MAX_DIGITS, traps=_TRAPS)
# The last digits are dropped, so that log(1000, 10) is 3 and not just under it.
_KEPT = Context(prec=50, traps=_TRAPS)


class _Approximate(Fraction):
    """A value whose last digits are not its own."""


def _decimal(number: Fraction) -> Decimal:
    return _WORKING.divide(number.numerator, number.denominator)


def _in_decimals(function: Callable[..., Decimal], *numbers: Fraction) -> Fraction:
    return _Approximate(_KEPT.plus(function(*map(_decimal, numbers))))


def _in_floats(function: Callable[[float], float], number: Fraction) -> Fraction:
    return _Approximate(f"{function(float(number)):.{ROUNDED_DIGITS}g}")


def _whole(number: Fraction) -> int:
    if number.denominator != 1:
        raise ValueError("it needs a whole number")
    return number.numerator


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator == 1 and _bits(base) * abs(exponent) <= MAX_EXACT_BITS:
        return base**exponent.numerator
    if not base and exponent < 0:
        raise ZeroDivisionError
    return _in_decimals(_WORKING.power, base, exponent)


def _log(number: Fraction, base: Fraction | None = None) -> Fraction:
    if number <= 0 or (base is not None and base <= 0):
        raise ValueError("a logarithm needs a number above zero")
    if base is None:
        return _in_decimals(_WORKING.ln, number)
    return _in_decimals(lambda x, y: _WORKING.divide(_WORKING.ln(x), _WORKING.ln(y)), number, base)


def _cube_root(number: Fraction) -> Fraction:
    root = _power(abs(number), Fraction(1, 3))
    return _Approximate(-root if number < 0 else root)


def _factorial(number: Fraction) -> int:
    if number > MAX_DIGITS:
        raise OverflowError
    return math.factorial(_whole(number))


def _round(number: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """A half goes away from zero, as in a spreadsheet and on an invoice."""
    unit = Fraction(10) ** -max(-MAX_DIGITS, min(_whole(places), MAX_DIGITS))
    rounded = math.floor(abs(number) / unit + Fraction(1, 2)) * unit
    return -rounded if number < 0 else rounded


Function = Callable[..., Fraction | int]
OPERATORS: dict[type[ast.AST], Function] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
ANGLE_FUNCTIONS = ("sin", "cos", "tan", "asin", "acos", "atan")
CONSTANTS = {
    "pi": _Approximate("3.1415926535897932384626433832795028841971693993751"),
    "e": _Approximate("2.7182818284590452353602874713526624977572470937000"),
}
FUNCTIONS: dict[str, Function] = {
    "sqrt": partial(_in_decimals, _WORKING.sqrt),
    "cbrt": _cube_root,
    "exp": partial(_in_decimals, _WORKING.exp),
    "ln": _log,
    "log": _log,
    "log2": lambda number: _log(number, Fraction(2)),
    "log10": lambda number: _log(number, Fraction(10)),
    **{name: partial(_in_floats, getattr(math, name)) for name in ANGLE_FUNCTIONS},
    "degrees": lambda angle: _Approximate(angle * 180 / CONSTANTS["pi"]),
    "radians": lambda angle: _Approximate(angle * CONSTANTS["pi"] / 180),
    "floor": math.floor,
    "ceil": math.ceil,
    "gcd": lambda *numbers: math.gcd(*map(_whole, numbers)),
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "factorial": _factorial,
    "round": _round,
}
SYMBOLS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "π": "pi"})
USAGE = (
    "Use numbers without units or thousands separators, + - * / // % **, pi, e "
    f"and {', '.join(FUNCTIONS)}."
)


@tool(mutates=False)
def calculate(expression: str) -> dict[str, float]:
    """Work out an arithmetic expression.

    Args:
        expression: Such as (17 + 4) * 2.5 or sqrt(2)
    """
    if len(expression) > MAX_EXPRESSION_LENGTH:
        limit = f"{MAX_EXPRESSION_LENGTH} characters"
        raise ToolError(f"The expression has over {limit}. Split it up.")
    source = expression.translate(SYMBOLS).replace("math.", "").strip()
    try:
        return {"result": _as_number(_evaluate(ast.parse(source, mode="eval").body, source))}
    except SyntaxError:
        raise ToolError(f"That is not an arithmetic expression. {USAGE}") from None
    except (OverflowError, RecursionError, decimal.Overflow, decimal.Underflow):
        raise ToolError("The calculation is too large. Split it up, or use logarithms.") from None
    except ZeroDivisionError:
        raise ToolError("The expression has no value: division by zero.") from None
    except decimal.InvalidOperation:
        raise ToolError("The expression has no value among the real numbers.") from None
    except (TypeError, ValueError) as error:
        raise ToolError(f"The expression has no value: {error}.") from None


def _evaluate(node: ast.expr, source: str) -> Fraction:
    match node:
        case ast.Constant(int() as whole):
            return Fraction(whole)
        case ast.Constant(float()):  # The parser has rounded it, so its text is read again.
            written = Decimal(ast.get_source_segment(source, node) or "")
            if abs(written.adjusted()) >= MAX_DIGITS:
                raise OverflowError
            return Fraction(written)
        case ast.Name(name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.UnaryOp(operation, operand) if type(operation) in OPERATORS:
            function, operands = OPERATORS[type(operation)], [operand]
        case ast.BinOp(left, operation, right) if type(operation) in OPERATORS:
            function, operands = OPERATORS[type(operation)], [left, right]
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
            function, operands = FUNCTIONS[name], arguments
        case _:
            raise ToolError(f"Cannot calculate {ast.unparse(node)}. {USAGE}")
    return _apply(function, [_evaluate(operand, source) for operand in operands])


def _apply(function: Function, numbers: list[Fraction]) -> Fraction:
    value = function(*numbers)
    if abs(value) >= 10**MAX_DIGITS:
        raise OverflowError
    if isinstance(value, int) or function is _round:
        return Fraction(value)
    if _bits(value) > MAX_EXACT_BITS or any(isinstance(each, _Approximate) for each in numbers):
        # Rounding takes sqrt(2)**2 back to 2.
        return _Approximate(Context(prec=_KEPT.prec - 5).plus(_decimal(value)))
    return value


def _as_number(value: Fraction) -> int | float:
    """All the digits of an exact value, unless they never end or are too many to be of use."""
    is_exact = not isinstance(value, _Approximate)
    if value.denominator == 1 and (is_exact or abs(value) < 10**ROUNDED_DIGITS):
        return value.numerator
    number = Context(prec=MAX_SHOWN_DIGITS).divide(value.numerator, value.denominator)
    if not is_exact or Fraction(number) != value:
        down_to_places = number.adjusted() + 1 + ROUNDED_PLACES if is_exact else 0
        number = Context(prec=max(ROUNDED_DIGITS, down_to_places)).normalize(number)
    if not math.isfinite(number):
        raise OverflowError
    return int(number) if is_exact and number == int(number) else exact_number(number)
