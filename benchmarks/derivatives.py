"""What a gradient costs: in fits at a real size, and beside cvxpylayers at 50 nodes.

    python benchmarks/derivatives.py [PRICES.csv] [--nodes 50]

It needs PyTorch and cvxpylayers. Without prices, it generates the returns of 471 stocks.
"""

import argparse
from pathlib import Path

import cvxpy as cp
import numpy as np
import torch
from cvxpylayers.torch import CvxpyLayer
from harness import clustered, header, real, row, timed

import structgraph as sg
from structgraph.torch import Layer

ALPHA = 0.1


def lasso(S):
    return sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.L1(ALPHA))


def in_fits(X):
    S = X.T @ X / len(X)
    header(f"Model, {len(S)} nodes", "Fit, s", "Gradient, s", "Gradient, in fits")
    halves = [lasso(part.T @ part / len(part)) for part in np.array_split(X, 2)]
    G = sg.Laplacian(nodes=len(S))
    problems = {
        "Lasso": lasso(S),
        "Laplacian": sg.Problem(sg.Laplacian(), sg.Gaussian(S)),
        "Unit degrees": sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Degree(1.0)]),
        "A budget": sg.Problem(
            sg.Precision(), sg.Gaussian(S), [sg.OffDiagonalBudget(0.7 * len(S))]
        ),
        "Hidden factors": sg.Problem(sg.LatentPrecision(0.5), sg.Gaussian(S) + sg.L1(0.05)),
        "A penalty in CVXPY": sg.Problem(G, sg.Gaussian(S) + cp.sum_squares(G.weights)),
        "A bound in CVXPY": sg.Problem(G, sg.Gaussian(S), [cp.max(G.degrees) <= 2]),
        "Two lassos, `Group`": sg.Joint(halves, sg.Group(0.05)),
        "Two lassos, `Fused`": sg.Joint(halves, sg.Fused(0.05)),
    }
    for name, problem in problems.items():
        fit = problem.solve()
        dA = [S, S] if isinstance(problem, sg.Joint) else S
        fit.vjp(dA)  # it loads the compiled code
        of_fit = timed(problem.solve, budget=3.0)[0]
        of_gradient = timed(lambda: fit.vjp(dA)["S"], budget=3.0)[0]
        row(name, of_fit, of_gradient, of_gradient / of_fit)


def their_layer(p, eps):
    A = cp.Variable((p, p), symmetric=True)
    S = cp.Parameter((p, p))
    alpha = cp.Parameter(nonneg=True)
    objective = cp.sum(cp.multiply(S, A)) - cp.log_det(A) + 2 * alpha * cp.norm1(cp.upper_tri(A))
    layer = CvxpyLayer(cp.Problem(cp.Minimize(objective)), [S, alpha], [A], solver="DIFFCP")
    options = {} if eps is None else {"eps": eps}
    return lambda *inputs: layer(*inputs, solver_args=options)[0]


def both_ways(layer, S, dA):
    """The gradient in S, from a solve that starts cold."""
    inputs = [torch.tensor(np.array(value), requires_grad=True) for value in (S, ALPHA)]
    (layer(*inputs) * torch.tensor(dA)).sum().backward()
    gradient = inputs[0].grad.numpy()
    return (gradient + gradient.T) / 2


def exact_gradient(S, dA):
    """From the dense Hessian on the support of a close solve."""
    A = lasso(S).solve(tol=1e-11).matrix
    W = np.linalg.inv(A)
    used = np.flatnonzero(A)
    gradient = np.zeros(A.size)
    hessian = np.kron(W, W)[np.ix_(used, used)]
    gradient[used] = -np.linalg.solve(hessian, (dA + dA.T).ravel()[used] / 2)
    return gradient.reshape(A.shape)


def beside_cvxpylayers(X):
    S = X.T @ X / len(X)
    dA = np.random.default_rng(0).normal(size=S.shape)
    exact = exact_gradient(S, dA)
    layers = {
        "structgraph": Layer(lasso(S), ["S", "alpha"], warm_start=False),
        "cvxpylayers, at its defaults": their_layer(len(S), None),
        "cvxpylayers, eps = 1e-6": their_layer(len(S), 1e-6),
    }
    header(f"Layer, {len(S)} nodes", "Forward and backward, s", "Ratio", "Gradient's error")
    ours = None
    for name, layer in layers.items():
        both_ways(layer, S, dA)
        seconds, gradient = timed(lambda: both_ways(layer, S, dA), budget=3.0)
        ours = ours or seconds
        row(name, seconds, seconds / ours, np.linalg.norm(gradient - exact) / np.linalg.norm(exact))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prices", type=Path, nargs="?")
    parser.add_argument("--nodes", type=int, default=50, help="for the layers")
    args = parser.parse_args()
    X = real(args.prices) if args.prices else clustered(471, 1500, np.random.default_rng(0))
    in_fits(X)
    beside_cvxpylayers(X[:, : args.nodes])
