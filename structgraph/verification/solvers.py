"""Judge a solver's answer against the reference."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError, InputError
from structgraph.api.problem import Problem, declare
from structgraph.api.steps import convex_step
from structgraph.modeling.losses import Smoothness
from structgraph.modeling.majorize import FactorBlocks
from structgraph.modeling.penalties import SquaredFrobenius
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace, coupled_eigenvalues
from structgraph.verification.answers import feasibility, read_answer
from structgraph.verification.report import Report, Verdict, worst


def _is_unique(problem: Problem) -> bool:
    """Whether the objective is strictly convex."""
    loss, terms = problem.loss, problem.objective.terms
    ridged = any(isinstance(term, SquaredFrobenius) and term.alpha > 0 for term in terms)
    return ridged or not isinstance(loss, Smoothness)


def _compare(
    problem: Problem, matrix: Array, tolerances: tuple[float, float], time_limit: float | None
) -> Report:
    """Compare a feasible matrix with the reference's solution of a convex problem."""
    objective_tol, matrix_tol = tolerances
    model = problem._model
    x = model.space.vector(matrix)
    value = model.objective(np.maximum(x, 0) if isinstance(model.space, LaplacianSpace) else x)
    if not np.isfinite(value):
        return Report("disagree", "the objective is infinite: the matrix is singular")
    reference = problem.solve_quietly("reference", tol=0.1 * objective_tol, time_limit=time_limit)
    if not reference.status.solved:
        why = f"the reference stopped ({reference.status}) at residual {reference.residual:.1e}"
        return Report("inconclusive", why)
    gap = (value - reference.objective) / max(len(matrix), abs(reference.objective))
    distance = None
    if _is_unique(problem):
        floor = 1e-2 * np.abs(getattr(problem.loss, "L0", 0.0)).max()  # the optimum may be zero
        size = max(np.abs(reference.matrix).max(), floor) or 1.0
        distance = float(np.abs(matrix - reference.matrix).max() / size)
    verdict: Verdict = "disagree"
    if gap > objective_tol:
        reason = "the objective is above the reference's"
    elif gap < -objective_tol:
        verdict = "inconclusive"
        reason = (
            "the answer is feasible within tolerance, yet its objective is below the reference's"
        )
    elif distance is not None and distance > matrix_tol:
        reason = "the optimum is unique, and the matrix differs from the reference's"
        if gap < 0:
            verdict, reason = "inconclusive", f"{reason}, which has the higher objective"
    else:
        verdict, reason = "agree", "the answer is feasible and as good as the reference's"
    return Report(verdict, reason, gap, distance)


def verify(
    solver: Callable[[Problem], Any],
    problem: Problem,
    *,
    objective_tol: float = 1e-6,
    matrix_tol: float = 1e-4,
    feasibility_tol: float = 1e-5,
    time_limit: float | None = None,
) -> Report:
    """Run a solver, and check its answer against the reference.

    Feasibility and the objective are recomputed from the matrix. Matrices are compared only where
    the optimum is unique. The answer to a non-convex problem must be a fixed point of the
    reference's loop: it must solve the convex step that majorizes it there.

    Parameters
    ----------
    solver
        Takes the problem, and returns a `Result` or a matrix. For a `FactorPrecision` that is
        the pair ``(M, psi)``; for its steps (7) and (9), the vector lambda or alpha.
    problem
        Any problem that is small enough for the reference.
    objective_tol
        The gap allowed, over ``max(p, |f|)``.
    matrix_tol, feasibility_tol
        The difference and the violation allowed, over the matrix's largest entry.
    time_limit
        Seconds for each solve of the reference, after which the verdict is inconclusive.

    Examples
    --------
    >>> import structgraph as sg
    >>> problem = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.5], [0.5, 1.0]]))
    >>> sg.verify(lambda problem: np.linalg.inv(problem.loss.S), problem).verdict
    'agree'
    >>> sg.verify(lambda problem: np.eye(2), problem).verdict
    'disagree'
    """
    answer = solver(problem)
    model = problem._model_at(answer)
    try:
        matrix, x = read_answer(answer, model)
    except InputError as error:
        return Report("disagree", f"the answer is malformed: {str(error).rstrip('.')}")
    violations, sizes = feasibility(matrix, x, model)
    if broken := [
        name for name, size in sizes.items() if violations[name] > feasibility_tol * size
    ]:
        shown = ", ".join(f"{name} by {violations[name]:.1e}" for name in broken)
        return Report("disagree", f"the answer violates {shown}", violations=violations)

    tolerances = objective_tol, matrix_tol
    if problem.is_convex:
        return replace(_compare(problem, matrix, tolerances, time_limit), violations=violations)
    space, points = model.space, dict[str | None, Array]({None: matrix})
    if isinstance(space, FactorSpace):
        top = coupled_eigenvalues(np.linalg.eigvalsh(matrix)[::-1][: space.rank], space.tau)
        points = dict(
            zip(FactorBlocks.NAMES, (matrix, np.diag(top), np.diag(space.scales(x))), strict=True)
        )
    try:
        steps = {
            block: declare(*convex_step(problem.variable, model, x, block)) for block in points
        }
    except InfeasibleError as error:
        return Report("disagree", f"no solution has its support: {error}", violations=violations)
    report = worst(
        [_compare(steps[block], points[block], tolerances, time_limit) for block in steps]
    )
    notes = ["The problem is not convex: this checks a fixed point of the reference's loop."]
    if model.discrete:
        notes.append("It does not vouch for a discrete choice, such as the partition or the edges.")
    return replace(report, violations=violations, notes=tuple(notes))
