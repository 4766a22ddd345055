"""The book's formulas for the priors that maximise the two χ² criteria.

The formulas are read from the page. The criteria are integrated over the law of the data, with no
expansion, in cases where c = (log K/J)' and D = E(s s') are both far from zero.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import nbformat
import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import srlib as sr

BOOK = Path(__file__).parent.parent / "book"
SIZE, WIDTH = 10**7, 0.01  # of the sample, and of the step in the prior
TOLERANCE = 0.01  # a slope is off by about (standard error / width)² of itself
theta, x = sp.symbols("theta x")


class Case(NamedTuple):
    """A score, the mean of an expression under the model, and the samples near the value ``at``.

    ``samples`` gives rows of support points and their shares, a value of θ near each row's
    estimate, and the rows' probabilities as a function of θ, for evenly spaced statistics.
    """

    score: sp.Expr
    mean: object
    samples: object
    at: float


def gamma_case(score, scale, shape, at):
    """Gamma data and a score that is linear in them, so that a sample acts as its mean."""

    def mean(expression):
        terms = sp.Poly(expression, x).terms()
        return sum(value * sp.rf(shape, m) * scale**m for (m,), value in terms)

    def samples(near):
        at_scale, total = sp.lambdify(theta, scale), SIZE * float(shape)
        means = float(shape) * at_scale(near)
        spacing = np.abs(sp.lambdify(theta, scale.diff(theta))(near))

        def chance(truth):
            return spacing * stats.gamma.pdf(means, total, scale=at_scale(truth) / SIZE)

        return [means], [1.0], near, chance

    return Case(score, mean, samples, at)


def binomial_case():
    """Two tosses under the Brier score: here the curvature is no function of the gradient."""
    cells = [(1 - theta) ** 2, 2 * theta * (1 - theta), theta**2]
    quoted = sp.interpolate(list(enumerate(cells)), x)

    def mean(expression):
        return sum(cell * expression.subs(x, j) for j, cell in enumerate(cells))

    def samples(near):
        # Counts so large are as good as continuous. `off` moves them off the model's curve.
        off = np.tile(np.linspace(-1.6, 1.6, 41), len(near))[:, None] / np.sqrt(SIZE)
        near, chances = np.repeat(near, 41, axis=0), sp.lambdify(theta, cells)
        shares = [p + k * off for p, k in zip(chances(near), (1, -2, 1), strict=True)]

        def chance(truth):
            pairs = zip(shares, chances(truth), strict=True)
            return np.exp(-SIZE * sum(special.rel_entr(*pair) for pair in pairs)) / np.sqrt(
                np.prod(shares, axis=0)
            )

        return [0, 1, 2], shares, near, chance

    return Case(sum(cell**2 for cell in cells) - 2 * quoted, mean, samples, 0.3)


HALF = sp.Rational(1, 2)  # x is then the square of a centred normal observation
CASES = {
    "Hyvärinen, deviation": gamma_case(x / (2 * theta**4) - theta**-2, 2 * theta**2, HALF, 1.0),
    "Hyvärinen, variance": gamma_case(x / (2 * theta**2) - 1 / theta, 2 * theta, HALF, 1.5),
    "Hyvärinen, precision": gamma_case(theta**2 * x / 2 - theta, 2 / theta, HALF, 1.0),
    "Poisson loss, exponential mean": gamma_case(theta - x * sp.log(theta), theta, 1, 2.0),
    "Brier, binomial": binomial_case(),
}


@cache
def three_slopes():
    (page,) = BOOK.rglob("*-proof-priors.ipynb")
    cells = nbformat.read(page, as_version=4).cells
    (source,) = [cell.source for cell in cells if cell.source.startswith("def three_slopes")]
    names = {"sp": sp, "theta": theta}
    exec(source, names)
    return names["three_slopes"]


@cache
def means(name):
    """K, J, B, D and N."""
    case = CASES[name]
    s, bend, third = (case.score.diff(theta, order) for order in (1, 2, 3))
    return [sp.cancel(case.mean(term)) for term in (bend, s**2, third, s * bend, s**3)]


def formulas(name, values):
    slopes = three_slopes()(*values)
    return {which: float(slope.subs(theta, CASES[name].at)) for which, slope in slopes.items()}


@cache
def searched(name):
    """The best log slope under each criterion, among priors that are flat but for one step."""
    case, (K, J, *_) = CASES[name], means(name)
    width = WIDTH * case.at
    points, shares, estimate, chance = case.samples(
        case.at + width * np.linspace(-7, 7, 57)[:, None]
    )

    def total(at, order=0):
        each = sp.lambdify([x, theta], case.score.diff(theta, order))
        return sum(share * each(point, at) for point, share in zip(points, shares, strict=True))

    for _ in range(4):
        estimate = estimate - total(estimate, 1) / total(estimate, 2)
    error = float(sp.sqrt(J / K**2 / SIZE).subs(theta, case.at))
    offset = error * np.linspace(-11, 11, 67)
    truth = estimate + offset
    log_kernel = -SIZE * total(estimate + sp.lambdify(theta, sp.sqrt(K / J))(estimate) * offset)
    step, chances = (
        2 * np.sqrt(np.pi) * width * stats.norm.cdf(truth, case.at, width),
        chance(truth),
    )

    tried, criteria = np.linspace(-4, 4, 5), []
    for slope in tried:
        prior = np.exp(slope * step)
        post = special.softmax(slope * step + log_kernel, axis=1)
        original = (chances * prior).sum(axis=1) @ (post**2 / prior).sum(axis=1)
        criteria.append([(chances * post).sum(), original])
    square, linear, _ = np.polyfit(tried, criteria, 2)
    assert (square < 0).all()
    return dict(zip(["rewritten", "original"], -linear / (2 * square), strict=True))


@pytest.mark.parametrize("which", ["rewritten", "original"])
@pytest.mark.parametrize("name", CASES)
def test_the_formula_gives_the_best_slope(name, which):
    expected = formulas(name, means(name))[which]
    assert searched(name)[which] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("name", CASES)
def test_a_formula_without_c_or_without_d_is_rejected(name):
    K, J, B, D, N = means(name)
    right, without_d = formulas(name, (K, J, B, D, N)), formulas(name, (K, J, B, 0, N))
    c = float(sp.log(K / J).diff(theta).subs(theta, CASES[name].at))
    without_c = {"rewritten": right["rewritten"] - c / 4, "original": right["original"] + c}
    for which, found in searched(name).items():
        assert abs(found - without_d[which]) > 5 * TOLERANCE
        assert abs(found - without_c[which]) > 5 * TOLERANCE


def test_the_library_gives_the_papers_slope_which_is_best_under_neither():
    name = "Hyvärinen, deviation"
    result = sr.chi2_gradient(sr.Normal(), sr.Hyvarinen(), {"sigma": 1}, fixed={"mu": 0})
    paper = formulas(name, means(name))["paper"]
    assert result.gradient["sigma"] == pytest.approx(paper, rel=1e-5)
    assert all(abs(found - paper) > 5 * TOLERANCE for found in searched(name).values())
