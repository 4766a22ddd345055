"""Linear constraints on coefficients, restated so that each is one parameter's value.

A contrast then takes the path of a coefficient, and gets the same accuracy.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from srlib.engine.design import Design
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, listing, not_among


def in_terms_of(fitted: Estimate, wanted: Sequence[str]) -> Estimate:
    """The same fit, with each of ``wanted`` among its parameters: a name, or a contrast."""
    objective, design = fitted.objective, fitted.objective.design
    if not design or set(wanted) <= set(objective.names):
        return fitted
    texts = [text for text in wanted if text not in objective.names[objective.p :]]
    rows = np.array([_contrast(text, design.names, objective.names) for text in texts])
    if np.linalg.matrix_rank(rows) < len(rows):
        raise InferenceError(f"One of {listing(texts)} follows from the others. Leave it out.")
    return restated(fitted, rows, texts)


def restated(
    fitted: Estimate, rows: np.ndarray, names: Sequence[str] = (), which: int = 0
) -> Estimate:
    """The same fit, in which a formula's first coefficients are the independent ``rows``.

    ``which`` counts the formulas.
    """
    objective = fitted.objective
    design = objective.predictors[objective.driven[which]]
    assert isinstance(design, Design)
    names = (*names, *(f"({j})" for j in range(len(names), len(design.names))))
    # The others are chosen in the engine's basis, where units cannot make them nearly dependent.
    basis = np.r_[rows @ design.basis, null_space(unit(rows @ design.basis)).T]
    rebased = replace(design, names=names, basis=basis)
    if objective.model.support.period:  # a contrast that takes whole numbers of angles is an angle
        whole = ((rows == np.round(rows)) & ((rows == 0) | design.whole)).all(axis=1)
        vars(rebased)["whole"] = np.pad(whole, (0, len(names) - len(rows)))
    found = replace(fitted, objective=objective.driven_by(rebased, which))
    if not fitted.moderation:
        return found
    return found.knowing(moderation=fitted.moderation.renamed(found.objective))


def unit(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def _contrast(text: str, coefficients: Sequence[str], names: Sequence[str]) -> np.ndarray:
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    if text in coefficients:
        return 1.0 * (np.array(coefficients) == text)
    try:
        found = LinearConstraints.from_spec(str(text), list(coefficients))
        if found.n_constraints == 1 and not found.constraint_values.any():
            return found.constraint_matrix[0]
    except FormulaicError, KeyError, RuntimeError, SyntaxError, ValueError:
        pass
    if re.search(r"[-+*/=]", str(text)):
        raise InferenceError(
            f"{text!r} is no parameter, nor a contrast of {listing(coefficients)}. A contrast is a "
            "weighted sum of the first formula's free coefficients, with no constant, as in "
            "'x1 - 2 * x2'. A name with brackets or spaces goes in backticks."
        )
    raise not_among("A name in null", text, names)
