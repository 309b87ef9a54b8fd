"""Work that takes many fits: paths, moving windows and tuning."""

import warnings

import numpy as np
from harness import clustered, header, isolated, real, row, timed
from sklearn.base import clone

import structgraph as sg

TURNS = 5


def samples(args):
    if args.prices:
        return real(args.prices)
    return clustered(471, 1440, np.random.default_rng(args.seed))


def in_turns(*works):
    """A row of seconds per turn. Ratios within a row are safe from the machine's slow spells."""
    return np.array([[timed(work, 1)[0] for work in works] for _ in range(TURNS)])


def windows(estimator, X, n):
    """A cold fit's seconds; and in cold fits, a start from the last window and from the answer."""
    times, last = [], clone(estimator).fit(X[:n]).result_
    for first in range(n // 20, n // 2, n // 20):
        rows = X[first : first + n]
        answer = estimator.fit(rows, start=last).result_
        times += list(
            in_turns(
                lambda: estimator.fit(rows),
                lambda: estimator.fit(rows, start=last),
                lambda: estimator.fit(rows, start=answer),
            )
        )
        last = answer
    cold, moved, settled = np.transpose(times)
    return map(float, np.median([cold, moved / cold, settled / cold], axis=1))


def path(estimator, X):
    """A 20-point path, in seconds and in the mean of the cold fits on its grid."""
    found = sg.path(estimator, X, progress=False)
    alone = [clone(estimator).set_params(**{found.parameter: v}) for v in found.table.index]
    warm, cold = in_turns(
        lambda: sg.path(estimator, X, progress=False), lambda: [each.fit(X) for each in alone]
    ).T
    return map(float, np.median([warm, len(alone) * warm / cold], axis=1))


def warm(args):
    X = samples(args)[:, :120]
    n = len(X) // 2
    header(
        "estimator",
        "20-point path, s",
        "in cold fits",
        "cold fit, s",
        "window moved by 5%, in cold fits",
        "start from the answer, in cold fits",
    )
    for estimator in (
        sg.KComponentGraph(3),
        sg.KComponentGraph(8),
        sg.KComponentGraph(3, nu=4),
        sg.GFA(3),
        sg.LaplacianGraph(),
        sg.BipartiteGraph(range(100)),
        sg.AttractiveGraph(),
        sg.GraphicalLasso(0.1),
    ):
        row(estimator, *path(estimator, X[:n]), *windows(estimator, X, n))


def wide(args):
    """The default lasso on 100 samples of 3,000 nodes, as in a study of gene expression."""
    rng = np.random.default_rng(args.seed)
    chain, modules = rng.standard_normal((2, 100, 3000))
    for node in range(1, 3000):
        chain[:, node] = 0.6 * chain[:, node - 1] + 0.8 * chain[:, node]
    modules += np.tile(rng.standard_normal((100, 60)), 50) * rng.uniform(0.3, 1.3, 3000)
    header("truth", "seconds", "peak MB")
    for name, X in ("a chain", chain), ("60 modules", modules):
        row(name, *isolated(lambda: timed(lambda: sg.GraphicalLasso().fit(X), 1)[0], 2))


def tuning(args):
    X = samples(args)
    header("estimator", "120 nodes, s", f"{X.shape[1]} nodes, s")
    warnings.simplefilter("ignore")
    for estimator in (
        sg.KComponentGraph(),
        sg.KComponentGraph(3, alpha="auto"),
        sg.LaplacianGraph("auto"),
        sg.LaplacianGraph(mean_degree=6),
        sg.GraphicalLasso(),
        sg.AttractiveGraph("auto"),
        sg.LatentGraphicalLasso(),
        sg.GFA(),
    ):
        estimator.fit(X[:200, :12])
        row(repr(estimator), *(timed(lambda: estimator.fit(X[:, :p]))[0] for p in (120, None)))
