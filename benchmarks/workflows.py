"""Large problems, users' constraints, and starting up."""

import os
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
from features import MaxWeight
from harness import clustered, header, isolated, real, row, standardise, timed

import structgraph as sg
from structgraph.fast import dispatch
from structgraph.fast.glasso import budget
from structgraph.fast.laplacian import hubs


def large(args):
    def covariance(X):
        return sg.Gaussian(X.T @ X / len(X))

    def returns(p, rng):
        return covariance(clustered(p, 2 * p, rng)).S

    def with_funds(p, rng):
        X = clustered(p, 1000, rng, groups=20)
        funds = [X[:, group::20].mean(axis=1) for group in range(20)]
        return standardise(np.c_[X, np.transpose(funds)])

    unit = sg.Degree(1.0)
    cases = [
        ("Laplacian", 2000, returns, lambda S: sg.Problem(sg.Laplacian(), sg.Gaussian(S))),
        (
            "10 components, unit degrees",
            2000,
            returns,
            lambda S: sg.Problem(sg.Laplacian(), sg.Gaussian(S), [unit, sg.Components(10)]),
        ),
        (
            "GFA, rank 10",
            2000,
            lambda p, rng: (
                covariance(sg.datasets.factor_graph(p, 10, seed=args.seed).sample(2 * p)).S
            ),
            lambda S: sg.Problem(
                sg.FactorPrecision(10), sg.Gaussian(S), [sg.OffDiagonalBudget(2 * len(S))]
            ),
        ),
        (
            "bipartite, 20 right nodes, n = 1,000",
            5000,
            with_funds,
            lambda X: sg.Problem(
                sg.Bipartite(range(X.shape[1] - 20)), sg.Gaussian.from_samples(X), [unit]
            ),
        ),
        ("Laplacian", 5000, returns, lambda S: sg.Problem(sg.Laplacian(), sg.Gaussian(S))),
    ]
    header("problem", "p", "threads", "seconds", "residual", "peak MB")
    for name, p, make, declare in cases:
        if p > max(args.sizes) * 2.5 or (args.only and f"{name} {p}" not in args.only):
            continue
        rng = np.random.default_rng(args.seed)
        declare(make(40, rng)).solve()

        def work(declare=declare, make=make, p=p, rng=rng):
            data = make(p, rng)
            seconds, fit = timed(lambda: declare(data).solve(), 1)
            return seconds, fit.residual

        for threads in args.threads:
            figures, peak = isolated(work, threads)
            row(name, p, threads, *figures, round(peak))


def details(args):
    rng = np.random.default_rng(args.seed)
    X = real(args.prices) if args.prices else clustered(100, 1000, rng)
    header("measure", "value")
    sg.GFA(2).fit(X[:, :10])
    times = []
    for _ in range(40):
        rows = X[
            (first := rng.integers(len(X) - 60)) : first + 60,
            rng.choice(X.shape[1], 50, replace=False),
        ]
        seconds, fitted = timed(lambda: sg.GFA(5, 100, 1.0).fit(rows), 1)
        times.append(seconds if fitted.result_.status.solved else np.inf)
    row(
        "GFA on 60 days of 50 stocks: median and worst of 40, s",
        f"{np.median(times):.2f}, {max(times):.2f}",
    )

    for n in 1000, 10_000, 100_000:
        problem = sg.Problem(
            sg.Laplacian(), sg.StudentT(clustered(100, n, rng), 4), [sg.Degree(1.0)]
        )
        problem.solve()
        seconds, peak = isolated(lambda: timed(problem.solve)[0], 1)
        row(f"Student-t at p = 100, n = {n:,}", f"{seconds:.2f} s, {peak:.0f} MB")

    def fresh(code, **environment):
        clock = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
        return float(
            subprocess.check_output([sys.executable, "-c", clock], env=os.environ | environment)
        )

    first_fit = (
        "import structgraph as sg; sg.KComponentGraph(3).fit(sg.datasets.sector_returns()[0])"
    )
    row("import, s", float(np.median([fresh("import structgraph") for _ in range(5)])))
    with tempfile.TemporaryDirectory() as cache:
        row("import and first fit, empty Numba cache, s", fresh(first_fit, NUMBA_CACHE_DIR=cache))
        row("import and first fit, warm cache, s", fresh(first_fit, NUMBA_CACHE_DIR=cache))


class CutBudget(sg.Constraint):
    """Limits the weight between the odd and the even nodes."""

    acts_on = "matrix"

    def cvx(self, L):
        odd = np.arange(L.shape[0]) % 2
        return [odd @ L @ odd <= 8]


def user_constraint(args):
    X = (
        real(args.prices)[:, :82]
        if args.prices
        else clustered(82, 1000, np.random.default_rng(args.seed))
    )
    header("constraint", "fast, s", "reference, s", "ratio", "objective gap", "largest difference")
    for term in MaxWeight(), CutBudget():
        problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), [term])
        problem.solve()
        quick, fit = timed(problem.solve)
        slow, checked = timed(lambda: problem.solve("reference"), 1)
        gap, difference = (
            fit.objective - checked.objective,
            np.abs(fit.matrix - checked.matrix).max(),
        )
        row(type(term).__name__, quick, slow, slow / quick, gap, difference)


def special(args):
    """Time each special path against the general one that would take its place."""
    X = clustered(330, 1000, np.random.default_rng(args.seed), groups=11)
    funds = standardise(np.c_[X, np.transpose([X[:, g::11].mean(axis=1) for g in range(11)])])
    sides = sg.Bipartite(np.arange(341) < 330)
    bipartite = sg.Problem(sides, sg.Gaussian.from_samples(funds), sg.Degree(1.0))
    bounded = sg.Problem(
        sg.Precision(), sg.Gaussian.from_samples(X[:, :120]), sg.OffDiagonalBudget(60.0)
    )
    others = tuple(engine for engine in dispatch.ENGINES if engine is not budget.ENGINE)
    header("Path", "Seconds", "Without it", "Ratio")
    for name, problem, removed in [
        ("Few right nodes", bipartite, mock.patch.object(hubs, "MOST_HUBS", 0)),
        ("A precision's budget", bounded, mock.patch.object(dispatch, "ENGINES", others)),
    ]:
        with_it = timed(problem.solve, 21, 5.0)[0]
        with removed:
            without = timed(problem.solve, 21, 5.0)[0]
        row(name, with_it, without, without / with_it)
