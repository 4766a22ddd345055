"""Set the speed benchmarks' stored results beside their targets, for the book."""

from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results"
STUDIES = {"Table 1": "parabola", "Table 2": "log-gamma", "Table 3": "regression"}


def read(name):
    return pd.read_csv(RESULTS / f"{name}_speed.csv", index_col=0)


def ratio(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def verdict(met):
    return "met" if met else "**missed**"


def write(rows, columns, name):
    table = pd.DataFrame(rows, columns=columns)
    table.to_csv(RESULTS / f"speed_{name}.csv", index=False)
    print(table.to_string(index=False), end="\n\n")


def posteriors():
    for name, row in read("posterior").iterrows():
        targets = (None, 2, 2) if name.startswith("Poisson") else (200, 20, 20)
        pairs = list(
            zip(row[["ratio_emcee", "ratio_numpyro", "ratio_numpyro_dense"]], targets, strict=True)
        )
        cells = [ratio(found) if target else "not run" for found, target in pairs]
        met = all(found >= target for found, target in pairs if target)
        goal = f"{targets[0]} and {targets[1]}" if targets[0] else targets[1]
        yield name.partition(" (")[0], *cells, f"{goal}: {verdict(met)}"


def intervals():
    for name, row in read("interval").iterrows():
        kind, _, case = name.partition(", ")
        work = f"Coverage, {STUDIES[kind]}, {case}" if kind in STUDIES else f"Intervals, {case}"
        target = 100 if kind in STUDIES else 20
        yield work, ratio(row["ratio"]), f"{target}: {verdict(row['ratio'] >= target)}"


def regressions():
    for rows, row in read("regression").iterrows():
        cells, met = ["not run"] * 2, row["memory_ratio"] < 4
        if targets := {10**5: (2, 2), 10**6: (9, 3)}.get(rows):
            found = row[["rlm_ratio", "delicatessen_ratio"]]
            cells, met = map(ratio, found), met and (found.to_numpy() >= targets).all()
        seconds, memory = f"{row['srlib_seconds']:.2f}", f"{row['memory_ratio']:.1f}"
        yield f"{rows:,}", *cells, seconds, memory, verdict(met)


def startups():
    first, own = (row for _, row in read("startup").iterrows())
    seconds, peer = first[["srlib_seconds", "statsmodels_seconds"]]
    goal = f"twice RLM's {peer:.1f}: {verdict(seconds <= 2 * peer)}"
    yield "The salinity regression", f"{seconds:.1f}", goal
    seconds = own["srlib_seconds"]
    yield "A Weibull model of your own", f"{seconds:.1f}", f"2: {verdict(seconds <= 2)}"


def features():
    for name, rows in read("feature").groupby(level=0, sort=False):
        cells = [
            f"{1000 * row['srlib_seconds']:,.0f}" + f" ({row['ratio']:g}×)" * (row["ratio"] > 0)
            for _, row in rows.iterrows()
        ]
        yield name, *cells, rows["peer"].iloc[0]


def main():
    write(posteriors(), ["Posterior", "emcee", "NUTS", "Dense NUTS", "Target"], "posteriors")
    write(intervals(), ["Work", "Times faster", "Target"], "intervals")
    columns = ["Rows", "RLM", "delicatessen", "Our seconds", "Memory", "Targets"]
    write(regressions(), columns, "regressions")
    write(startups(), ["First summary", "Seconds", "Target"], "startups")
    for name in ("joint", "printed"):
        table = pd.read_csv(RESULTS / f"{name}_speed.csv", dtype=str).drop(columns="processor")
        write(table.to_numpy(), table.columns, name)
    sizes = [f"{rows:,} rows" for rows in read("feature")["rows"].unique()]
    write(features(), ["Call", *sizes, "Peer"], "features")


if __name__ == "__main__":
    main()
