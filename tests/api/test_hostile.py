"""Hostile but legal data is solved where it has a solution, and never gets a wrong answer.

For a long run with fresh examples: ``pytest tests/api/test_hostile.py --hypothesis-profile long``.
"""

import numpy as np
import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

import structgraph as sg
from examples.combinations import catalogue, declare, term_sets
from structgraph.strategies import hostile_samples
from tests import oracle

VARIABLES, _, TERMS = catalogue(oracle.clustered_samples(6))
NOT_FOR_PRECISIONS = {"LogDegree", "KyFan", "Spectral", "Degree", "DegreeRange", "Components"}
BY_PROOF = ("GeneralizedLaplacian", "Symmetric")  # the oracle has no formulas for these


def check_ending(X, variable, loss, names, backend):
    variables, losses, terms = catalogue(X)
    try:
        problem = declare(variables[variable], losses[loss](), [terms[name] for name in names])
        fit = problem.solve_quietly(backend, time_limit=0.5)
    except (sg.InputError, sg.InfeasibleError, sg.UnsupportedError) as error:
        event(type(error).__name__)
        return
    event(str(fit.status))
    oracle.assert_valid(fit, definite=loss != "Nearest")
    if fit.status.solved and variable in BY_PROOF:
        assert fit.step_gap < 1e-3 * (1 + abs(fit.objective))
    elif fit.status.solved:
        oracle.assert_stationary(problem, fit)


def names_for(variable):
    refused = NOT_FOR_PRECISIONS if "Precision" in variable or variable == "Symmetric" else set()
    return st.sampled_from([names for names in term_sets(TERMS) if not refused & set(names)])


@pytest.mark.parametrize(
    ("variable", "losses"),
    [(variable, [loss]) for variable in VARIABLES for loss in ("Gaussian", "StudentT")]
    + [(variable, ["Nearest", "Smoothness"]) for variable in list(VARIABLES)[:3]]
    + [("Precision", ["Nearest"])],
    ids=str,
)
@given(X=hostile_samples(2, 9), data=st.data())
def test_fast_back_end(variable, losses, X, data):
    check_ending(
        X, variable, data.draw(st.sampled_from(losses)), data.draw(names_for(variable)), "fast"
    )


@pytest.mark.parametrize("variable", ["Laplacian", "Bipartite(left)", "Precision"])
@settings(max_examples=settings().max_examples // 3)
@given(X=hostile_samples(2, 6), data=st.data())
def test_reference_back_end(variable, X, data):
    check_ending(X, variable, "Gaussian", data.draw(names_for(variable)), "reference")


# Each has a solution on any data: fixed degrees or a budget bound it, or a penalty does.
SOLVABLE = [
    *(
        (variable, loss, names)
        for variable in ("Laplacian", "Bipartite(left)")
        for loss, names in [
            ("Gaussian", "Degree"),
            ("Gaussian", "DegreeRange MCP"),
            ("Gaussian", "L1"),
            ("Gaussian", "SquaredFrobenius LogDegree"),
            ("Gaussian", "OffDiagonalBudget"),
            ("StudentT", "Degree"),
            ("Nearest", "Degree"),
            ("Smoothness", "LogDegree SquaredFrobenius"),
        ]
    ),
    ("Precision", "Gaussian", "L1"),
    ("Precision", "Gaussian", "L1 Attractive"),
    ("Precision", "Gaussian", "SquaredFrobenius"),
    ("Precision", "Gaussian", "OffDiagonalBudget"),
    ("Precision", "Nearest", "OffDiagonalBudget"),
]


@pytest.mark.parametrize(("variable", "loss", "names"), SOLVABLE)
@settings(max_examples=settings().max_examples // 2)
@given(X=hostile_samples(2, 9))
def test_what_has_a_solution_is_solved(variable, loss, names, X):
    assume(np.ptp(X, axis=0).all())
    variables, losses, terms = catalogue(X)
    problem = declare(variables[variable], losses[loss](), [terms[name] for name in names.split()])
    oracle.assert_stationary(problem, problem.solve())


@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
@pytest.mark.parametrize(
    "names", [["L1"], ["SquaredFrobenius"], ["L1", "OffDiagonalBudget"], ["L1", "Attractive"]]
)
def test_the_independent_checks_reject_a_wrong_answer(variable, names):
    X, terms = oracle.clustered_samples(6), [TERMS[name] for name in names]
    problem, other = (declare(variable, sg.Gaussian.from_samples(s * X), terms) for s in (1, 1.02))
    oracle.assert_stationary(problem, problem.solve())
    with pytest.raises(AssertionError):
        oracle.assert_stationary(problem, other.solve())
