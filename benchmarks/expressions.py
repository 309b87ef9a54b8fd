"""Models in plain CVXPY: the fast back end beside SCS on the same program."""

import time
import warnings

import cvxpy as cp
import numpy as np
from harness import clustered, header, isolated, real, row

import structgraph as sg

LARGEST_FOR_SCS = 120
TOLERANCES = 10.0 ** -np.arange(4, 9)
CLOSE = 1e-6  # for each node, between two objectives


def hidden_factors(G, p):
    Z = cp.Variable((p, p), PSD=True)
    return 0.1 * cp.norm1(cp.upper_tri(G.matrix + Z)) + 0.5 * cp.trace(Z), []


ON_LAPLACIANS = {
    "Huber": lambda G, p: (10 * cp.sum(cp.huber(G.weights, 0.1)), []),
    "Entropy": lambda G, p: (-0.02 * cp.sum(cp.entr(G.weights)), []),
    "A ball": lambda G, p: (0, [cp.norm(G.weights) <= 0.2 * p**0.5]),
    "Level degrees": lambda G, p: (0.2 * cp.norm1(G.degrees - cp.Variable()), []),
    "Largest degrees": lambda G, p: (0, [cp.sum_largest(G.degrees, 10) <= 20]),
    "Largest weights": lambda G, p: (cp.sum_largest(G.weights, 20), []),
    "Largest eigenvalue": lambda G, p: (0, [cp.lambda_max(G.matrix) <= 3]),
    "Soft maximum of degrees": lambda G, p: (5 * cp.log_sum_exp(G.degrees), []),
    "Power 1.5": lambda G, p: (cp.sum(cp.power(G.weights, 1.5)), []),
    "Exponential": lambda G, p: (cp.sum(cp.exp(G.weights)), []),
    "Relative entropy": lambda G, p: (0.05 * cp.sum(cp.kl_div(G.weights, 1 / p)), []),
    "Variance of degrees": lambda G, p: (p * cp.var(G.degrees), []),
}
ON_PRECISIONS = {
    "Group norms": lambda G, p: (0.3 * cp.sum(cp.norm(G.matrix, axis=1)), []),
    "Hidden factors": hidden_factors,
    "Bounded entries": lambda G, p: (0.1 * cp.norm1(G.weights), [cp.norm_inf(G.weights) <= 0.3]),
    "Nuclear norm": lambda G, p: (0.1 * cp.normNuc(G.matrix - np.eye(p)), []),
    "Spectral norm": lambda G, p: (0.1 * cp.norm1(G.weights), [cp.sigma_max(G.matrix) <= 3]),
}


def d_trace(G, S):
    fit = cp.sum_squares(np.linalg.cholesky(S).T @ G.matrix) / 2
    return fit - cp.trace(G.matrix) + 0.2 * cp.norm1(G.weights), []


def concord(G, S):
    fit = cp.sum_squares(np.linalg.cholesky(S).T @ G.matrix) / 2
    return fit - cp.sum(cp.log(cp.diag(G.matrix))) + 0.2 * cp.norm1(G.weights), []


def commuting(G, S):
    misfit = cp.sum_squares(S @ G.matrix - G.matrix @ S)
    rules = [G.weights >= 0, cp.diag(G.matrix) == 0, G.degrees == 1]
    return misfit + 0.1 * cp.sum_squares(G.weights), rules


def clime(G, S):
    return cp.norm1(G.matrix), [cp.abs(S @ G.matrix - np.eye(len(S))) <= 0.2]


OWN_LOSSES = {
    "D-trace": d_trace,
    "CONCORD": concord,
    "Spectral templates": commuting,
    "CLIME": clime,
}


def build(name, S):
    """A model on its own variable, which has the Gaussian loss unless it is `Symmetric`."""
    p = len(S)
    if name in OWN_LOSSES:
        G = sg.Symmetric(nodes=p)
        return sg.Problem(G, *OWN_LOSSES[name](G, S))
    G = (sg.Laplacian if name in ON_LAPLACIANS else sg.Precision)(nodes=p)
    summand, constraints = (ON_LAPLACIANS | ON_PRECISIONS)[name](G, p)
    return sg.Problem(G, sg.Gaussian(S) + summand, constraints)


def by_scs(name, S, objective, time_limit):
    """The seconds at the loosest tolerance that comes close to our objective, and that one."""
    for eps in TOLERANCES:
        program = build(name, S).to_cvxpy()[0]
        began = time.perf_counter()
        value = program.solve(cp.SCS, eps=eps, time_limit_secs=time_limit)
        seconds = time.perf_counter() - began
        if abs(value - objective) < CLOSE * len(S):
            return seconds, f"{eps:.0e}"
        if seconds > time_limit:
            break
    return seconds, "none"


def run(args):
    warnings.simplefilter("ignore")
    X = real(args.prices) if args.prices else clustered(471, 1400, np.random.default_rng(args.seed))
    header("Model", "p", "Seconds", "Status", "Peak MB", "SCS", "At a tolerance of", "Ratio")
    for p in sorted({min(size, X.shape[1]) for size in args.sizes}):
        S = np.corrcoef(X[:, :p].T)
        for name in ON_LAPLACIANS | ON_PRECISIONS | OWN_LOSSES:
            if args.only and name not in args.only:
                continue

            def ours():
                began = time.perf_counter()
                fit = build(name, S).solve_quietly(time_limit=args.time_limit)
                return time.perf_counter() - began, str(fit.status), fit.objective

            build(name, S[:40, :40]).solve_quietly(max_iter=3)  # compiles the kernels
            (seconds, status, objective), peak = isolated(ours, 1)
            peer = ["", "", ""]
            if p <= LARGEST_FOR_SCS:
                theirs, eps = by_scs(name, S, objective, args.time_limit)
                peer = [theirs, eps, theirs / seconds]
            row(name, p, seconds, status, round(peak), *peer)
