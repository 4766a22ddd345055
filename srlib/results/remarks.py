"""What a reader should know about a fit: which rows stand out, and what its intervals rest on."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from srlib.engine import residuals
from srlib.engine.fitted import Fitted
from srlib.engine.minima import REAL_SHARE
from srlib.engine.misfit import lost_share, misfit, wrong_spread
from srlib.errors import listing

_LOW_WEIGHT = 0.25


def diagnose(fitted: Fitted, weights: pd.Series) -> pd.DataFrame:
    """The table of `Fit.diagnostics`."""
    problem, theta = fitted.problem, fitted.theta
    if problem.model.dim:
        residual = residuals.of_vectors(problem, theta)
    else:
        residual = residuals.middle(residuals.normal_scores(problem, theta))[0]
    pulls = problem.row_gradients(theta)[0] @ fitted.sandwich.A[0]
    influence = np.sqrt(np.abs(np.einsum("ij,ij->i", pulls @ fitted.sandwich.G[0], pulls)))
    columns = {"residual": residual, "weight": weights.to_numpy(), "influence": influence}
    if problem.design:
        columns["predictor"] = problem.design.predictor(theta[:, : problem.p])[0]
        columns["leverage"] = problem.design.leverage
    return pd.DataFrame(columns, weights.index)


def outlying(rows: pd.DataFrame) -> np.ndarray:
    """Which rows were set aside, lie further out than so many rows should, or pull hard."""
    far = rows["residual"].abs() > max(2.5, -ndtri(0.1 / len(rows)))
    return (far | (rows["weight"] < _LOW_WEIGHT) | (rows["influence"] > 1)).to_numpy()


def basis(fitted: Fitted, alpha: float) -> str:
    """Say which information the intervals come from, and why."""
    if fitted.at_boundary:
        return (
            "The estimate is on the edge of the parameter space, where standard errors do not "
            "hold. Use posterior() for intervals."
        )
    text = f"{100 * (1 - alpha):g}% intervals, from the {fitted.information} information"
    if fitted.groups is not None:
        text += f" for {fitted.groups.max() + 1:,} groups"
    text += f": {fitted.reason}." if fitted.reason else "."
    if fitted.information == "corrected":
        ends = dict.fromkeys(f"{df:,.0f}" for df in (fitted.df.min(), fitted.df.max()))
        text += f" Degrees of freedom: {' to '.join(ends)}."
    return text


def remarks(fitted: Fitted, weights: pd.Series, dropped: int) -> list[str]:
    """Sentences on missing rows, down-weighted rows, gamma and rival minima."""
    estimate, notes = fitted.estimate, []
    if dropped:
        notes.append(f"Rows left out because of missing values: {dropped:,}.")
    if fitted.problem.loss.bounded:
        low = weights[weights < _LOW_WEIGHT].round(2).sort_values(kind="stable")
        low = low.clip(upper=_LOW_WEIGHT - 0.01)  # or rounding could seem to reach the threshold
        rows = [f"{_label(label)} ({weight:.2f})" for label, weight in low.iloc[:10].items()]
        more = f" and {len(low) - 10:,} more" if len(low) > 10 else ""
        listed = f"row{'s' * (len(low) > 1)} {', '.join(rows)}{more}" if rows else "no row"
        notes.append(f"Weight below {_LOW_WEIGHT}: {listed}.")
        if estimate.problem.gamma[0] < estimate.first_gamma[0]:
            notes.append(
                f"Gamma was lowered from {estimate.first_gamma[0]:.4f}: the counts have no gross "
                "outlier, and with their spread a robust fit would miss their mean."
            )
        else:
            notes += _cautions(fitted, weights.to_numpy() < _LOW_WEIGHT)
    if fitted.problem.score.adaptive:
        notes.append(
            f"The estimated mean squared error is least at gamma = {estimate.first_gamma[0]:g}."
        )
    if estimate.problem.gamma[0] > estimate.first_gamma[0]:
        notes.append(
            f"Gamma was raised from {estimate.first_gamma[0]:.4f}, where a rival minimum held "
            "a real share of the posterior."
        )
    if estimate.rival_share[0] > REAL_SHARE:
        notes.append(
            f"Conflict: a rival minimum holds roughly {estimate.rival_share[0]:.0%} of the "
            "posterior, and these intervals ignore it. See rivals, or try a larger gamma."
        )
    elif estimate.rival.found[0]:
        notes.append("The score has another minimum, with little of the posterior: see rivals.")
    return notes


def _cautions(fitted: Fitted, aside: np.ndarray) -> list[str]:
    """What a robust score's standard errors and estimates may be mistaken for."""
    problem = fitted.problem
    if np.any(fitted.estimate.carried):
        return [
            (
                "Conflict: the coefficients are far from the high-breakdown start, and no gamma "
                "holds them near it. Rows of high leverage may be carrying the fit: find them with "
                "plot(), and compare a fit without them."
            )
        ]
    if fitted.information == "expected":
        if not problem.p or (lost := lost_share(problem, aside[None])[0]).max() < 0.25:
            return []
        holders = "Those rows hold" if aside.sum() > 1 else "That row holds"
        return [
            (
                f"{holders} {lost.max():.0%} of the expected information on "
                f"{problem.names[lost.argmax()]!r}, so its se may be too small. Compare with "
                'information="corrected", which allows for that.'
            )
        ]
    if problem.model.support.whole and wrong_spread(misfit(problem, fitted.theta))[0]:
        return [
            (
                "A robust fit to such counts describes their most common values, not their mean. "
                "For the mean, use score=LogScore()."
            )
        ]
    return []


def _label(label: object) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_label, label))})"
    return listing([label]) if isinstance(label, str) else str(label)
