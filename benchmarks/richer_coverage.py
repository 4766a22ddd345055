"""Do the defaults hold for formulas on a spread, curves, weights, and further models and scores?

Each setting has 30 rows, with a new design every 100 samples, and is fitted as it is drawn and with
three of its rows replaced by gross outliers. ``least`` and ``most`` are the coverages of the worst
and the best parameter's default 95% interval, and a sample with no estimate counts as a miss.
``moved`` is the largest shift, from the outliers, of a parameter's median estimate, in standard
deviations of the clean estimates; ``likelihood_moved`` is the same for the log score. The default
posterior, by importance sampling, and `predict`'s limits for new responses are tried on fewer.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy as sp
from _studies import covers, percent, run

import srlib as sr
from srlib.bayes.preparation import weighted_draws
from srlib.engine.estimation import estimate
from srlib.inference.methods import statistics
from srlib.inference.profile import Null
from srlib.reading.formulas import read_regression
from srlib.reading.specification import specify_at

N, DESIGNS, BLOCK = 30, 20, 100
WHOLE_FITS = 20  # of each block, these also get a posterior and predictions
LINE = {"Intercept": 1.0, "x": 0.5}


class Setting(NamedTuple):
    """``wild(y)`` gives the outliers that replace some responses."""

    truth: dict
    model: sr.Model = sr.Normal()
    formula: object = "y ~ x"
    score: sr.Score | None = None
    params: dict | None = None
    var_weights: str | None = None
    wild: Callable = lambda y: y + 30
    slow: bool = False  # it then gets half the samples, and fewer posteriors


def curve(formula, truth, **domains):
    params = {name: domains.get(name, "real") for name in truth if name != "sigma"}
    return Setting(truth, formula=formula, params=params)


QUARTIC = sr.Model(
    lambda x, mu, sigma: -(((x - mu) / sigma) ** 4),
    params={"mu": "real", "sigma": "positive"},
    normalised=False,
    linear=("mu", "identity"),
)
NORMAL = Setting(LINE | {"sigma": 1.0})
SETTINGS = {
    "sigma ~ x": Setting(
        LINE | {"sigma_Intercept": 0.0, "sigma_x": 0.4}, formula=["y ~ x", "sigma ~ x"]
    ),
    "two samples, 8 and 24": Setting(
        {"Intercept": 0.0, "few": 0.0, "sigma_Intercept": 0.0, "sigma_few": np.log(3)},
        formula=["y ~ few", "sigma ~ few"],
        wild=lambda y: y + 60,
    ),
    "saturation": curve("y ~ V * u / (K + u)", {"V": 20.0, "K": 1.0, "sigma": 1.0}, K="positive"),
    "decay": curve("y ~ a + b * exp(-c * u)", {"a": 2.0, "b": 15.0, "c": 0.8, "sigma": 1.0}),
    "logistic growth": curve(
        "y ~ top / (1 + exp((mid - u) / s))",
        {"top": 20.0, "mid": 2.5, "s": 0.5, "sigma": 1.0},
        s="positive",
    ),
    "var_weights": NORMAL._replace(var_weights="w"),
    "Gamma, var_weights": Setting(
        LINE | {"shape": 2.0}, sr.Gamma(), var_weights="w", wild=lambda y: 50 * y + 50, slow=True
    ),
    "Gamma, shape 0.4": Setting(LINE | {"shape": 0.4}, sr.Gamma(), wild=lambda y: y + 500),
    "NegativeBinomial": Setting(
        {"Intercept": 2.0, "x": 0.5, "size": 2.0},
        sr.NegativeBinomial(),
        wild=lambda y: y + 500,
        slow=True,
    ),
    "BetaBinomial": Setting(
        {"Intercept": -1.5, "x": 0.3, "rho": 0.1},
        sr.BetaBinomial(40),
        wild=lambda y: 0 * y + 40,
        slow=True,
    ),
    "Weibull": Setting(LINE | {"shape": 2.0}, sr.Weibull(), wild=lambda y: 50 * y + 50),
    "GEV": Setting(
        {"Intercept": 1.0, "sigma": 1.0, "xi": 0.1}, sr.GEV(), "y ~ 1", wild=lambda y: y + 300
    ),
    "GEV, bounded, with a trend": Setting(
        LINE | {"sigma": 1.0, "xi": -0.1}, sr.GEV(), wild=lambda y: y + 300
    ),
    "VonMises": Setting(LINE | {"kappa": 8.0}, sr.VonMises(), wild=lambda y: y + np.pi),
    "Bregman": NORMAL._replace(score=sr.Bregman(lambda p: p * sp.log(p + sp.Rational(1, 50)))),
    "PseudoSpherical(1.25)": NORMAL._replace(score=sr.PseudoSpherical(1.25)),
    "CRPS": NORMAL._replace(score=sr.CRPS()),
    "CRPS, Gumbel": NORMAL._replace(model=sr.Gumbel(), score=sr.CRPS(), slow=True),
    "unnormalised, Tsallis": NORMAL._replace(model=QUARTIC, score=sr.Tsallis()),
}


def covariates(label, rng):
    n = 32 if "two samples" in label else N
    u = 5 * (np.arange(n) + rng.random(n)) / n
    table = {"x": rng.normal(size=n), "u": u, "w": np.exp(rng.normal(size=n))}
    return pd.DataFrame(table).assign(few=1.0 * (np.arange(n) < 8))


def accepted(objective, truth, rng, *, default):
    """The estimates; whether each parameter's true value passes its test; if gamma was raised."""
    fits, size = estimate(objective, default=default, rivals=False), len(objective.x)
    nulls = (Null(fits, np.full((size, 1), j), np.full((size, 1), v)) for j, v in enumerate(truth))
    passed = [np.abs(statistics(null, "auto", rng, 0.05)[0]) <= 1.96 for null in nulls]
    return fits.named, np.transpose(passed), fits.choice.height > 0 if default else np.zeros(size)


def whole_fit(setting, table, truth, new, rng):
    """Whether the posterior covers each parameter, and the share of new responses predicted."""
    options = {key: getattr(setting, key) for key in ("model", "score", "params", "var_weights")}
    try:
        fit = sr.regress(setting.formula, table, **options)
        limits = fit.predict()[["obs_ci_lower", "obs_ci_upper"]].to_numpy()
        credible = weighted_draws(fit._fitted, rng).interval(0.05)
    except sr.InferenceError:
        return np.zeros(len(truth) + 1)
    new = setting.model.support.wrap(new, limits.mean(axis=1))
    return np.r_[covers(credible, truth), covers(limits, new).mean()]


@np.errstate(all="ignore")
def study(label, rng):
    setting, clean, spoiled, plain, whole = SETTINGS[label], [], [], [], []
    model, default = setting.model, setting.score is None
    for _ in range(DESIGNS // (1 + setting.slow)):
        table, extras = covariates(label, rng), {"var_weights": setting.var_weights}
        read = read_regression(
            model, setting.formula, table, setting.params, extras, {}, observed=False
        )
        objective, theta = specify_at(model, setting.score, setting.truth, None, table, 1, read)
        objective, truth = objective.simulate(theta, rng, BLOCK), objective.to_named(theta)[0]
        clean.append(accepted(objective, truth, rng, default=default))
        hit = rng.random(objective.x.shape).argsort(axis=1) < 3
        wild = replace(objective, x=np.where(hit, setting.wild(objective.x), objective.x))
        spoiled.append(accepted(wild.take(slice(BLOCK // 4)), truth, rng, default=default))
        plain.append(
            estimate(wild.take(slice(BLOCK // 4)).scored_by(sr.LogScore()), rivals=False).named
        )
        y = objective.x * (1.0 if objective.main.spread is None else objective.main.spread)
        for i in range(WHOLE_FITS - 5 * setting.slow):
            whole.append(whole_fit(setting, table.assign(y=y[i]), truth, y[-i - 1], rng))
    (named, passed, raised), (moved, survived, _) = (
        map(np.concatenate, zip(*each, strict=True)) for each in (clean, spoiled)
    )

    def shift(estimates):
        gap = np.nanmedian(estimates, axis=0) - np.nanmedian(named, axis=0)
        return np.abs(gap / np.diff(np.nanquantile(named, [0.16, 0.84], axis=0), axis=0) * 2).max()

    coverage, (*credible, predicted) = passed.mean(axis=0), np.mean(whole, axis=0)
    row = {"setting": label, "samples": len(named), "least": coverage.min(), "most": coverage.max()}
    row |= {"each": " ".join(f"{share:.3f}" for share in coverage), "raised": raised.mean()}
    row |= {"failed": np.isnan(named[:, 0]).mean(), "with_outliers": survived.mean(axis=0).min()}
    row |= {"moved": shift(moved), "likelihood_moved": shift(np.concatenate(plain))}
    return row | {"whole_fits": len(whole), "posterior": min(credible), "prediction": predicted}


def for_the_book(table):
    table = table.set_index("setting").rename_axis("Setting")
    shares = percent(table[["least", "most", "posterior", "prediction", "with_outliers"]])
    shown = pd.DataFrame({"CI": shares["least"] + "–" + shares["most"]})
    shown[["Post.", "Pred.", "CI, outliers"]] = shares.iloc[:, 2:]
    shown[["Moved", "Likelihood moved"]] = table[["moved", "likelihood_moved"]].map("{:.1f}".format)
    return shown


if __name__ == "__main__":
    run(study, [(label,) for label in SETTINGS], "richer_coverage", for_the_book)
