"""Each public call on a small and a large sample, beside a peer where one computes the same.

Times are CPU seconds on one core, after a first call on the small sample has compiled the score.
The regressions have five covariates. The script stops unless a peer's estimates agree with ours.
"""

from _timing import save, seconds

# isort: split
import pickle

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import srlib as sr

SIZES = (50, 100_000)
TERMS = " + ".join(f"x{j}" for j in range(5))
LOG = {"score": sr.LogScore(), "information": "expected"}


def work(n):
    """Each feature's name and call, and the name and call of its peer if it has one."""
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("x")
    eta = 0.3 * data.sum(axis=1)
    data = data.assign(
        y=eta + rng.normal(size=n),
        counts=rng.poisson(np.exp(1 + eta)),
        hit=rng.binomial(1, 1 / (1 + np.exp(-eta))),
        size=rng.gamma(3, np.exp(eta) / 3),
        group=np.arange(n) // 5,
    )
    angles, clusters = rng.vonmises(1, 3, n), rng.normal(size=(n, 5)) + rng.normal(size=(n, 1))
    heavy, maxima = rng.standard_t(4, n), rng.gumbel(size=n)
    fit = sr.regress(f"y ~ {TERMS}", data)
    factor = sr.regress(f"y ~ {TERMS} + C(level)", data.assign(level=np.arange(n) % 5))

    single = sr.fit(sr.VonMises(), angles, score=sr.Hyvarinen(), fixed={"mu": 0})
    design, theta = data.iloc[:, :5], fit.params.drop("Intercept").to_dict()
    directions = stats.vonmises_fisher([0, 0, 1], 5).rvs(n, random_state=rng)
    post, curve = fit.posterior(rng=1, ess=1000), {"a": "positive", "b": "real"}
    data["spread"] = rng.poisson(3 * data["size"])
    sites = rng.random((min(n, 2000), 2))
    field = np.sin(5 * sites).sum(axis=1) + rng.normal(size=len(sites)) / 3

    def glm(response, model, family, **options):
        formula = f"{response} ~ {TERMS}"
        return (
            lambda: sr.regress(formula, data, model=model, **(LOG | options)).params[:6],
            "statsmodels GLM",
            lambda: smf.glm(formula, data, family=family).fit(**peer_options(options)).params,
        )

    def peer_options(options):
        return {"cov_type": "cluster", "cov_kwds": {"groups": data["group"]}} if options else {}

    def robust(response, model):
        return (lambda: sr.regress(f"{response} ~ {TERMS}", data, model=model),)

    grouped = {"groups": "group", "information": "empirical"}
    return {
        "Poisson regression, log score": glm("counts", sr.Poisson(), sm.families.Poisson()),
        "The same with groups": glm("counts", sr.Poisson(), sm.families.Poisson(), **grouped),
        "Logistic regression, log score": glm("hit", sr.Binomial(), sm.families.Binomial()),
        "Student t, log score": (
            lambda: sr.fit(sr.StudentT(4), heavy, **LOG).params,
            "SciPy",
            lambda: stats.t.fit(heavy, f0=4)[1:],
        ),
        "Gumbel, log score": (
            lambda: sr.fit(sr.Gumbel(), maxima, **LOG).params,
            "SciPy",
            lambda: stats.gumbel_r.fit(maxima),
        ),
        "Robust normal regression": robust("y", sr.Normal()),
        "Robust Poisson regression": robust("counts", sr.Poisson()),
        "Robust gamma regression": robust("size", sr.Gamma()),
        "von Mises, Hyvärinen": (lambda: sr.fit(sr.VonMises(), angles, score=sr.Hyvarinen()),),
        "von Mises-Fisher": (lambda: sr.fit(sr.VonMisesFisher(3), directions),),
        "Pairwise, clusters of 5": (lambda: sr.fit(sr.EquicorrelatedNormal(5), clusters),),
        "Tsallis('auto')": (lambda: sr.regress(f"y ~ {TERMS}", data, score=sr.Tsallis("auto")),),
        "A formula for sigma": (lambda: sr.regress([f"y ~ {TERMS}", "sigma ~ x0"], data),),
        "A nonlinear mean": (lambda: sr.regress("size ~ a * exp(b * x0)", data, params=curve),),
        "Robust negative binomial regression": robust("spread", sr.NegativeBinomial()),
        "Robust Weibull regression": robust("size", sr.Weibull()),
        "Robust GEV": (lambda: sr.fit(sr.GEV(), maxima),),
        "CRPS": (lambda: sr.fit(sr.Normal(), heavy, score=sr.CRPS()),),
        "time=": (lambda: sr.regress(f"y ~ {TERMS}", data, time=np.arange(n)),),
        "RandomIntercept": (
            lambda: sr.regress(f"y ~ {TERMS}", data, model=sr.RandomIntercept(), groups="group"),
        ),
        "AR1": (lambda: sr.fit(sr.AR1(), heavy),),
        "GaussianField, at most 2,000 sites": (lambda: sr.fit(sr.GaussianField(sites), field),),
        "MultivariateNormal, 5 columns": (lambda: sr.fit(sr.MultivariateNormal(), clusters),),
        "GaussianGraph, 5 columns": (lambda: sr.fit(sr.GaussianGraph(), clusters),),
        "Ising, 3 columns": (lambda: sr.fit(sr.Ising(), design.iloc[:, :3] > 0),),
        "SineVonMises, 2 angles": (lambda: sr.fit(sr.SineVonMises(), clusters[:, :2] / 2),),
        "Bingham": (lambda: sr.fit(sr.Bingham(), directions),),
        "conf_int, Wald": (lambda: fit.conf_int(method="wald"),),
        "conf_int": (fit.conf_int,),
        "test": (lambda: fit.test({"x0": 0.3}),),
        "confidence_curve": (lambda: fit.confidence_curve("x0"),),
        "summary": (fit.summary,),
        "anova": (factor.anova,),
        "means, all pairs of 5 levels": (lambda: factor.means("level", pairs=True),),
        "derive, a ratio": (lambda: fit.derive("x0 / sigma"),),
        "conf_region": (lambda: fit.conf_region(["x0", "x1"]),),
        "compare": (lambda: sr.compare({"plain": fit, "factor": factor}),),
        "pickle and unpickle": (lambda: pickle.loads(pickle.dumps(fit)),),
        "predict": (lambda: fit.predict(data),),
        "diagnostics": (fit.diagnostics,),
        "monitor": (fit.monitor,),
        "posterior": (lambda: fit.posterior(rng=1),),
        "predict from a posterior, at most 10,000 rows": (lambda: post.predict(data[:10_000]),),
        "Posterior.simulate, 100 draws": (lambda: post.simulate(draws=100, rng=1),),
        "exact_posterior": (lambda: sr.exact_posterior(single).interval(),),
        "expansion": (lambda: sr.expansion(fit),),
        "information": (lambda: sr.information(fit.model, fit.score, theta, design=design),),
        "higher_order": (
            lambda: sr.higher_order(fit.model, fit.score, theta, design=design).root("x0"),
        ),
    }


def main():
    rows = []
    for n in SIZES:
        for name, (call, *peer) in work(n).items():
            repeats = 3 if n == SIZES[0] else 1
            own = call() if n == SIZES[0] or peer else None
            row = {"work": name, "rows": n, "srlib_seconds": round(seconds(call, repeats), 4)}
            if peer:
                np.testing.assert_allclose(own, peer[1](), atol=1e-3, err_msg=name)
                ratio = seconds(peer[1], repeats) / row["srlib_seconds"]
                row |= {"peer": peer[0], "ratio": round(ratio, 1)}
            rows.append(row)
    save(pd.DataFrame(rows), "feature_speed")


if __name__ == "__main__":
    main()
