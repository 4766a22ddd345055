"""Whether the default posterior exists, and depends on its region, where the paper's is improper.

The settings are those of Figures 3 and 6 of Giummolè et al., and small normal samples under the
default Tsallis score, with 200 samples each. Each sample is
fitted with the default information and sampled by emcee with the default arguments. The region's
half-widths are then tripled in the calibration's coordinates, and the 95% limits on both regions
are found by the midpoint rule on one grid, which owes nothing to the search that chose the region.

The table counts the samples that failed, whose estimate was on an edge (or, for rho, not positive),
and in which the reference prior was changed. The largest move is that of any limit in any sample,
as a percentage of its interval's width; the promise is at most 2. An argument sets the number of
samples.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import srlib as sr

SAMPLES = 200
FAR = 30.0  # a log or a logit this far from the estimate stands for the edge


def directions(n, kappa):
    options = {"score": sr.Hyvarinen(), "fixed": {"mu": 0}}
    return lambda rng: sr.fit(sr.VonMises(), rng.vonmises(0, kappa, n), **options)


def clusters(rng):
    x = rng.multivariate_normal(np.zeros(4), 0.5 * (0.9 * np.eye(4) + 0.1), 10, method="cholesky")
    return sr.fit(sr.EquicorrelatedNormal(4), x)


SETTINGS = {
    "von Mises, n = 10, κ = 1": directions(10, 1.0),
    "von Mises, n = 50, κ = 0.5": directions(50, 0.5),
    "pairwise, n = 10, q = 4, ρ = 0.1": clusters,
    "normal, Tsallis, n = 5": lambda rng: sr.fit(sr.Normal(), rng.normal(size=5)),
    "normal, Tsallis, n = 10": lambda rng: sr.fit(sr.Normal(), rng.normal(size=10)),
}


@np.errstate(all="ignore")
def move_on_tripling(post):
    """The largest shift of a 95% limit, over the width of its interval."""
    kernel, prior = post._target.calibration, post._target.prior
    objective, chart, region = kernel.objective, kernel.objective.chart, post.region.to_numpy().T
    centre = kernel.coordinates.to_line(kernel.estimate)
    tripled = kernel.coordinates.from_line(
        centre + 3 * (kernel.coordinates.to_line(region) - centre)
    )
    points = chart.to_line(post.draws.to_numpy())
    middle, scale = np.median(points, axis=0), points.std(axis=0)
    reach = np.where(chart.bounded, FAR, np.inf)
    inner, outer = (
        np.clip(chart.to_line(np.clip(box, chart.low, chart.high)), middle - reach, middle + reach)
        for box in (region, tripled)
    )
    steps = np.linspace(*np.arcsinh((outer - middle) / scale), 2000 if len(middle) == 1 else 56)
    edges = np.sort(np.vstack([middle + scale * np.sinh(steps), inner]), axis=0).T
    grid = np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2, indexing="ij"), axis=-1)
    theta = chart.from_line(grid.reshape(-1, len(middle)))
    taper = post._target.taper
    height = taper.log_kernel(kernel, theta) if taper else kernel.log_kernel(theta)
    height = np.nan_to_num(height + prior.in_parameters(objective, theta), nan=-np.inf)
    volume = np.prod(np.meshgrid(*np.diff(edges), indexing="ij"), axis=0) * chart.slope(grid).prod(
        -1
    )
    mass = np.exp(height - height.max()).reshape(volume.shape) * volume
    inside = ((grid >= inner[0]) & (grid <= inner[1])).all(axis=-1)
    moves = []
    for j, domain in enumerate(chart.domains):
        limits = []
        for part in (mass * inside, mass):
            below = np.r_[0, np.moveaxis(part, j, 0).reshape(len(part), -1).sum(axis=1).cumsum()]
            limits.append(domain.from_line(np.interp([0.025, 0.975], below / below[-1], edges[j])))
        moves.append(np.abs(limits[1] - limits[0]).max() / np.ptp(limits[0]))
    return max(moves)


def study(key, fit_of, samples):
    counts, moves = {"Samples": samples, "Failed": 0, "At an edge": 0, "Prior changed": 0}, []
    for index in range(samples):
        rng = np.random.default_rng([key, index])
        try:
            fit = fit_of(rng)
            post = fit.posterior(rng=rng)
        except sr.InferenceError as error:
            print(f"sample {index}: {error}")
            counts["Failed"] += 1
            continue
        counts["At an edge"] += fit.at_boundary or fit.params.get("rho", 1) <= 0
        counts["Prior changed"] += bool(post._target.prior.notes)
        moves.append(move_on_tripling(post))
        if not moves[-1] <= 0.02:
            print(f"sample {index}: a limit moved by {moves[-1]:.1%}")
    return counts | {"Largest move (%)": round(100 * np.max(moves), 2)}


def main():
    samples = int(sys.argv[1]) if sys.argv[1:] else SAMPLES
    rows = [study(key, fit_of, samples) for key, fit_of in enumerate(SETTINGS.values())]
    table = pd.DataFrame(rows, pd.Index(SETTINGS, name="Setting"))
    print(table.to_string())
    table.to_csv(Path(__file__).parent / "results" / "posterior_regions.csv")


if __name__ == "__main__":
    main()
