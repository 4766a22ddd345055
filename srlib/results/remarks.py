"""What a reader should know about a fit: which rows stand out, and what its intervals rest on."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from srlib.engine import residuals
from srlib.engine.assembled import Assembled
from srlib.engine.dispersion import mean_ratio
from srlib.engine.joint.paired import Paired
from srlib.engine.joint.vectors import Vectors
from srlib.engine.record import Estimate
from srlib.engine.rivals import REAL_SHARE
from srlib.engine.spreads import are_plain
from srlib.engine.weights import row_weights
from srlib.errors import listing
from srlib.reading.samples import Sample
from srlib.results.residual_checks import residual_notes

LOW_WEIGHT = 0.25


def diagnose(fitted: Estimate, labels: pd.Index) -> pd.DataFrame:
    """The table of `Fit.diagnostics`."""
    objective, theta = fitted.objective, fitted.theta
    columns = {}
    if isinstance(objective, Vectors) and objective.family.elliptical:
        squares = 2 * objective.falls(theta)[0]
        residual = residuals.chi_square_score(squares, objective.x.shape[2])
        columns["distance"] = np.sqrt(squares)
        columns["residual"] = np.where(residual == np.inf, np.sqrt(squares), residual)
    elif not objective.model.dim:
        columns["residual"] = residuals.randomised(objective, objective.from_named(fitted.reported))
    elif not isinstance(objective, Vectors):
        columns["residual"] = residuals.of_vectors(objective, theta)
    pulls = objective.row_gradients(theta)[0] @ fitted.joint.A[0]
    if isinstance(objective, Vectors):  # with many parameters, every row is far out in some mixture
        influence = np.abs(pulls / fitted.errors).max(axis=1)
    else:
        influence = np.sqrt(np.abs(np.einsum("ij,ij->i", pulls @ fitted.joint.G[0], pulls)))
    columns |= {"weight": row_weights(objective, theta), "influence": influence}
    if main := objective.main:
        spread = 1.0 if main.spread is None else main.spread
        columns["predictor"] = objective.predictor(theta)[0] * spread
        columns["leverage"] = objective.leverage(theta)
    return pd.DataFrame(columns, labels)


def outlying(rows: pd.DataFrame) -> np.ndarray:
    """Which rows were set aside, lie further out than so many rows should, or pull hard."""
    far = np.abs(rows.get("residual", 0)) > max(2.5, -ndtri(0.1 / len(rows)))
    far &= rows.get("residual", 0) > 0 if "distance" in rows else True
    return (far | (rows["weight"] < LOW_WEIGHT) | (rows["influence"] > 1)).to_numpy()


def source(fitted: Estimate, alpha: float) -> str:
    """Say which information the intervals come from."""
    if fitted.at_boundary:
        return (
            "The estimate is on the edge of the parameter space, where standard errors do not "
            "hold. Use posterior() for intervals."
        )
    text = f"{100 * (1 - alpha):g}% intervals, from the {fitted.information} information"
    if fitted.groups is not None and fitted.information != "serial":
        text += f" for {fitted.groups.max() + 1:,} groups"
    if np.isfinite(fitted.df[0]).all():
        ends = dict.fromkeys(f"{df:,.0f}" for df in (fitted.df[0].min(), fitted.df[0].max()))
        text += f", with {' to '.join(ends)} degrees of freedom"
    return text + "."


def remarks(fitted: Estimate, sample: Sample) -> list[str]:
    """Sentences on what the fit did with the rows, and on what its residuals show."""
    weights, dropped = (
        pd.Series(row_weights(fitted.objective, fitted.theta), sample.labels),
        sample.dropped,
    )
    notes = [
        f"Rows left out because of missing values: {dropped:,}." if dropped else None,
        _binary(fitted, sample),
        _low_weights(weights.iloc[sample.first]) if fitted.objective.loss.discounts else None,
        _gamma(fitted),
        _covariate_weights(fitted),
        _dispersion(fitted),
        _spreads(fitted, weights.index),
        _rival(fitted),
        _lone_rows(fitted, weights),
        _centres(fitted),
        _dominant_rows(fitted, sample.labels),
        _row_order(fitted),
        _variance_components(fitted),
    ]
    # These checks take the rows to be independent.
    dependent = isinstance(fitted.objective, Paired) or fitted.information == "serial"
    if not (fitted.at_boundary or dependent):
        in_order = not {"groups", "freq_weights"} & sample.extras.keys()
        notes += residual_notes(fitted, serial=in_order)
    return [note for note in notes if note]


def _centres(fitted: Estimate) -> str | None:
    if not isinstance(fitted.objective, Assembled) or fitted.at_boundary:
        return None
    if (largest := np.abs((fitted.restored - fitted.named) / fitted.errors).max()) < 0.05:
        return None
    method = "simulation" if isinstance(fitted.objective, Paired) else "the jackknife"
    return f"The intervals allow for a bias of up to {largest:.2f} standard errors, by {method}."


def _dominant_rows(fitted: Estimate, labels: pd.Index) -> str | None:
    """Under a score that discounts no row, one that gives most of a variance leaves it few df."""
    objective = fitted.objective
    if not isinstance(objective, Vectors) or objective.loss.discounts or not fitted.df.min() < 5:
        return None
    shares = np.square(objective.row_gradients(fitted.theta)[0] @ fitted.sandwich.A[0])
    shares /= shares.sum(axis=0)
    row, j = np.unravel_index(np.nan_to_num(shares).argmax(), shares.shape)
    return (
        f"Row {_label(labels[row])} alone makes {100 * shares[row, j]:.0f}% of the rows' variance "
        f"of {objective.names[j]}. This score is not robust, so a wrong value there would move it."
    ) * bool(shares[row, j] > 0.5)


def _row_order(fitted: Estimate) -> str | None:
    if not (isinstance(fitted.objective, Paired) and fitted.objective.family.structure == "series"):
        return None
    in_order = (np.diff(fitted.objective.arrangement.places) > 0).all()
    return "The series runs in the order of the rows." if in_order else None


def _variance_components(fitted: Estimate) -> str | None:
    objective = fitted.objective
    if not (isinstance(objective, Paired) and objective.replicated):
        return None
    sigma, rho = (objective.values(fitted.theta)[name].item() for name in ("sigma", "rho"))
    if rho < 0:
        return "Rho is negative: the groups' means vary less than independent rows' would."
    return (
        f"Sigma and rho make the standard deviation {sigma * np.sqrt(rho):.3g} between groups and "
        f"{sigma * np.sqrt(1 - rho):.3g} within them."
    )


def _binary(fitted: Estimate, sample: Sample) -> str | None:
    if fitted.model.support.discrete or not ((sample.x == 0) | (sample.x == 1)).all():
        return None
    cure = "Ising()" if fitted.model.dim else "Binomial()"
    return f"Every response is 0 or 1, yet the model is continuous. {cure} is the one for that."


def _low_weights(weights: pd.Series) -> str:
    low = weights[weights < LOW_WEIGHT].round(2).sort_values(kind="stable")
    low = low.clip(upper=LOW_WEIGHT - 0.01)  # or rounding could seem to reach the threshold
    rows = [f"{_label(label)} ({weight:.2f})" for label, weight in low.iloc[:10].items()]
    more = f" and {len(low) - 10:,} more" if len(low) > 10 else ""
    listed = f"row{'s' * (len(low) > 1)} {', '.join(rows)}{more}" if rows else "no row"
    return f"Weight below {LOW_WEIGHT}: {listed}."


def _gamma(fitted: Estimate) -> str | None:
    ladder, choice = fitted.ladder, fitted.choice
    if not (ladder and choice):
        return None
    if not fitted.by_default:
        return f"The estimated mean squared error is least at gamma = {1 + choice.alpha[0]:g}."
    efficient, disagreement = f"{1 + ladder.bottom[0]:.4f}", choice.disagreement[0]
    if choice.alpha[0] < ladder.bottom[0]:
        return f"The start led to no regular minimum at gamma = {efficient}, so a lower one serves."
    if not choice.height[0] > 0:
        if choice.jump is None or choice.jump[0] < 0.4:
            return None
        return (
            "At a higher gamma the fit moves abruptly to a rival minimum, though by no more than "
            "chance allows."
        )
    raised = choice.alpha[0] > ladder.bottom[0]
    done = f"Gamma was raised from {efficient}" if raised else "The efficient fit was left"
    if not disagreement > 1:
        return f"{done}, at or near which no minimum holds."
    return (
        f"{done}: the fit there disagrees with a more robust one, by {disagreement:,.1f} times "
        "what chance allows."
    )


def _covariate_weights(fitted: Estimate) -> str | None:
    ladder, choice = fitted.ladder, fitted.choice
    weights = ladder.scored(choice.alpha, choice.height).weights if ladder and choice else None
    if weights is None or not (count := int((weights < 0.9).sum())):
        return None
    return (
        f"For {count:,} row{'s' * (count > 1)} with far-out covariates, the weight is also "
        f"multiplied by a factor from {weights.min():.2f} to 0.9."
    )


def _dispersion(fitted: Estimate) -> str | None:
    objective = fitted.objective
    if (ratio := mean_ratio(objective, fitted.theta)[0]) < 1.005:
        return None
    family = "beta-binomial" if objective.known else "negative binomial"
    # The Pearson statistic of a clean sample would seldom be this large.
    spare = max(objective.n - max(objective.p, 1), 1)
    verb = "are over-dispersed. They are" if chdtrc(spare, ratio * spare) < 0.001 else "are"
    return (
        f"The counts {verb} fitted as {family}, with on average {ratio:,.2f} times the "
        f"{fitted.model.name} variance."
    )


def _spreads(fitted: Estimate, labels: pd.Index) -> str | None:
    if not fitted.spreads:
        return None
    spread = fitted.objective.fixed["relative_spread"][0]
    if not (wide := spread > 1.05).any():
        return None
    finding = "The residuals are larger in some levels, perhaps by chance,"
    if are_plain(fitted.objective, fitted.theta):
        finding = "The residuals' spread is unequal between levels,"
    return (
        f"{finding} so {wide.sum():,} rows are fitted with a wider spread: up to "
        f"{spread.max():.2f} times the others', at the level of row "
        f"{_label(labels[spread.round(9).argmax()])}."
    )


def _rival(fitted: Estimate) -> str | None:
    if not fitted.rival.found[0]:
        return None
    if competes(fitted):
        start = "high-breakdown start" if fitted.asked is None else "start that was given"
        return (
            "The score has a competing minimum, shown as the rival. The estimate is the minimum "
            f"that is reached from the {start}."
        )
    return "The score has a rival minimum, with under 2% of the mass about the two: see rivals."


def competes(fitted: Estimate) -> bool:
    """Whether a rival minimum is about as good as the estimate, or better."""
    return bool(fitted.rival_share[0] > REAL_SHARE)


def _lone_rows(fitted: Estimate, weights: pd.Series) -> str | None:
    design, labels, counts = (
        fitted.objective.design,
        weights.index,
        weights.to_numpy() > LOW_WEIGHT,
    )
    if not design or not (alone := np.flatnonzero((design.leverage > 1 - 1e-8) & counts)).size:
        return None
    rows = ", ".join(map(_label, labels[alone[:8]])) + " and others" * (len(alone) > 8)
    return (
        f"{'Each of rows' if len(alone) > 1 else 'Row'} {rows} has leverage 1, as a level with one "
        "row does. It is fitted exactly, so nothing can show it to be wrong."
    )


def _label(label: object) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_label, label))})"
    return listing([label]) if isinstance(label, str) else str(label)
