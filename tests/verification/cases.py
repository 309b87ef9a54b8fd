"""Random problems at any scale, each with a tight answer and corrupted ones.

`python -m tests.verification.cases 20000` judges that many answers, and prints the shares.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

import structgraph as sg
from structgraph.api.problem import declare
from structgraph.verification.solvers import Judge

KINDS = [(v, loss) for v in ("laplacian", "bipartite") for loss in ("gauss", "nearest", "smooth")]
KINDS += [("precision", "gauss"), ("precision", "gauss"), ("precision", "nearest")]


class Ball(sg.Constraint):
    def __init__(self, radius):
        self.radius = radius

    def cvx(self, w):
        import cvxpy as cp

        return [cp.norm(w) <= self.radius]

    def project(self, w):
        return w * self.radius / max(np.linalg.norm(w), self.radius)


class Cap(sg.Constraint):
    def __init__(self, cap):
        self.cap = cap

    def cvx(self, w):
        return [w[0] + w[-1] <= self.cap]


def draw(rng, convex=True):
    """The variable, the loss and the terms of a problem. The terms suit the data's scale."""
    (kind, loss), p = KINDS[rng.integers(len(KINDS))], int(rng.integers(4, 9))
    X = rng.normal(size=(5 * p, 2)) @ rng.normal(0.4, 0.6, (2, p)) + rng.normal(size=(5 * p, p))
    scale = 10.0 ** rng.uniform(-6, 6)
    columns = scale * 10.0 ** (rng.uniform(-3, 3, p) * (rng.random() < 0.35))
    X, signed = X / X.std(axis=0) * columns, kind == "precision"
    S, weight = X.T @ X / len(X), 1 / np.median(columns) ** 2
    left = np.arange(p) < p // 2 + 1
    variable = {"laplacian": sg.Laplacian(), "bipartite": sg.Bipartite(left)}.get(
        kind, sg.Precision()
    )
    unit, data = 1.0, sg.Gaussian(S) if loss == "gauss" else sg.Smoothness(X)
    if loss == "nearest":
        W = np.triu(rng.uniform(0.1, 1, (p, p)), 1) * np.outer(columns, columns)
        target = np.diag((W + W.T).sum(axis=1)) - W - W.T
        data = sg.Nearest(S - 0.7 * np.diag(columns**2) if signed else target - 0.3 * S)
        weight, unit = 1 / weight, weight**-2
    mask = np.triu(rng.random((p, p)) < 0.5, 1)
    if kind == "bipartite":
        mask[0] = mask[:, -1] = True
    mask[np.arange(p), np.arange(1, p + 1) % p] = True
    alpha = (
        0.1 * np.outer(columns, columns) * (1 - np.eye(p))
        if signed and loss == "gauss"
        else 0.1 * unit / weight
    )
    shared = [sg.L1(alpha), sg.SquaredFrobenius(0.1 * unit / weight**2), sg.Support(mask | mask.T)]
    degrees = [sg.Degree(weight), sg.DegreeRange(0.8 * weight, 1.2 * weight)][rng.integers(2)]
    if signed:
        offered = [sg.Attractive(), sg.OffDiagonalBudget(0.2 * p * weight), Ball(0.3 * weight)]
    else:
        offered = [degrees, sg.LogDegree(0.5 * unit), sg.OffDiagonalBudget(1.5 * p * weight)]
        offered += [Cap(0.2 * weight), Ball(0.8 * p**0.5 * weight)]
    terms = [term for term in shared + offered if rng.random() < 0.25]
    if loss == "smooth" and not any(term in terms for term in offered[:2]):
        terms.append(offered[rng.integers(2)])
    if convex:
        return variable, data, terms
    weight = 1 / np.median(columns) ** 2
    concave = [sg.LogPenalty(0.03, 0.1 * weight), sg.MCP(0.1 / weight, 3 * weight**2)]
    if signed:
        return [
            (sg.FactorPrecision(2), sg.Gaussian(S), [sg.OffDiagonalBudget(0.5 * p)]),
            (variable, sg.StudentT(X, 5.0), []),
            (variable, sg.Gaussian(S), [concave[rng.integers(2)]]),
        ][rng.integers(3)]
    extra = [*concave, sg.Components(2), sg.Tree(), sg.MaxNeighbors(3), sg.KyFan(2, 0.5 / weight)]
    chosen = extra[rng.integers(len(extra))]
    return sg.Laplacian(), [sg.Gaussian(S), sg.StudentT(X, 5.0)][rng.integers(2)], [chosen]


def differs(problem, right, wrong):
    """Whether a corruption has changed anything that the problem determines."""
    if isinstance(problem.loss, sg.Smoothness):  # the optimum need not be unique
        values = [np.sum(problem.loss.S * A) for A in (right, wrong)]
        return abs(values[1] - values[0]) > 1e-3 * values[0]
    size = np.sqrt(np.outer(right.diagonal(), right.diagonal()))
    if isinstance(problem.loss, sg.Nearest):
        size = max(np.abs(right).max(), np.abs(problem.loss.L0).max())
    return (np.abs(wrong - right) / size).max() > 1e-3


def answers(rng, convex=True):
    """A problem, and its answers by name. All but "tight" are wrong."""
    variable, loss, terms = draw(rng, convex)
    try:
        problem = declare(variable, loss, terms)
        tight = problem.solve_quietly(tol=1e-9, time_limit=2)
    except (sg.InfeasibleError, sg.SearchError):  # the drawn terms conflict
        return None, {}
    if not (tight.residual < 1e-8 and np.isfinite(tight.objective)):
        return None, {}
    if not convex:  # most corruptions could land on another fixed point
        is_pair = isinstance(variable, sg.FactorPrecision)
        rescaled = (tight.low_rank, 1.05 * tight.diagonal) if is_pair else 1.05 * tight.matrix
        return problem, {"tight": tight, "rescaled": rescaled}
    order = rng.permutation(len(problem.nodes))
    wrong = {
        "rescaled": 1.01 * tight.matrix,
        "permuted": tight.matrix[np.ix_(order, order)],
        "stopped early": problem.solve_quietly(max_iter=1).matrix,
    }
    for i, term in enumerate(terms):
        others, is_penalty = terms[:i] + terms[i + 1 :], isinstance(term, sg.Penalty)
        changed = {f"dropped {'penalty' if is_penalty else 'constraint'} {i}": others}
        if is_penalty:
            changed[f"wrong factor {i}"] = [*others, replace(term, alpha=2 * term.alpha)]
        for name, kept in changed.items():
            try:
                wrong[name] = declare(variable, loss, kept).solve_quietly(time_limit=1).matrix
            except (sg.InputError, sg.UnsupportedError):  # without the term, there is no solution
                continue
    wrong = {name: A for name, A in wrong.items() if differs(problem, tight.matrix, A)}
    return problem, {"tight": tight.matrix} | wrong


def verdicts(seed):
    """Yield the name and the report of each answer to one problem. One in six is not convex."""
    problem, found = answers(np.random.default_rng(seed), convex=seed % 6 > 0)
    judge = Judge(problem, time_limit=2)
    for name, answer in found.items():
        yield name.rstrip(" 0123456789"), judge(answer)


if __name__ == "__main__":
    counts, seed = Counter(), int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    while counts.total() < int(sys.argv[1]):
        for name, report in verdicts(seed := seed + 1):
            counts[name, report.verdict] += 1
            if report.verdict != ("agree" if name == "tight" else "disagree"):
                print(f"seed {seed}, {name}: {report}", flush=True)
    for (name, verdict), count in sorted(counts.items()):
        print(f"{name:20} {verdict:14} {count}")
