"""Every feature, through `Problem` and through its estimator where it has one."""

from functools import partial

import numpy as np
from harness import clustered, header, isolated, real, row, standardise, timed

import structgraph as sg


class MaxWeight(sg.Constraint):
    def cvx(self, w):
        return [w <= 0.2]


def features(X):
    """By name: a function that declares the problem, and the matching estimator."""
    p = X.shape[1]
    k, left, unit = (
        min(10, max(2, p // 10)),
        np.arange(p) >= min(10, max(2, p // 10)),
        sg.Degree(1.0),
    )
    chain = sg.lattice(p) | np.eye(p, k=k, dtype=bool) | np.eye(p, k=-k, dtype=bool)

    def case(variable, *terms, loss=sg.Gaussian.from_samples):
        penalties = [term for term in terms if isinstance(term, sg.Penalty)]
        constraints = [term for term in terms if isinstance(term, sg.Constraint)]
        return lambda: sg.Problem(variable, sum(penalties, loss(X)), constraints)

    def nearest(X):
        W = np.maximum(X.T @ X / len(X), 0) * 3 / p
        return sg.Nearest(np.diag(W.sum(axis=1)) - W)

    graph, theta, student = sg.Laplacian(), sg.Precision(), partial(sg.StudentT, nu=4)
    budget, clusters = sg.OffDiagonalBudget(2 * p), sg.Components(k)
    extra = {
        "degree range": sg.DegreeRange(0.9, 1.1),
        "support": sg.Support(chain),
        "tree": sg.Tree(),
        "max neighbours": sg.MaxNeighbors(5),
        "MCP": sg.MCP(0.05),
        "Ky Fan": sg.KyFan(k, 1.0),
        "spectral": sg.Spectral(k, 3.0),
        "user's constraint": MaxWeight(),
    }
    return {
        "Laplacian": (case(graph), sg.LaplacianGraph()),
        "unit degrees": (case(graph, unit), sg.LaplacianGraph(degree=1.0)),
        "log penalty": (case(graph, sg.LogPenalty(0.002)), sg.LaplacianGraph(0.002)),
        "components": (case(graph, unit, clusters), sg.KComponentGraph(k)),
        "components, Student-t": (
            case(graph, unit, clusters, loss=student),
            sg.KComponentGraph(k, nu=4),
        ),
        **{name: (case(graph, t), sg.LaplacianGraph(constraints=[t])) for name, t in extra.items()},
        "nearest components": (case(graph, unit, clusters, loss=nearest), None),
        "smoothness": (
            case(graph, sg.LogDegree(1.0), sg.SquaredFrobenius(0.5), loss=sg.Smoothness),
            None,
        ),
        "bipartite": (case(sg.Bipartite(left), unit), sg.BipartiteGraph(left)),
        "bipartite components": (
            case(sg.Bipartite(left), unit, clusters),
            sg.BipartiteGraph(left, n_components=k),
        ),
        "learned sides": (case(sg.Bipartite()), sg.BipartiteGraph()),
        "lasso, sparse": (case(theta, sg.L1(0.4)), sg.GraphicalLasso(0.4)),
        "lasso, dense": (case(theta, sg.L1(0.1)), sg.GraphicalLasso(0.1)),
        "SCAD": (case(theta, sg.SCAD(0.3)), sg.GraphicalLasso(0.0, constraints=[sg.SCAD(0.3)])),
        "attractive": (case(theta, sg.Attractive()), sg.AttractiveGraph()),
        "GFA": (case(sg.FactorPrecision(k), budget), sg.GFA(k)),
    }


def measure(declare, estimator, X, limit):
    seconds, fit = timed(lambda: declare().solve_quietly(time_limit=limit))
    through = "-"
    if estimator is not None and fit.status.solved:
        through = timed(lambda: estimator.set_params(time_limit=limit).fit(X))[0]
    return seconds, through, fit.residual, str(fit.status), 2 * len(fit.edges()) / X.shape[1]


def run(args):
    rng = np.random.default_rng(args.seed)
    for declare, _ in features(clustered(20, 60, rng)).values():
        declare().solve_quietly(max_iter=5)  # compiles
    sets = [(f"n = {ratio:g} p", p, ratio) for p in args.sizes for ratio in args.ratios]
    header(
        "feature",
        "data",
        "p",
        "threads",
        "Problem, s",
        "estimator, s",
        "residual",
        "status",
        "mean degree",
        "peak MB",
    )
    for label, p, ratio in sets + [("prices", 0, 0)] * bool(args.prices):
        X = clustered(p, int(ratio * p), rng) if p else real(args.prices)
        for name in features(X):
            if args.only and name not in args.only:
                continue
            data = X
            if name == "GFA" and p:  # generated data needs the structure that GFA looks for
                truth = sg.datasets.factor_graph(p, min(10, max(2, p // 10)), seed=args.seed)
                data = standardise(truth.sample(len(X), seed=args.seed))
            for threads in args.threads:
                work = partial(measure, *features(data)[name], data, args.time_limit)
                figures, peak = isolated(work, threads)
                row(name, label, X.shape[1], threads, *figures, round(peak))
