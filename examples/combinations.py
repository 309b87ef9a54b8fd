"""Print the table of which terms go together, by trying to build each combination.

The tests solve every combination that is built here, on both back ends.
"""

from itertools import combinations, product

import numpy as np

import structgraph as sg

REFUSALS = (sg.UnsupportedError, sg.InfeasibleError)


def catalogue(X):
    """One of each variable, loss and term, sized for the samples X."""
    n, p = X.shape
    S = X.T @ X / n
    W = np.maximum(S / np.sqrt(np.outer(S.diagonal(), S.diagonal())), 0) * 3 / p + 0.01
    apart = np.eye(p, k=2, dtype=bool) & (np.arange(p) % 3 == 0) & (p > 4)
    variables = {
        "Laplacian": sg.Laplacian(),
        "Bipartite(left)": sg.Bipartite(np.arange(p) < 0.55 * p - (p < 3)),
        "Bipartite(None)": sg.Bipartite(),
        "GeneralizedLaplacian": sg.GeneralizedLaplacian(),
        "Precision": sg.Precision(),
        "LatentPrecision": sg.LatentPrecision(0.2),
        "FactorPrecision": sg.FactorPrecision(min(2, p - 1)),
        "Symmetric": sg.Symmetric(),
    }
    losses = {
        "Gaussian": lambda: sg.Gaussian(S),
        "StudentT": lambda: sg.StudentT(X, 5),
        "Nearest": lambda: sg.Nearest(np.diag(W.sum(axis=1)) - W),
        "Smoothness": lambda: sg.Smoothness(X),
    }
    terms = [
        sg.L1(0.05),
        sg.LogPenalty(0.02, 0.05),
        sg.MCP(0.1),
        sg.SCAD(0.1),
        sg.SpikeSlab(0.1, 1.0, n=max(n, 20)),
        sg.SquaredFrobenius(0.3),
        sg.LogDegree(3 / p),
        sg.KyFan(2, 0.5),
        sg.Spectral(2, 3.0),
        sg.Degree(1.0),
        sg.DegreeRange(0.8, 1.2),
        sg.Components(2),
        sg.Support(~(apart | apart.T)),
        sg.MaxNeighbors(3),
        sg.Tree(),
        sg.Attractive(),
        sg.OffDiagonalBudget(1.7 * p),
    ]
    return variables, losses, {type(term).__name__: term for term in terms}


def declare(variable, loss, terms):
    """The problem, with each term in its place."""
    objective = sum((term for term in terms if isinstance(term, sg.Penalty)), loss)
    return sg.Problem(variable, objective, [t for t in terms if isinstance(t, sg.Constraint)])


def term_sets(terms):
    """The names of no term, each term, and each pair."""
    return [names for count in range(3) for names in combinations(terms, count)]


def table():
    """For each variable and loss, the terms that are always refused, and the pairs that are."""
    variables, losses, terms = catalogue(sg.datasets.factor_graph(7, 2).sample(50))
    lines = ["| Variable | Loss | Refused terms | Refused pairs |", "|---|---|---|---|"]
    for variable, loss in product(variables, losses):
        built = []
        for names in term_sets(terms):
            try:
                declare(variables[variable], losses[loss](), [terms[name] for name in names])
                built.append(names)
            except REFUSALS:
                continue
        usable = [name for name in terms if any(name in names for names in built)]
        alone = [name for name in usable if (name,) in built]
        never = ", ".join(name for name in terms if name not in usable) if built else "all"
        pairs = [" + ".join(pair) for pair in combinations(alone, 2) if pair not in built]
        if built and () not in built:
            pairs.append(f"any without {' or '.join(alone)}")
        lines.append(f"| {variable} | {loss} | {never or 'none'} | {'; '.join(pairs) or 'none'} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
