"""What a proof costs beside the solve, and how small a gap it proves."""

import statistics
import time
from dataclasses import dataclass

import numpy as np
from features import MaxWeight
from harness import clustered, header, real, row, standardise

import structgraph as sg


@dataclass(frozen=True)
class Ball(sg.Constraint):
    radius: float

    def cvx(self, w):
        import cvxpy as cp

        return [cp.norm(w) <= self.radius]

    def project(self, w):
        return w * self.radius / max(np.linalg.norm(w), self.radius)


def problems(X):
    p, loss, unit = X.shape[1], sg.Gaussian(X.T @ X / len(X)), sg.Degree(1.0)
    funds = standardise(np.c_[X, np.transpose([X[:, g::11].mean(axis=1) for g in range(11)])])
    sides = sg.Bipartite(np.arange(p + 11) < p)
    smooth = sg.Smoothness(X) + sg.LogDegree(1.0) + sg.SquaredFrobenius(0.5)
    return {
        "Laplacian": lambda: sg.Problem(sg.Laplacian(), loss),
        "Unit degrees": lambda: sg.Problem(sg.Laplacian(), loss, unit),
        "Bipartite": lambda: sg.Problem(sides, sg.Gaussian.from_samples(funds), unit),
        "Smoothness": lambda: sg.Problem(sg.Laplacian(), smooth),
        "Lasso": lambda: sg.Problem(sg.Precision(), loss + sg.L1(0.1)),
        "Sparse lasso": lambda: sg.Problem(sg.Precision(), loss + sg.L1(0.6)),
        "Attractive": lambda: sg.Problem(sg.Precision(), loss, sg.Attractive()),
        "A user's cap": lambda: sg.Problem(sg.Laplacian(), loss, MaxWeight()),
        "A user's projection": lambda: sg.Problem(sg.Laplacian(), loss, Ball(0.2 * p**0.5)),
    }


def run(args):
    X = real(args.prices) if args.prices else clustered(471, 1400, np.random.default_rng(args.seed))
    header("Problem", "p", "Solve, s", "`fit.gap`, s", "Ratio", "Gap a node")
    for p in 118, X.shape[1]:
        for name, build in problems(X[:, :p]).items():
            solves, proofs = [], []
            while len(solves) < 9 and sum(solves) < 2:
                began = time.perf_counter()
                fit = build().solve()
                solves.append((solved := time.perf_counter()) - began)
                gap = fit.gap
                proofs.append(time.perf_counter() - solved)
            solve, proof = statistics.median(solves), statistics.median(proofs)
            row(name, p, solve, proof, proof / solve, f"{gap / p:.0e}")
