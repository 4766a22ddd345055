"""Do tests of terms, simultaneous pairs, derived intervals, regions and `compare` hold up?

Every sample goes through the public calls with their defaults, and one that is refused counts
against srlib. Outliers are a tenth of the rows, at random, moved up by 10 standard deviations.
``share`` is of rejections, of coverage, or of right choices; ``peer`` is the same for the classical
F test, Tukey's method, the delta method or AIC.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
from _studies import percent, run
from scipy.special import expit

import srlib as sr

CLASSICAL = {"score": sr.LogScore(), "information": "expected"}
LAYOUTS = {"1 x 4": (1, 4), "1 x 8": (1, 8), "2 x 3": (2, 3)}


def errors(n, outliers, rng):
    return rng.normal(size=n) + 10 * outliers * (rng.permutation(n) < round(n / 10))


def cells(layout, outliers, rng, effect=0.0):
    """Five rows in each cell. The means of b's levels run evenly from 0 to ``effect``."""
    a, b, _ = np.indices((*LAYOUTS[layout], 5)).reshape(3, -1)
    data = pd.DataFrame({"a": a, "b": b, "y": effect * b / b.max() + errors(len(a), outliers, rng)})
    data = data.astype({"a": "category", "b": "category"})
    formula = "y ~ a * b" if a.any() else "y ~ b"
    return (sr.regress(formula, data, **options) for options in ({}, CLASSICAL))


def levels(layout):
    def trial(outliers, rng):
        found = {}
        for fit in cells(layout, outliers, rng):
            pvalues = {f"anova, {term}": p for term, p in fit.anova()["pvalue"].items()}
            pvalues["all pairs"] = fit.means("b", pairs=True)["pvalue"].min()
            for what, pvalue in pvalues.items():
                found.setdefault(f"Level, {layout}: {what}", []).append(pvalue < 0.05)
        return found

    return trial


def power(effect):
    def trial(outliers, rng):
        fits = cells("2 x 3", outliers, rng, effect)
        return [fit.anova().loc["b", "pvalue"] < 0.05 for fit in fits]

    return trial


def covered(fit, expression, truth):
    estimate, se, lower, upper, _ = fit.derive(expression).iloc[0]
    return lower <= truth <= upper, abs(estimate - truth) < 1.96 * se


def ed50(trials, n):
    def trial(_, rng):
        dose = np.linspace(0, 4, n)
        data = {"dose": dose, "y": rng.binomial(trials, expit(1.2 * (dose - 2.5)))}
        return covered(
            sr.regress("y ~ dose", data, model=sr.Binomial(trials)), "-Intercept / dose", 2.5
        )

    return trial


def on_a_line(expression, truth):
    def trial(outliers, rng):
        x = rng.normal(size=30)
        return covered(
            sr.regress("y ~ x", {"x": x, "y": 2 + x + errors(30, outliers, rng)}), expression, truth
        )

    return trial


def curve_ratio(outliers, rng):
    u = np.linspace(0.2, 5, 30)
    data = {"u": u, "y": 20 * u / (1 + u) + errors(30, outliers, rng)}
    fit = sr.regress("y ~ V * u / (K + u)", data, params={"V": "real", "K": "positive"})
    return covered(fit, "V / K", 20)


def region(truth):
    def trial(outliers, rng):
        from matplotlib.path import Path

        x = rng.normal(size=30)
        fit = sr.regress("y ~ x", {"x": x, "y": 2 + x + errors(30, outliers, rng)})
        return Path(fit.conf_region(list(truth))).contains_point(list(truth.values())), np.nan

    return trial


def choice(n):
    """The second of four nested regressions is true."""

    def trial(outliers, rng):
        data = pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("x")
        data["y"] = data["x0"] + 0.7 * data["x1"] + errors(n, outliers, rng)
        formulas = ["y ~ " + " + ".join(data.columns[:j]) for j in range(1, 5)]
        return [
            sr.compare({j: sr.regress(f, data, **options) for j, f in enumerate(formulas)}).index[0]
            == 1
            for options in ({}, CLASSICAL)
        ]

    return trial


TRIALS = {f"Level, {layout}": levels(layout) for layout in LAYOUTS}
TRIALS |= {f"Power of anova, {size} sd": power(size) for size in (1, 2, 3)}
TRIALS |= {
    "Coverage of an ED50, 8 doses of 10": ed50(10, 8),
    "Coverage of an ED50, 20 doses of 10": ed50(10, 20),
    "Coverage of an ED50, 60 binary rows": ed50(1, 60),
    "Coverage of a line's zero": on_a_line("-Intercept / x", -2),
    "Coverage of a 95th centile": on_a_line("Intercept + 1.645 * sigma", 3.645),
    "Coverage of a curve's V / K": curve_ratio,
    "Coverage of a region, two coefficients": region({"Intercept": 2, "x": 1}),
    "Coverage of a region, slope and sigma": region({"x": 1, "sigma": 1}),
}
TRIALS |= {f"True model chosen, n = {n}": choice(n) for n in (30, 100)}
CELLS = [(name, bad) for name in TRIALS for bad in (False, True) if not (bad and "ED50" in name)]
SAMPLES = {"Level,": 2000, "Coverage": 800, "Power": 400, "True": 400}


def study(name, outliers, rng):
    outcomes, samples = [], SAMPLES[name.split()[0]]
    for _ in range(samples):
        with suppress(sr.InferenceError):
            found = TRIALS[name](outliers, rng)
            outcomes.append(found if isinstance(found, dict) else {name: found})
    rows, refused = [], samples - len(outcomes)
    for question in outcomes[0]:
        share, peer = np.mean([each[question] for each in outcomes], axis=0)
        share = (share * len(outcomes) + refused * name.startswith("Level")) / samples
        row = {"question": question, "outliers": outliers, "samples": samples, "refused": refused}
        rows.append(row | {"share": share, "peer": peer})
    return rows


def for_the_book(table):
    wide = table.pivot_table(["share", "peer"], "question", "outliers", sort=False)
    wide = wide[[(column, bad) for bad in (False, True) for column in ("share", "peer")]]
    wide.columns = ["Clean", "Classical", "Outliers", "Classical, outliers"]
    return percent(wide).replace("nan", "").rename_axis("Per cent")


if __name__ == "__main__":
    run(study, CELLS, "finished_analysis", for_the_book)
