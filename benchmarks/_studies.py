"""What the benchmarks of the defaults share: many samples at once through `regress`'s estimator."""

import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TQDM_DISABLE", "1")

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from srlib.engine.estimation import estimate
from srlib.engine.record import Estimate
from srlib.inference.intervals import limits
from srlib.reading.sides import Side
from srlib.reading.specification import specify

RESULTS = Path(__file__).parent / "results"


class Batch(NamedTuple):
    """The default estimates of samples that share a design, and their information."""

    fits: Estimate

    @classmethod
    def of(cls, model, X, y, score=None, information="auto", groups=None):
        names = [f"b{j}" for j in range(X.shape[1])]
        with np.errstate(all="ignore"):
            objective = specify(model, score, y * 1.0, None, [Side(names, X)])
            options = {"default": score is None, "rivals": False, "groups": groups}
            return cls(estimate(objective, None, information, **options))

    def limits(self, j, method="auto"):
        """The 95% limits (samples, 2) of parameter ``j``; NaN where there is no estimate."""
        which = np.full(len(self.fits.theta), j)
        return limits(self.fits, which, 0.05, method, np.random.default_rng(0))[0]

    @property
    def raised(self):
        return self.fits.choice.height > 0


def covers(ends, truth):
    return (ends[..., 0] <= truth) & (truth <= ends[..., 1])


def percent(shares):
    return shares.map(lambda share: f"{100 * share:.1f}")


def run(study, cells, name, for_the_book):
    """Run ``study(*cell, rng)`` for each cell on all cores, and store the rows that it returns.

    A cell's seed depends on its own name alone. Arguments select the cells whose names hold them,
    and then nothing is stored. ``for_the_book`` turns the rows into the table that the book shows.
    """
    chosen = [cell for cell in cells if all(word in repr(cell) for word in sys.argv[1:])]
    seeds = (np.random.default_rng(zlib.crc32(repr(cell).encode())) for cell in chosen)
    calls = (delayed(study)(*cell, rng) for cell, rng in zip(chosen, seeds, strict=True))
    workers = Parallel(int(os.environ.get("JOBS", "-1")), "multiprocessing", batch_size=1)
    found = (rows if isinstance(rows, list) else [rows] for rows in workers(calls))
    table = pd.DataFrame([row for rows in found for row in rows])
    print(table.round(3).to_string(index=False))
    if not sys.argv[1:]:
        table.to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.4f")
        for_the_book(table).to_csv(RESULTS / f"{name}_table.csv")
    return table
