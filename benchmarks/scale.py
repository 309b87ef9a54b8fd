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


def around_a_hub(p, rng):
    """A chain whose every node also follows the first, on that support."""
    X = lfilter([1], [1, -0.5], rng.standard_normal((500, p)), axis=1)
    X[:, 1:] += 0.5 * X[:, :1]
    star = sparse.vstack([sparse.csr_array(np.ones((1, p))), sparse.csr_array((p - 1, p))])
    mask = sparse.csr_array(star + sparse.eye_array(p, k=1))
    support = sg.Support(mask + mask.T)
    return lambda: sg.Problem(sg.Precision(), sg.Gaussian.from_samples(X), [support])


def among_points(p, rng):
    """Kalofolias's model over all pairs of Gaussian points in 20 dimensions."""
    terms = sg.Smoothness(rng.standard_normal((20, p))) + sg.LogDegree(1.0)
    return lambda: sg.Problem(sg.Laplacian(), terms + sg.SquaredFrobenius(0.5))


def refusal(p, rng):
    """The seconds until a random support with ten neighbours a node is refused."""
    loss = sg.Gaussian.from_samples(rng.standard_normal((20, p)))
    mask = sparse.random_array((p, p), density=5 / p, rng=rng) + sparse.eye_array(p, k=1)
    support = sg.Support(sparse.csr_array(mask + mask.T))

    def declare():
        try:
            sg.Problem(sg.Laplacian(), loss, [support])
        except sg.InputError:
            return
        raise AssertionError("The support was not refused.")

    return timed(declare)[0]


def sparse_problems(args):
    rng = np.random.default_rng(args.seed)
    header("Problem", "Nodes", "Seconds", "Gap a node", "Peak MB")
    for name, make, sizes in (
        ("Laplacian on a grid, 100 samples", on_a_grid, (100, 317)),
        ("Lasso on a chain, 500 samples", on_a_chain, (5000, 20_000)),
        ("Precision on a chain with a hub, 500 samples", around_a_hub, (5000, 20_000)),
        ("Smooth graph over all pairs, 20 signals", among_points, (8000, 50_000)),
    ):
        make(sizes[0], rng)().solve()  # compiles
        for size in sizes:

            def work(make=make, size=size):
                declare = make(size, rng)
                seconds, fit = timed(lambda: declare().solve())
                return len(fit.nodes), seconds, fit.gap / len(fit.nodes)

            figures, peak = isolated(work, 2)
            row(name, *figures, round(peak))
    row("Refusal of a random support", 50_000, refusal(50_000, rng), "", "")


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
