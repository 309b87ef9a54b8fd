"""Small models in CVXPY whose terms ignore the data's scale: how many are solved in a second."""

import cvxpy as cp
import numpy as np
from harness import header, row

import structgraph as sg

P = 6
DRAWS = 400
MAPS = [
    lambda x, rng: x,
    lambda x, rng: x - rng.uniform(size=x.size),
    lambda x, rng: x - cp.Variable(),
    lambda x, rng: x[rng.permutation(x.size)[:3]],
    lambda x, rng: rng.normal(size=(3, x.size)) @ x,
    lambda x, rng: cp.cumsum(x),
]
FUNCTIONS = [
    cp.norm1,
    cp.norm,
    cp.norm_inf,
    cp.sum_squares,
    lambda x: cp.pnorm(x, 4),
    lambda x: cp.sum(cp.huber(x, 0.5)),
    lambda x: cp.sum_largest(cp.abs(x), 2),
    lambda x: cp.log_sum_exp(cp.hstack([x, -x])),
    lambda x: cp.sum(cp.logistic(cp.hstack([x, -x]))),
    lambda x: cp.sigma_max(cp.bmat([[x[0], x[1]], [x[2], x[0]]])),
]


def draw(rng, scale):
    """A function of a linear map of the graph, as a penalty or as a bound with a slack."""
    S = scale * np.corrcoef((rng.normal(size=(40, P)) + rng.normal(size=(40, 1))).T)
    G = [sg.Laplacian, sg.Precision][rng.integers(2)](nodes=P)
    view = [G.weights, G.degrees, cp.diag(G.matrix)][rng.integers(3)]
    term = FUNCTIONS[rng.integers(len(FUNCTIONS))](MAPS[rng.integers(len(MAPS))](view, rng))
    if rng.random() < 0.5:
        return sg.Problem(G, sg.Gaussian(S) + rng.uniform(0.1, 1) * term)
    slack = cp.Variable(nonneg=True)
    return sg.Problem(G, sg.Gaussian(S) + slack, [term <= 1 + slack])


def run(args):
    header("Covariance times", "Draws", "Solved in a second", "And with a gap below 1e-3")
    for scale in 1.0, 1e-4, 1e5, 1e-8, 1e10:
        rng = np.random.default_rng(args.seed)
        fits = [draw(rng, scale).solve_quietly(time_limit=1) for _ in range(DRAWS)]
        solved = [fit for fit in fits if fit.status.solved]
        row(f"{scale:g}", DRAWS, len(solved), sum(fit.gap < 1e-3 for fit in solved))
