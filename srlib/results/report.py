"""A titled table with notes, which reads well in a terminal and in Jupyter."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Summary:
    """A ``title``, a ``table`` with one row for each parameter, and ``notes`` in sentences.

    If the table is very long, only the rows that are ``shown`` are printed.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
    >>> fit.summary().table.index.tolist()
    ['mu', 'sigma']
    """

    title: str
    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()

    def __repr__(self) -> str:
        notes = [textwrap.fill(note, 88) for note in self.notes]
        return "\n".join([self.title, "", self._text(self.shown).to_string(), "", *notes]).rstrip()

    def _repr_html_(self) -> str:
        table, notes = self._text(self.shown).to_html(border=0), _paragraphs(self.notes)
        return as_text(f"<p><strong>{escape(self.title)}</strong></p>{table}{notes}")

    def as_latex(self) -> str:
        """The table as a LaTeX ``tabular``, which needs no package. Names stay text.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> print(fit.summary().as_latex().splitlines()[4])
        mu & $27.655$ & $0.640$ & $26.376$ & $28.934$ & $<0.0001$ & wald \\\\
        """
        text = self._text()
        rows = [["", *map(_latex_text, text.columns)]]
        rows += [[_latex_text(name), *map(_latex_cell, row)] for name, row in text.iterrows()]
        header, *body = (" & ".join(row) + r" \\" for row in rows)
        begin = rf"\begin{{tabular}}{{l{'r' * len(text.columns)}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])

    def _text(self, shown: Sequence[str] = ()) -> pd.DataFrame:
        """Show each row to the digits that its own uncertainty supports."""
        table = self.table.loc[list(shown)] if shown else self.table
        text = pd.DataFrame(
            [_format_row(row) for row in table.to_dict("records")], list(table.index)
        )
        return text.loc[:, (text != "").any()]


class Table(pd.DataFrame):
    """A DataFrame that is shown with the ``notes`` in its ``attrs``, and whose labels stay text.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.regress("len ~ C(dose)", sr.datasets.toothgrowth())
    >>> fit.means("dose", pairs=True).attrs["notes"]
    ['The 95% limits and the p-values hold for all 3 pairs at once.']
    """

    def __repr__(self) -> str:
        notes = [textwrap.fill(note, 88) for note in self.attrs.get("notes", [])]
        return "\n".join([super().__repr__(), *notes])

    def _repr_html_(self) -> str:
        return as_text((super()._repr_html_() or "") + _paragraphs(self.attrs.get("notes", [])))

    def as_latex(self) -> str:
        """The table as in `Summary.as_latex`, with each row rounded to suit its standard error.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("len ~ C(dose)", sr.datasets.toothgrowth())
        >>> print(fit.anova().as_latex().splitlines()[2])
         & df & statistic & pvalue \\\\
        """
        labels = [", ".join(map(str, e)) if isinstance(e, tuple) else e for e in self.index]
        return Summary("", self.set_axis(labels)).as_latex()


def noted(table: pd.DataFrame, *notes: str) -> Table:
    """The same table, with those of the ``notes`` that say anything."""
    result = Table(table)
    result.attrs = table.attrs | {"notes": [note for note in notes if note]}
    return result


def _paragraphs(notes: Sequence[str]) -> str:
    text = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<div style="margin-top: 0.8em">{text}</div>' if text else ""


class Summarised:
    """A result that shows itself as its `Summary`."""

    summary: Callable[..., Summary]

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def as_text(html: str) -> str:
    """Wrap escaped HTML so that MathJax does not read users' dollar signs as mathematics."""
    # JupyterLab ignores the classes, but no renderer pairs signs that are in separate elements.
    html = re.sub(r"[$\\]", r"<span>\g<0></span>", html)
    return f'<div class="srlib-summary tex2jax_ignore mathjax_ignore">{html}</div>'


_LATEX = {sign: "\\" + sign for sign in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def _latex_text(text: object) -> str:
    text = " ".join(str(text).split()).translate(str.maketrans(_LATEX))
    return "{}" * text.startswith(("[", "*")) + text  # or it would join the line break before it


def _latex_cell(text: str) -> str:
    if not re.fullmatch(r"[-<]?([\d.]+(e[-+]\d+)?|inf)", text):
        return _latex_text(text)
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text)
    return "$" + text.replace("inf", r"\infty") + "$"


def _pvalue(value: float) -> str:
    if np.isnan(value):
        return ""
    return "<0.0001" if value < 1e-4 else f"{value:.{3 if value >= 0.1 else 4}f}"


_FORMATS: dict[str, Callable] = {"ess": "{:.0f}".format, "tail_ess": "{:.0f}".format}
_FORMATS |= {"rhat": "{:.3f}".format, "method": str, "pvalue": _pvalue}


def _format_row(row: dict) -> dict[str, str]:
    spread = row.get("se", row.get("sd", np.nan))
    return {
        column: _FORMATS[column](value) if column in _FORMATS else _rounded(value, spread)
        for column, value in row.items()
    }


def _rounded(value: float, spread: float) -> str:
    if not (0 < spread < np.inf and np.isfinite(value)):
        return f"{value:.4g}"
    decimals = 2 - int(np.floor(np.log10(spread)))
    if -4 <= decimals <= 7:
        return f"{value:z.{max(decimals, 0)}f}"
    size = int(np.floor(np.log10(max(abs(value), spread))))
    return f"{value:z.{min(size + decimals, 15)}e}"
