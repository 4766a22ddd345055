"""The sliders, tables and series that several chapters of the book share.

They ship with srlib so that a page's code runs wherever srlib is installed. They are no part of
the statistical interface, and ``import srlib`` does not load them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import sympy as sp
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sympy.utilities.iterables import multiset_partitions

# A slider's picture is 400 units wide. These are the edges of its axes.
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 388, 8, 218
_DASHES = {"-": "none", "--": "7 4", ":": "2 3", "-.": "9 3 2 3"}
_ON_INPUT = (
    "const root = this.parentNode, frames = root.querySelectorAll('.frame');"
    "frames.forEach((g, i) => g.setAttribute('display', i == this.value ? 'inline' : 'none'));"
    "const text = frames[this.value].dataset.text;"
    "root.querySelector('output').textContent = text;"
    "this.setAttribute('aria-valuetext', text)"
)


@dataclass(frozen=True, eq=False)
class Mark:
    """Something that a slider draws, in the units of the data.

    `style` is one of Matplotlib's four line styles, ``"o"`` for dots, or ``"fill"`` for the area
    under the curve. `color` is any of Matplotlib's colours. `alpha` is the opacity, which dots may
    have one each. A mark with a `label` is listed in the legend.
    """

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    color: str = "C0"
    style: str = "-"
    alpha: ArrayLike = 1.0


@dataclass(frozen=True)
class Shown:
    """HTML or LaTeX for a notebook to show, and the text that stands for it elsewhere."""

    text: str
    formats: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.text

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return dict(self.formats)


def _pixels(values: ArrayLike, limits: Sequence[float], start: int, end: int) -> np.ndarray:
    share = (np.asarray(values, dtype=float) - limits[0]) / (limits[1] - limits[0])
    return start + share * (end - start)


def _svg(mark: Mark, x: np.ndarray, y: np.ndarray) -> str:
    """Draw `mark` at the pixels (x, y), leaving out any that are not finite."""
    color, kept = to_hex(mark.color), np.isfinite(x) & np.isfinite(y)
    alphas = np.broadcast_to(mark.alpha, x.shape)[kept]
    x, y = x[kept], y[kept]
    if not kept.any():
        return ""
    if mark.style == "o":
        dot = '<circle cx="{:.0f}" cy="{:.0f}" r="4" fill-opacity="{:.1f}"/>'
        dots = map(dot.format, x, y, alphas, strict=True)
        return f'<g fill="{color}" stroke="{color}">{"".join(dots)}</g>'
    points = " ".join(map("{:.1f},{:.1f}".format, x, y, strict=True))
    if mark.style == "fill":
        points = f"{x[0]:.1f},{_BOTTOM} {points} {x[-1]:.1f},{_BOTTOM}"
        return f'<polygon points="{points}" fill="{color}" opacity="{0.35 * alphas[0]:.2f}"/>'
    return (
        f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2.5" '
        f'stroke-dasharray="{_DASHES[mark.style]}" opacity="{alphas[0]:.2f}"/>'
    )


def _legend(marks: Iterable[Mark]) -> str:
    entries = []
    for mark in {mark.label: mark for mark in marks if mark.label}.values():
        x = np.array([14.0] if mark.style == "o" else [0.0, 28.0])
        plain = Mark(x, x, color=mark.color, style=mark.style, alpha=np.max(mark.alpha))
        entries.append(
            '<span style="display: inline-block; margin: 0 .5em">'
            f'<svg width="28" height="12" aria-hidden="true">{_svg(plain, x, 0 * x + 6)}</svg> '
            f"{escape(mark.label)}</span>"
        )
    return f'<div style="font-size: .875em">{"".join(entries)}</div>'


def _axes(xlim: Sequence[float], ylim: Sequence[float], xlabel: str, ylabel: str) -> str:
    def ticks(limits: Sequence[float], start: int, end: int) -> Iterable[tuple[str, float]]:
        for value in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*limits).round(10) + 0.0:
            if limits[0] <= value <= limits[1]:
                yield f"{value:g}".replace("-", "−"), float(_pixels(value, limits, start, end))

    texts = [f'<text x="{x:.0f}" y="236">{t}</text>' for t, x in ticks(xlim, _LEFT, _RIGHT)]
    texts += [
        f'<text x="45" y="{y + 5:.0f}" text-anchor="end">{t}</text>'
        for t, y in ticks(ylim, _BOTTOM, _TOP)
    ]
    return (
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#555"/>'
        f'<g font-size="14" text-anchor="middle">{"".join(texts)}'
        f'<text x="219" y="256">{escape(xlabel)}</text>'
        f'<text transform="translate(13 113) rotate(-90)">{escape(ylabel)}</text></g>'
    )


def slider(
    frames: Mapping[str, Sequence[Mark]],
    *,
    fixed: Sequence[Mark] = (),
    xlim: Sequence[float],
    ylim: Sequence[float],
    xlabel: str,
    ylabel: str,
    control: str,
    alt: str,
    start: int = 0,
) -> Shown:
    """A picture with a slider that moves through `frames`, with no kernel behind it.

    `frames` maps the text shown under the slider to the marks drawn at that position, and `fixed`
    holds those drawn at every position. `control` names what the slider changes, `alt` describes
    the picture, and `start` is the position at which it opens.

    >>> x = np.linspace(0, 1, 20)
    >>> frames = {f"power {k}": [Mark(x, x**k)] for k in (1, 2, 3)}
    >>> slider(frames, xlim=(0, 1), ylim=(0, 1), xlabel="x", ylabel="y", control="power",
    ...        alt="Higher powers of x sag further.")
    Higher powers of x sag further.
    """
    start = range(len(frames))[start]
    opening = escape(list(frames)[start])

    def draw(marks: Sequence[Mark]) -> str:
        return "".join(
            _svg(mark, _pixels(mark.x, xlim, _LEFT, _RIGHT), _pixels(mark.y, ylim, _BOTTOM, _TOP))
            for mark in marks
        )

    groups = "\n".join(
        f'<g class="frame" data-text="{escape(text)}" '
        f'display="{"inline" if i == start else "none"}">{draw(marks)}</g>'
        for i, (text, marks) in enumerate(frames.items())
    )
    width, height = _RIGHT - _LEFT, _BOTTOM - _TOP
    # Without autocomplete="off", Back would restore the slider's position but not its picture.
    html = f"""<div class="srlib-slider" style="max-width: 32rem; margin: auto; padding: .5rem;
background: white; color: black; text-align: center">
<svg viewBox="0 0 400 264" role="img" style="width: 100%" aria-label="{escape(alt)}">
{_axes(xlim, ylim, xlabel, ylabel)}
<svg x="{_LEFT}" y="{_TOP}" width="{width}" height="{height}"
viewBox="{_LEFT} {_TOP} {width} {height}">{draw(fixed)}
{groups}</svg></svg>
{_legend([*fixed, *(mark for marks in frames.values() for mark in marks)])}
<input type="range" min="0" max="{len(frames) - 1}" value="{start}" autocomplete="off"
aria-label="{escape(control)}" aria-valuetext="{opening}"
style="width: 100%; height: 2rem; margin: 0" oninput="{_ON_INPUT}">
<output style="display: block; white-space: pre-line">{opening}</output>
</div>"""
    return Shown(" ".join(alt.split()), {"text/html": html})


def plot_orders(
    errors: pd.DataFrame, ylabel: str, styles: Sequence[str] = ("C3s--", "C2^-.", "C0o-")
) -> None:
    """Plot each column against the index n, and give its slope on log-log axes."""
    _, ax = plt.subplots()
    for (name, values), style in zip(errors.items(), styles, strict=True):
        slope = np.polyfit(np.log(values.index), np.log(values), 1)[0]
        ax.loglog(values, style, label=f"{name}: slope " + f"{slope:.1f}".replace("-", "−"))
    ax.set(xlabel="sample size $n$", ylabel=ylabel)
    ax.legend(handlelength=3, loc="lower left")
    plt.show()


def beside_paper(cells: pd.DataFrame) -> pd.DataFrame:
    """Set simulated coverages beside published ones, with two columns for each sample size.

    The first level of the index of `cells` is ``n``, and its columns are ``paper``, ``coverage``,
    ``se`` and ``differs``. A standard error is given in thousandths, and a star marks `differs`.
    """
    ours = [
        f"{row.coverage:.3f}({1000 * row.se:.0f}){'*' * row.differs}" for row in cells.itertuples()
    ]
    both = pd.DataFrame({"paper": cells["paper"].map("{:.3f}".format), "ours": ours})
    return pd.concat({f"n = {n}": both.loc[n] for n in cells.index.unique("n")}, axis=1)


def truncate(expression: sp.Expr, eps: sp.Symbol, order: int = 2) -> sp.Expr:
    """Drop the powers of `eps` above `order`.

    >>> eps = sp.Symbol("eps")
    >>> truncate((1 + eps) ** 5, eps)
    10*eps**2 + 5*eps + 1
    """
    expression = sp.expand(expression)
    return sp.Add(*(expression.coeff(eps, j) * eps**j for j in range(order + 1)))


def expectation(
    expression: sp.Expr, variables: Sequence[sp.Symbol], cumulants: Mapping[sp.Expr, sp.Expr]
) -> sp.Expr:
    """The mean of a polynomial in the random `variables`, from their joint cumulants.

    The mean of a product is the sum, over all partitions of its factors, of the product of the
    blocks' cumulants. `cumulants` maps a product of variables to their cumulant; others are zero.

    >>> x, v = sp.symbols("x v")
    >>> expectation(x**4 + x**3 + 1, [x], {x**2: v})
    3*v**2 + 1
    """
    total = sp.S.Zero
    for powers, constant in sp.Poly(expression, *variables).terms():
        factors = [v for v, power in zip(variables, powers, strict=True) for _ in range(power)]
        for blocks in multiset_partitions(len(factors)) if factors else [[]]:
            products = [sp.prod(factors[i] for i in block) for block in blocks]
            total += constant * sp.prod(cumulants.get(product, 0) for product in products)
    return total


def show_series(series: sp.Expr, eps: sp.Symbol, order: int = 2, per_line: int = 3) -> Shown:
    """Typeset the coefficient of each power of `eps`, with `per_line` terms to a line."""
    lines = []
    for j in range(order + 1):
        terms = series.coeff(eps, j).as_ordered_terms()
        for i in range(0, len(terms), per_line):
            part = sp.latex(sum(terms[i : i + per_line]))
            sign = "&" if part.startswith("-") else "&+"
            lines.append((sign if i else rf"{sp.latex(eps**j)}: \quad &") + part)
    body = r"\\[6pt]".join(lines)
    latex = rf"$\displaystyle \begin{{aligned}}{body}\end{{aligned}}$"
    return Shown(str(series), {"text/latex": latex})


def keeper(chapter: str, digits: int = 2) -> Callable[..., None]:
    """Return ``keep(key, value, digits)``, which glues a rounded number as ``chapter-key``.

    This alone needs the book's own tools, so it belongs in cells that the page leaves out.
    """
    from myst_nb import glue

    def keep(key: str, value: float, digits: int = digits) -> None:
        glue(f"{chapter}-{key}", round(float(value), digits), display=False)

    return keep
