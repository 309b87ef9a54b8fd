"""Several graphs and hidden factors: beside GGLasso, and by the number of graphs."""

import contextlib
import io

import numpy as np
from harness import clustered, header, isolated, real, row, timed
from threadpoolctl import threadpool_limits

import structgraph as sg


def lassos(covariances, alpha=0.1):
    return [sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.L1(alpha)) for S in covariances]


def joint_race(X, count, coupling):
    from gglasso.solver.admm_solver import ADMM_MGL

    S = np.array([np.corrcoef(part.T) for part in np.array_split(X, count)])
    kind, eyes = "FGL" if coupling.is_fused else "GGL", np.array([np.eye(X.shape[1])] * count)

    def peer(tol):
        return ADMM_MGL(S, 0.1, coupling.beta, kind, eyes, tol=tol, rtol=tol)[0]["Theta"]

    return lambda: sg.Joint(lassos(S), coupling), peer, count * X.shape[1]


def latent_race(X):
    from gglasso.solver.single_admm_solver import ADMM_SGL

    S = np.corrcoef(X.T)

    def peer(tol):
        found = ADMM_SGL(S, 0.05, np.eye(len(S)), tol=tol, rtol=tol, latent=True, mu1=0.5)[0]
        return found["Theta"], found["L"]

    return lambda: sg.Problem(sg.LatentPrecision(0.5), sg.Gaussian(S) + sg.L1(0.05)), peer, len(S)


def race(build, peer, nodes):
    """Our seconds, and the peer's at the loosest tolerance that is within 1e-6 a node of us."""
    build().solve()
    ours, fit = timed(lambda: build().solve())
    with contextlib.redirect_stdout(io.StringIO()):
        peer(0.1)  # compiles
        for tol in 10.0 ** -np.arange(4, 10):
            theirs, answer = timed(lambda: peer(tol), 3)
            if build().evaluate(answer) < fit.objective + 1e-6 * nodes:
                return ours, theirs, theirs / ours
    return ours, "fails", ""


def run(args):
    rng = np.random.default_rng(args.seed)
    sets = [("Generated", clustered(300, 1500, rng))] + (
        [("Stocks", real(args.prices))] if args.prices else []
    )
    header("Model", "Data", "structgraph, s", "GGLasso, s", "Ratio")
    for name, X in sets:
        with threadpool_limits(1):
            row("Group, 5 graphs of 100", name, *race(*joint_race(X[:, :100], 5, sg.Group(0.05))))
            row("Fused, 10 graphs of 100", name, *race(*joint_race(X[:, :100], 10, sg.Fused(0.05))))
            row("Latent, 100 nodes", name, *race(*latent_race(X[:, :100])))
            row(f"Latent, {X.shape[1]} nodes", name, *race(*latent_race(X)))

    X, unit = clustered(50, 10_000, rng), [sg.Degree(1.0)]
    kinds = {
        "Precisions": lassos,
        "Laplacians": lambda Ss: [sg.Problem(sg.Laplacian(), sg.Gaussian(S)) for S in Ss],
        "Unit degrees": lambda Ss: [sg.Problem(sg.Laplacian(), sg.Gaussian(S), unit) for S in Ss],
        "Five components": lambda Ss: [
            sg.Problem(sg.Laplacian(), sg.Gaussian(S), [*unit, sg.Components(5)]) for S in Ss
        ],
    }
    header("Fused graphs of 50 nodes", "10 graphs, s", "Peak MB", "100 graphs, s", "Peak MB")
    for name, declare in kinds.items():
        cells = []
        for count in 2, 10, 100:
            S = [np.corrcoef(part.T) for part in np.split(X, 100)[:count]]
            solve = lambda: timed(lambda: sg.Joint(declare(S), sg.Fused(0.05)).solve(), 3)[0]  # noqa: E731
            cells += isolated(solve, 1) if count > 2 else [solve()] * 0  # the first compiles
        row(name, *cells)
