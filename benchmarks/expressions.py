"""Models in plain CVXPY: the fast back end beside SCS on the same program."""

import time

import cvxpy as cp
import numpy as np
from harness import clustered, header, isolated, real, row

import structgraph as sg

LARGEST_FOR_SCS = 120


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


def run(args):
    X = real(args.prices) if args.prices else clustered(471, 1400, np.random.default_rng(args.seed))
    header("Model", "p", "Seconds", "Status", "Peak MB", "SCS", "Ratio", "Objective less SCS's")
    for p in sorted({min(size, X.shape[1]) for size in args.sizes}):
        loss = sg.Gaussian(np.corrcoef(X[:, :p].T))
        for name, model in (ON_LAPLACIANS | ON_PRECISIONS).items():
            if args.only and name not in args.only:
                continue

            def build(loss=loss, name=name, model=model):
                G = (sg.Laplacian if name in ON_LAPLACIANS else sg.Precision)(nodes=loss.nodes)
                summand, constraints = model(G, len(loss.nodes))
                return sg.Problem(G, loss + summand, constraints)

            def ours(build=build):
                began = time.perf_counter()
                fit = build().solve_quietly(time_limit=args.time_limit)
                return time.perf_counter() - began, str(fit.status), fit.objective

            build(sg.Gaussian(loss.S[:20, :20])).solve_quietly(max_iter=2)  # compiles the kernels
            (seconds, status, objective), peak = isolated(ours, 1)
            peer = ["", "", ""]
            if p <= LARGEST_FOR_SCS:
                program, began = build().to_cvxpy()[0], time.perf_counter()
                value = program.solve(cp.SCS, eps=1e-7, time_limit_secs=args.time_limit)
                theirs = time.perf_counter() - began
                peer = [theirs, theirs / seconds, f"{objective - value:.0e}"]
            row(name, p, seconds, status, round(peak), *peer)
