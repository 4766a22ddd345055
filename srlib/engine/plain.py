"""One sample's estimate as plain numbers in the user's parameters, and back without a search."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from srlib.engine import dispersion
from srlib.engine.conditioning import reconditioned
from srlib.engine.ladder import Ladder, widest
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate, Start
from srlib.engine.solver import Solution, Status
from srlib.engine.spreads import Spreads
from srlib.engine.tuning import Choice
from srlib.errors import InferenceError
from srlib.models.dispersed import with_spread

CHANGED = (
    "The formula no longer gives the columns that were fitted: a function of yours that it calls, "
    "or a variable that the function reads, has changed. Put it back as it was, or fit again."
)
_WIDENING = (*dispersion.SHAPE, "typical", "relative_spread")


def to_plain(fitted: Estimate) -> dict[str, Any]:
    """The minima, and the decisions that led to them."""
    objective, ladder, choice = fitted.objective, fitted.ladder, fitted.choice

    def minimum(found: Solution) -> dict[str, Any]:
        status = Status(found.status[0]).name.lower()
        return {"params": objective.to_named(found.theta), "total": found.total, "status": status}

    plain = {
        "names": list(objective.names),
        "minimum": minimum(fitted.solution),
        "rival": minimum(fitted.rival) | {"share": fitted.rival_share},
        "start": objective.to_named(fitted.start),
        "coordinates": fitted.solution.theta,  # they keep the last digit if the basis is the same
        "information": fitted.information,
        "gamma": objective.gamma,
        "row_weights": objective.weights,
    }
    if ladder and choice:
        held = {name: objective.fixed[name] for name in _WIDENING if name in objective.fixed}
        rung = choice._asdict() | {
            "theta": ladder.objective.to_named(choice.theta),
            "highest": None,
        }
        plain["ladder"] = {"bottom": ladder.bottom, "top": ladder.top, "rung": rung, "held": held}
    return plain


@np.errstate(all="ignore")
def from_plain(
    nominal: Objective, plain: dict[str, Any], asked: Start, groups: np.ndarray | None
) -> Estimate:
    """Invert `to_plain`, given the objective that the user's call specifies."""
    if list(nominal.names) != plain["names"]:
        raise InferenceError(CHANGED)
    objective = replace(nominal, gamma=plain["gamma"], weights=plain["row_weights"])
    solution, rival = (
        Solution(
            nominal.from_named(m["params"]), m["total"], np.array([Status[m["status"].upper()]])
        )
        for m in (plain["minimum"], plain["rival"])
    )
    if np.array_equal(nominal.to_named(plain["coordinates"]), plain["minimum"]["params"]):
        solution = solution._replace(theta=plain["coordinates"])
    start, share = nominal.from_named(plain["start"]), plain["rival"]["share"]
    fitted = Estimate(objective, start, solution, rival, share, asked)
    fitted = replace(fitted, information=plain["information"], groups=groups)
    return reconditioned(_with_ladder(fitted, nominal, plain) if "ladder" in plain else fitted)


def _with_ladder(fitted: Estimate, nominal: Objective, plain: dict[str, Any]) -> Estimate:
    stored, (wide, _) = plain["ladder"], widest(nominal, fitted.start)
    ladder = replace(Ladder.of(wide, fitted.start), bottom=stored["bottom"], top=stored["top"])
    choice = Choice(**stored["rung"] | {"theta": wide.from_named(stored["rung"]["theta"])})
    family = wide.family if "dispersion" in stored["held"] else nominal.family
    spreads = None
    if nominal.design and "relative_spread" in stored["held"]:
        family = with_spread(family)
        spreads = Spreads.of(nominal.design, stored["held"]["relative_spread"])
    objective = replace(fitted.objective, family=family, fixed=nominal.fixed | stored["held"])
    fitted = replace(fitted, objective=objective, nominal=nominal.family)
    return replace(fitted, ladder=ladder, choice=choice, spreads=spreads)
