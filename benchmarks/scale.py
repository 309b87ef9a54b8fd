"""Large sparse problems, and the coverage of the bootstrap's intervals."""

import numpy as np
from harness import header, isolated, row, standardise, timed
from scipy import sparse
from scipy.signal import lfilter
from scipy.sparse.linalg import splu

import structgraph as sg


def on_a_grid(side, rng):
    """Noise that is smoothed over a grid, on that grid's support."""
    mask = sparse.csc_array(sg.lattice(side, side), dtype=float)
    blur = splu(sparse.csc_array(sparse.diags_array(mask.sum(axis=1) + 0.25) - mask))
    X, support = blur.solve(rng.standard_normal((side**2, 100))).T, sg.Support(mask > 0)
    return lambda: sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), [support])


def on_a_chain(p, rng):
    X = standardise(lfilter([1], [1, -0.5], rng.standard_normal((500, p)), axis=1))
    return lambda: sg.Problem(sg.Precision(), sg.Gaussian.from_samples(X) + sg.L1(0.3))


def sparse_problems(args):
    rng = np.random.default_rng(args.seed)
    header("Problem", "Nodes", "Seconds", "Gap a node", "Peak MB")
    for name, make, sizes in (
        ("Laplacian on a grid, 100 samples", on_a_grid, (100, 317)),
        ("Lasso on a chain, 500 samples", on_a_chain, (5000, 20_000)),
    ):
        make(sizes[0], rng)().solve()  # compiles
        for size in sizes:

            def work(make=make, size=size):
                declare = make(size, rng)
                seconds, fit = timed(lambda: declare().solve())
                return len(fit.nodes), seconds, fit.gap / len(fit.nodes)

            figures, peak = isolated(work, 2)
            row(name, *figures, round(peak))


def coverage(args):
    """The share of the true edges that were found whose 95% interval holds the true weight."""
    header("Estimator", "200 samples", "2,000 samples")
    for alpha in 0.0, 0.002, 0.02:
        estimator, shares = sg.LaplacianGraph(alpha, standardize=False), []
        for n in 200, 2000:
            covered = []
            for seed in range(args.seed, args.seed + 10):
                truth = sg.datasets.grid_graph(5, 5, seed=seed)
                edges = sg.edge_stability(estimator, truth.sample(n, seed=seed), progress=False)
                true = -truth.matrix[edges.source, edges.target]
                covered += list(((edges.low <= true) & (true <= edges.high))[true > 0])
            shares.append(float(np.mean(covered)))
        row(f"alpha = {alpha:g}", *shares)
