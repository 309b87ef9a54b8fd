"""Judge a term's `project` or `prox` against what CVXPY computes from its `cvx`."""

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import UnsupportedError
from structgraph._util.inputs import check_count
from structgraph.modeling.terms import Constraint, Term, check_protocol
from structgraph.variables.symmetric import Symmetric
from structgraph.verification.report import Report, worst

# Sizes of the points and steps. Mixing them reaches both sides of a term's thresholds.
TRIALS = ((1.0, 1.0), (0.1, 0.3), (10.0, 2.5), (1.0, 0.05), (0.01, 0.01), (3.0, 0.5), (100.0, 7.0))
ACCURACY = 1e-5  # of SCS, over the difference that is allowed


def _trial(term: Term, v: Array, step: float, tol: float) -> Report:
    import cvxpy as cp

    from structgraph._util.cones import run_scs
    from structgraph._util.cvxpy_internals import Compiled

    is_set = isinstance(term, Constraint)
    size = float(np.abs(v).max())
    given = term.project(v.copy()) if is_set else term.prox(v.copy(), step)
    answer = np.asarray(given, dtype=float)
    if answer.shape != v.shape:
        return Report("disagree", f"the answer's shape is {answer.shape}, not {v.shape}")
    if not np.isfinite(answer).all():
        return Report("disagree", "the answer holds NaN or infinity")

    u = cp.Variable(v.shape, symmetric=v.ndim == 2)
    stated = term.cvx(u)
    objective = cp.sum_squares(u - v) / 2
    constraints = []
    if is_set:
        constraints = list(stated) if isinstance(stated, list | tuple) else [stated]
    else:
        objective += step * stated
    problem = cp.Problem(cp.Minimize(objective), constraints or [cp.Constant(0) <= 1])
    program = Compiled(problem)
    options = {"eps_abs": ACCURACY * tol * min(size, 1.0), "eps_rel": ACCURACY * tol}
    solution = program.read(run_scs(program, options))
    if solution.status != cp.OPTIMAL:
        return Report("inconclusive", f"CVXPY ended with status {solution.status}")

    for variable in problem.variables():
        variable.value = variable.project(solution.value_of(variable))
    best = float(objective.value)
    expected = u.value
    distance = float(np.abs(answer - expected).max() / max(size, np.abs(expected).max()))
    u.value = symmetrise(answer) if v.ndim == 2 else answer
    with np.errstate(all="ignore"):  # a wrong answer may lie outside the penalty's domain
        gap = (float(objective.value) - best) / max(size**2, abs(best))
        broken = max((float(np.max(part.violation())) for part in constraints), default=0.0)
    found = {term.display_name: broken} if is_set else {}
    if distance <= tol:
        return Report("agree", "every answer matches CVXPY's", gap, distance, found)
    where = f"a point of size {size:.2g}" + ("" if is_set else f" and step {step:g}")
    return Report("disagree", f"the answer differs from CVXPY's at {where}", gap, distance, found)


def verify_term(term: Term, n_nodes: int = 8, *, tol: float = 1e-4, seed: int = 0) -> Report:
    """Check a constraint's `project`, or a penalty's `prox`, on random points of several sizes.

    Parameters
    ----------
    term
        A convex term with `cvx` too. It is bound to the nodes 0 to ``n_nodes - 1``.
    n_nodes
        The size of the graph.
    tol
        The difference allowed, over the point's largest entry.
    seed
        For the points.

    Examples
    --------
    >>> import structgraph as sg
    >>> sg.verify_term(sg.OffDiagonalBudget(3.0), n_nodes=5).verdict
    'agree'
    """
    check_count(n_nodes, "n_nodes", 2)
    check_protocol(term)
    for method in ("cvx", "project" if isinstance(term, Constraint) else "prox"):
        if not hasattr(term, method):
            raise UnsupportedError(f"verify_term needs {type(term).__name__} to define {method}().")
    nodes = tuple(range(n_nodes))
    rng = np.random.default_rng(seed)
    bound = term.bind(nodes)
    shape = Symmetric().space(nodes, None).shape(term.acts_on)
    reports = []
    for size, step in TRIALS:
        v = size * rng.standard_normal(shape)
        reports.append(_trial(bound, symmetrise(v) if v.ndim == 2 else v, step, tol))
    return worst(reports)
