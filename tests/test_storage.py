"""Models, scores, fits and posteriors survive being stored, now and from every released format.

The files in data/stored must never change. After a change of format, add new ones beside them with
``python -m tests.test_storage``.
"""

import copy
import json
import pickle
import pickletools
import subprocess
import sys
from datetime import timedelta, timezone
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

import srlib as sr
from srlib import storage

STORED = Path(__file__).parent / "data" / "stored"


def table(n=60):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": rng.uniform(1, 5, n), "g": rng.choice(list("abc"), n)})
    data["y"] = data["x"] + rng.normal(size=n) * np.where(data["g"] == "c", 5, 1)
    data["z"] = data["x"] + rng.normal(size=n) + 6 * (data.index < 12)
    data["n"], data["size"] = rng.integers(5, 15, n), rng.gamma(2, data["x"])
    data["count"] = rng.negative_binomial(2, 2 / (2 + data["x"] * data["n"]))
    data["hits"], data["secret"] = rng.binomial(data["n"], data["x"] / 6), "never stored"
    data.loc[30, "x"] = np.nan
    return data


def rayleigh():
    return sr.Model(
        lambda x, s: sp.log(x / s**2) - x**2 / (2 * s**2),
        params={"s": "positive"},
        support="positive",
        linear=("s", "log"),
        peak=lambda s: -sp.log(s) - sp.S.Half,
        name="Rayleigh",
    )


def independent():
    return sr.Model(
        lambda x, rate: -rate.dot(x),
        params={"rate": "positive vector"},
        support="positive",
        normalised=False,
    )


def poles():
    return stats.vonmises_fisher([0.6, 0, -0.8], 20).rvs(30, random_state=1)


def with_a_function():
    def squashed(x):
        return np.tanh(x / unit)

    unit, knots = 3, np.array([2.0, 4.0])  # noqa: F841
    return sr.regress("y ~ squashed(x) + bs(x, knots=knots, degree=1)", table())


class Spherical(sr.Score):
    def loss(self, log_density, x, integral):
        return -sp.exp(log_density) / sp.sqrt(integral(sp.exp(2 * log_density)))


PORTABLE = {
    "sample": lambda: sr.fit(sr.Normal(), sr.datasets.newcomb()["time"]),
    "raised": lambda: sr.regress("z ~ np.log(x)", table()),
    "spreads": lambda: sr.regress("y ~ x + g", table()),
    "counts": lambda: sr.regress(
        "count ~ x", table(), model=sr.Poisson(), offset=np.log(table()["n"])
    ),
    "trials": lambda: sr.regress(
        "hits ~ x", table(), model=sr.Binomial("n"), groups="g", fixed={"Intercept": -2}
    ),
    "own": lambda: sr.regress("size ~ x", table(), model=rayleigh(), freq_weights="n"),
    "curve": lambda: sr.regress(
        ["size ~ a * x**b", "sigma ~ x"],
        table(),
        params={"a": "positive", "b": "real"},
        start={"b": 1},
    ),
    "pairs": lambda: sr.fit(
        sr.EquicorrelatedNormal(3),
        poles(),
        score=2 * sr.Pairwise(sr.Tsallis(1.2)),
        information="expected",
    ),
    "direction": lambda: sr.fit(sr.VonMisesFisher(3), poles()),
    "graph": lambda: sr.fit(sr.GaussianGraph(), sr.datasets.marks().iloc[:, :4]),
    "scatter": lambda: sr.fit(sr.MultivariateNormal(), np.log(sr.datasets.animals())),
    "arrays": lambda: sr.fit(independent(), sr.datasets.marks(), fixed={"rate[ALG]": 0.02}),
    "clusters": lambda: sr.regress("y ~ x", table(), model=sr.RandomIntercept(), groups="g"),
    "serial": lambda: sr.regress("y ~ x", table(), time=np.arange(60)),
    "field": lambda: sr.regress(
        "np.log(zinc) ~ 1", sr.datasets.meuse()[:60], model=sr.GaussianField(["x", "y"])
    ),
}
FITS = PORTABLE | {
    "function": with_a_function,
    "auto": lambda: sr.regress("z ~ x", table(), score=sr.Tsallis("auto"), var_weights="n"),
    "rival": lambda: sr.regress(
        "`log.light` ~ `log.Te`", sr.datasets.stars_cyg(), score=sr.Tsallis(1.25)
    ),
    "gamma": lambda: sr.regress(
        "size ~ . - n", table()[["size", "x", "n"]], model=sr.Gamma(), var_weights="n"
    ),
    "score": lambda: sr.fit(sr.Normal(), table()["y"], score=Spherical()),
    "bregman": lambda: sr.fit(sr.StudentT(4), table()["y"], score=sr.Bregman(lambda p: p**1.5)),
    "coded": lambda: sr.regress("y ~ x + n", table().fillna({"x": 999_999})),
    "held": lambda: sr.fit(
        sr.VonMisesFisher(3), poles(), fixed={"mu_1": 0.6, "mu_2": 0, "mu_3": -0.8}
    ),
}
POSTERIORS = {
    "raised": {},
    "sample": {"prior": {"mu": stats.norm(25, 2)}},
    "direction": {},
    "graph": {},
}


def answers(result):
    """What a user can ask of a model, a fit or a posterior, as lists of numbers."""
    if isinstance(result, sr.Model):
        return {"logpdf": result.logpdf(np.array([0.5, 2.0]), {"s": 1.5}).tolist()}
    if isinstance(result, sr.Posterior):
        found = {"draws": result.draws[::50], "interval": result.interval(), "ess": result.ess}
        found |= {"C": result.C, "region": result.region, "weight": result.weight}
        found["logpdf"] = np.diff(result.logpdf(result.draws[::50]))
    else:
        found = {"params": result.params, "cov": result.cov_params(), "weights": result.weights}
        found |= {
            "rivals": result.rivals,
            "total": result.total_score,
            "gamma": result.score.gamma or 0,
        }
        found |= {"rows": [result.nobs, result.dropped], "dispersion": result.dispersion}
        if result.formula:
            found["predict"] = result.predict()
    return {key: np.ravel(np.asarray(value, dtype=float)).tolist() for key, value in found.items()}


def assert_same(found, expected, tolerance):
    assert list(found) == list(expected)
    for key, values in expected.items():
        size = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(initial=0)
        assert_allclose(found[key], values, tolerance, tolerance * size, err_msg=key)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_comes_back_whole(name, monkeypatch):
    fit = FITS[name]()
    stored = pickle.dumps(fit)
    with monkeypatch.context() as patch:  # a later release's search might end elsewhere
        patch.setattr("srlib.fitting.fit_one", None)
        copies = pickle.loads(stored), copy.deepcopy(fit)
    assert b"secret" not in stored
    for again in copies:
        assert_same(answers(again), answers(fit), 1e-9)
    assert str(again.summary()) == str(fit.summary())
    if fit.formula:
        new, offset = table()[3:6].assign(**{"log.Te": 4.4}), 0.0 if name == "counts" else None
        assert_allclose(*(each.predict(new, offset=offset) for each in (again, fit)), 1e-9)
    if name in ("raised", "counts", "spreads", "auto"):
        assert_allclose(*(each.monitor([1.3, fit.score.gamma]) for each in (again, fit)), 1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *POSTERIORS.items(),
        ("held", {}),
        ("sample", {"prior": lambda mu, sigma: -np.log(sigma), "bounds": {"mu": (27, 40)}}),
        ("sample", {"prior": sr.Sequential(["mu", "sigma"]), "calibration": "bootstrap"}),
    ],
)
def test_a_posterior_comes_back_whole(name, options, tmp_path):
    post = FITS[name]().posterior(ess=200, **options)
    joblib.dump(post, tmp_path / "post.gz")
    for again in (joblib.load(tmp_path / "post.gz"), copy.deepcopy(post)):
        assert again.draws.equals(post.draws)
        assert_same(answers(again), answers(post), 1e-7)
        assert str(again) == str(post)


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020-01-01", periods=60, tz="Europe/Rome", name="day"),
        pd.period_range("2020-01", periods=60, freq="M"),
        pd.MultiIndex.from_product([list("abc"), range(20)], names=["site", None]),
        pd.Index([f"row {j // 2}" for j in range(60)]),
        pd.interval_range(0, 60),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_and_types_are_kept_without_pandas_own_pickles(labels):
    data = table().astype({"n": "Int64"}).set_axis(labels)
    data["band"], data["flag"] = (
        pd.cut(data["size"], [0, 3, 6, 99]),
        (data["n"] > 9).astype("boolean"),
    )
    data["when"] = pd.date_range("2021-01-01", periods=60)
    data.iloc[3, data.columns.get_indexer(["n", "g", "band", "flag"])] = None
    fit = sr.regress("y ~ n + g + band + flag + I(when.dt.day)", data)
    stored = pickle.dumps(fit)
    assert pickle.loads(stored).diagnostics().equals(fit.diagnostics())
    assert b"pandas" not in stored


def test_arrow_and_sparse_types_and_an_own_time_zone_come_back():
    data = table().astype({"g": "category"}).assign(cost=lambda rows: rows["size"].round(2))
    data = pa.Table.from_pandas(data).to_pandas(types_mapper=pd.ArrowDtype)
    data["cost"] = data["cost"].astype(pd.ArrowDtype(pa.decimal128(9, 2)))
    data["rare"] = pd.arrays.SparseArray(1.0 * (np.arange(60) % 5 == 0), fill_value=0)
    data.index = pd.date_range("2020-01-01", periods=60, tz=timezone(timedelta(hours=1), "home"))
    fit = sr.regress("y ~ x + g + cost + rare + C(n % 2)", data)
    assert pickle.loads(pickle.dumps(fit)).diagnostics().equals(fit.diagnostics())


def test_a_change_to_the_caller_s_variables_never_reaches_a_stored_fit():
    def shifted(x):
        return np.log(x + knots[0])

    knots = [2.0]
    spline = sr.regress("y ~ bs(x, knots=knots)", table())
    own = sr.regress("y ~ shifted(x)", table())
    knots[0] = 3.0
    assert_allclose(copy.deepcopy(spline).predict(), spline.predict())
    with pytest.raises(sr.InferenceError, match="has changed"):
        pickle.dumps(own)


def test_a_function_that_only_shares_a_word_with_the_formula_is_not_stored():
    def log():
        return "secret"

    x = log  # noqa: F841
    assert b"secret" not in pickle.dumps(sr.regress("y ~ np.log(x)", table()))


def test_built_in_models_and_scores_come_back_as_themselves():
    for model in (sr.Normal(), sr.Binomial(5), sr.VonMises(degrees=True), sr.VonMisesFisher(3)):
        assert pickle.loads(pickle.dumps(model)) is copy.deepcopy(model) is model
    scores = [sr.Tsallis(), sr.Tsallis("auto"), sr.Tsallis(1.3, log_scale=True), sr.CRPS()]
    scores += [sr.Composite([(0,), sr.Block([1], given=[0], score=sr.Hyvarinen(None))])]
    assert pickle.loads(pickle.dumps(scores)) == scores


def test_a_fit_with_local_functions_opens_in_another_process():
    model = sr.Model(
        lambda x, rate: sp.log(rate) - rate * x,
        params={"rate": "positive"},
        support="positive",
        sample=lambda rng, size, rate: rng.exponential(size=size) / rate,
    )
    fits = with_a_function(), sr.fit(model, table()["size"])
    script = "import pickle, sys; print([str(f) for f in pickle.load(sys.stdin.buffer)])"
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(fits), capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == str(list(map(str, fits)))


def test_another_python_s_bytecode_is_never_run(monkeypatch):
    model = sr.Model(
        lambda x, m: -((x - m) ** 2),
        params={"m": "real"},
        normalised=False,
        start=lambda x: {"m": x[:, 0]},
    )
    stored = pickle.dumps(model), pickle.dumps(with_a_function())
    monkeypatch.setattr(storage.values, "_PYTHON", "4.0")
    assert pickle.loads(stored[0]).start is None
    with pytest.raises(sr.InferenceError, match="stored under Python 3"):
        pickle.loads(stored[1])


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        stored = pickle.dumps(FITS["sample"]())
    with pytest.raises(sr.InferenceError, match="by a newer srlib"):
        pickle.loads(stored)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
def test_every_released_format_opens_whole(path):
    stored, expected = path.read_bytes(), json.loads(path.with_suffix(".json").read_text())
    words = {word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)}
    assert {word for word in words if word.startswith("srlib")} == {"srlib.storage"}
    found = pickle.loads(stored)
    assert list(found) == list(expected)
    for name, result in found.items():
        assert_same(answers(result), expected[name], 1e-5)


def test_the_current_format_has_its_files():
    assert (STORED / f"format-{storage.FORMAT}.pickle").exists()


if __name__ == "__main__":
    results = {"model": rayleigh()} | {name: make() for name, make in PORTABLE.items()}
    for name, options in POSTERIORS.items():
        results[f"{name} posterior"] = results[name].posterior(ess=100, rng=1, **options)
    with (path := STORED / f"format-{storage.FORMAT}.pickle").open("xb") as file:
        pickle.dump(results, file, protocol=5)
    lines = (f"{json.dumps(name)}: {json.dumps(answers(each))}" for name, each in results.items())
    path.with_suffix(".json").write_text("{" + ",\n".join(lines) + "}\n")
