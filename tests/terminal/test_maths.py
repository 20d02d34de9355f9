"""A formula keeps its meaning in Unicode, or else is not converted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_cli.terminal.render.maths import to_unicode


@pytest.mark.parametrize(
    ("latex", "text"),
    [
        (r"\frac{355}{113} \times \alpha", "355/113 × α"),
        (r"\frac{a+b}{2}", "(a+b)/2"),
        (r"\dfrac{d}{t}", "d/t"),
        (r"\frac{1}{2a}", "1/(2a)"),
        (r"\frac{1}{2}mv^2", "(1/2)mv²"),
        (r"\frac12", "1/2"),
        (r"1/\frac{a}{b}", "1/(a/b)"),
        (r"{\frac{a}{b}}^2", "(a/b)²"),
        (r"\frac{(a)+(b)}{\frac{c}{d}}", "((a)+(b))/(c/d)"),
        (r"\frac{-b \pm \sqrt{b^2-4ac}}{2a}", "(-b ± √(b²-4ac))/(2a)"),
        (r"\sqrt{2}x + \sqrt 3", "√(2)x + √3"),
        (r"2\sqrt[3]{x}", "2∛(x)"),
        (r"\sqrt[n]{x}", "(x)^(1/n)"),
        (r"x_i^2 + x^{a+b} + x^ab", "xᵢ² + xᵃ⁺ᵇ + xᵃb"),
        (r"e^{i\pi} + 2^{2^n} + x^{2.5}", "e^(iπ) + 2^(2ⁿ) + x^(2.5)"),
        (r"\sum_{i=1}^{n} i", "∑ᵢ₌₁ⁿ i"),
        (r"\lim_{x \to 0} \sin x", "lim_(x→0) sin x"),
        (r"\binom{n}{k}", "C(n, k)"),
        (r"\left( 90^\circ \right)", "(90°)"),
        (r"5\,\text{km per hour} \ne 20\%", "5 km per hour ≠ 20%"),
        (r"\vec{v} \in \mathbb{R}^3", "v⃗ ∈ ℝ³"),
        (r"\begin{aligned} a &= 1 \\ b &= 2 \end{aligned}", "a = 1\nb = 2"),
        (r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}", "[1, 2; 3, 4]"),
    ],
)
def test_converted(latex, text):
    assert to_unicode(latex) == text


@pytest.mark.parametrize(
    "latex",
    [
        *(r"\unknown{x}", r"a \not= b", r"\overline{AB}", r"2\frac{1}{2}", r"{a \over b}", "x^"),
        *(r"\frac{a}", "a}b", "{a", "50% of x", r"\begin{tikzcd}a\end{tikzcd}", "{" * 2000),
    ],
    ids=lambda latex: latex[:20],
)
def test_left_as_written(latex):
    assert to_unicode(latex) is None


def _joined(parts):
    (left, left_value), sign, (right, right_value) = parts
    if sign == "/":
        return rf"\frac{{{left}}}{{{right}}}", left_value / right_value
    if sign == "+":
        return f"{left} + {right}", left_value + right_value
    return rf"\left({left}\right) \div \frac{{1}}{{{right}}}", left_value * right_value


sums = st.recursive(
    st.integers(1, 99).map(lambda number: (str(number), number)),
    lambda inner: st.tuples(inner, st.sampled_from("/+*"), inner).map(_joined),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None)
@given(sums)
def test_arithmetic_keeps_its_value(formula):
    latex, value = formula
    assert eval(to_unicode(latex).replace("÷", "/")) == pytest.approx(value)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*"{}[]^_&$\\ x", r"\frac", r"\sqrt", r"\text", r"\begin", r"\end"]))
)
def test_broken_latex_raises_nothing(parts):
    assert to_unicode("".join(parts)) != ""
