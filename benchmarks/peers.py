"""Side by side with other solvers, at equal accuracy."""

import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from harness import clustered, header, planted, real, row, sample, timed
from sklearn.covariance import graphical_lasso
from threadpoolctl import threadpool_limits

import structgraph as sg

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from combinations import REFUSALS, catalogue, declare, term_sets

R_SCRIPT = """a <- commandArgs(TRUE); library(glassoFast); m <- file.size(a[1]) / 8
S <- matrix(readBin(a[1], "double", m), sqrt(m))
rho <- as.numeric(a[2]) * (1 - diag(nrow(S))); n <- as.integer(a[4])
t <- system.time(for (i in 1:n) f <- glassoFast(S, rho, thr = as.numeric(a[3])))[3]
writeBin(as.vector(f$wi), a[1]); cat(t / n)"""


def skglm(S, alpha, tol):
    from skglm.covariance import GraphicalLasso

    model = GraphicalLasso(alpha, tol=tol, inner_tol=tol / 10)
    with contextlib.redirect_stdout(io.StringIO()):
        GraphicalLasso(0.1).fit(np.eye(3) + 0.5, mode="precomputed")  # compiles
        return timed(lambda: model.fit(S, mode="precomputed").precision_)


def scikit_learn(S, alpha, tol):
    return timed(lambda: graphical_lasso(S, alpha, tol=tol, enet_tol=tol / 100, max_iter=200)[1])


def gglasso(S, alpha, tol):
    from gglasso.solver.single_admm_solver import block_SGL

    with contextlib.redirect_stdout(io.StringIO()):
        block_SGL(np.eye(3) + 0.5, 0.1, np.eye(3))  # compiles
        return timed(lambda: block_SGL(S, alpha, np.eye(len(S)), tol=tol, rtol=tol)["Theta"])


def glasso_fast(S, alpha, tol):
    if not shutil.which("Rscript"):
        raise ImportError
    with tempfile.TemporaryDirectory() as folder:
        S.tofile(path := f"{folder}/S")
        Path(script := f"{folder}/fit.R").write_text(R_SCRIPT)
        command = ["Rscript", script, path, str(alpha), str(tol), "20" if len(S) < 200 else "3"]
        return float(subprocess.check_output(command)), np.fromfile(path).reshape(S.shape)


def at_equal_accuracy(peer, S, alpha, best):
    """Seconds at the loosest tolerance that comes within 1e-6 p of the best objective."""
    for tol in 10.0 ** -np.arange(2, 9):
        try:
            with warnings.catch_warnings(action="ignore"):
                seconds, theta = peer(S, alpha, tol)
        except ImportError:
            return "not installed"
        except FloatingPointError:
            continue
        theta = (theta + theta.T) / 2
        values = np.linalg.eigvalsh(theta)
        penalty = alpha * (np.abs(theta).sum() - theta.trace())
        bar = best + 1e-6 * len(S)
        if values[0] > 0 and (S * theta).sum() - np.log(values).sum() + penalty < bar:
            return seconds
    return "fails"


def lasso(args):
    rng = np.random.default_rng(args.seed)
    sets = [("generated", clustered(p, 2 * p, rng)) for p in args.sizes if p <= 500]
    peers = {"glassoFast": glasso_fast, "skglm": skglm, "GGLasso": gglasso}
    peers["scikit-learn"] = scikit_learn
    header("data", "p", "alpha", "structgraph, s", *(f"{name}, s" for name in peers))
    for name, X in sets + ([("prices", real(args.prices))] if args.prices else []):
        S, alpha = X.T @ X / len(X), 0.1
        problem = lambda: sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.L1(alpha))  # noqa: E731
        problem().solve()
        with threadpool_limits(1):
            seconds, fit = timed(lambda: problem().solve())
            theirs = [at_equal_accuracy(f, S, alpha, fit.objective) for f in peers.values()]
        row(name, len(S), alpha, seconds, *theirs)


def shapes(args):
    """The lasso beside glassoFast, on graphs of several shapes, with sparse and dense solutions."""
    rng = np.random.default_rng(args.seed)
    header("graph", "p", "alpha", "edges a node", "structgraph, s", "times faster than glassoFast")
    for p, alpha in (300, 0.15), (1000, 0.1), (600, 0.04):
        for name, precision in planted(p, rng):
            S = np.corrcoef(sample(precision, p, rng).T)
            problem = lambda: sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.L1(alpha))  # noqa: E731
            problem().solve()
            with threadpool_limits(1):
                seconds, fit = timed(lambda: problem().solve())
                theirs = at_equal_accuracy(glasso_fast, S, alpha, fit.objective)
            ratio = theirs if isinstance(theirs, str) else theirs / seconds
            row(name, p, alpha, len(fit.edges()) / p, seconds, ratio)


def defaults(args):
    """The tuned lasso beside pyhuge's default, which is neighbourhood selection."""
    import pyhuge

    def peer():
        return pyhuge.huge_select(pyhuge.huge(X, method="mb", verbose=False), verbose=False)

    rng = np.random.default_rng(args.seed)
    sg.GraphicalLasso().fit(clustered(20, 100, rng))  # compiles
    header("graph", "our s", "pyhuge's s", "our edge F1", "pyhuge's edge F1")
    for name, precision in planted(450, rng):
        X = sample(precision, 1000, rng)
        with threadpool_limits(1):
            seconds, model = timed(lambda: sg.GraphicalLasso().fit(X))
            their_seconds, theirs = timed(peer)
        graphs = model.precision_, np.eye(450) + theirs.refit.toarray()
        row(name, seconds, their_seconds, *(sg.metrics.edge_f1(precision, A) for A in graphs))


def buildable(p, loss, seed, most_terms):
    """Each combination that has a solution, with its name."""
    variables, losses, terms = catalogue(clustered(p, 4 * p, np.random.default_rng(seed)))
    factors = catalogue(sg.datasets.factor_graph(p, 2, seed=seed).sample(4 * p, seed=seed))[1]
    for variable, names in product(variables, term_sets(terms)):
        if len(names) <= most_terms:
            data = (factors if variable == "FactorPrecision" else losses)[loss]()
            with contextlib.suppress(*REFUSALS, sg.InputError):
                problem = declare(variables[variable], data, [terms[name] for name in names])
                problem.solve_quietly(max_iter=1, time_limit=0.01)
                yield " + ".join((variable, *names)), problem


def race(problem, ratio, time_limit):
    """Our seconds, and the reference's over ours. It is cut off once it has lost by `ratio`."""
    problem.solve_quietly(time_limit=time_limit)  # the first use of a kernel compiles it
    seconds, fit = timed(lambda: problem.solve_quietly(time_limit=time_limit), 3, 0.1)
    if not fit.status.solved:
        return seconds, 0.0

    def reference():
        with contextlib.suppress(sg.InfeasibleError):  # a search that is cut off may find nothing
            problem.solve_quietly("reference", time_limit=ratio * seconds)

    return seconds, timed(reference, 1)[0] / seconds


def reference(args):
    """Every variable and loss, with no term and each built-in one; with --pairs, each two."""
    sg.Problem(sg.Laplacian(), sg.Gaussian(np.eye(3))).solve("reference")  # imports CVXPY
    header("p", "loss", "required ratio", "combinations", "met", "our median, s", "short")
    for p, with_log_det, without in (20, 1, 1), (80, 50, 3):
        for loss in args.only or ("Gaussian", "StudentT", "Nearest", "Smoothness"):
            ratio = with_log_det if loss in ("Gaussian", "StudentT") else without
            races = {
                name: race(problem, ratio, args.time_limit)
                for name, problem in buildable(p, loss, args.seed, 1 + args.pairs)
            }
            short = [f"{n}: {r:.1f} ({s:.2g} s)" for n, (s, r) in races.items() if r < ratio]
            median = float(np.median([seconds for seconds, _ in races.values()]))
            row(p, loss, ratio, len(races), len(races) - len(short), median, "; ".join(short))
