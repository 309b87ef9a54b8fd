"""Data and timing that the benchmarks share."""

import multiprocessing
import resource
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits


def standardise(X):
    X = np.asarray(X, dtype=float)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def clustered(p, n, rng, groups=None):
    """Returns with a market factor and one factor per group. The first nodes cover every group."""
    groups = groups or min(10, max(2, p // 10))
    X = rng.standard_normal((n, p))
    X += rng.standard_normal((n, groups))[:, np.arange(p) % groups] * rng.uniform(0.5, 1.3, p)
    X += rng.standard_normal((n, 1)) * rng.uniform(0.5, 1.0, p)
    return standardise(X)


def planted(p, rng):
    """Sparse precisions of several shapes, by name. The least eigenvalue of each is 0.2."""
    nodes = np.arange(p)
    side = int(np.sqrt(p))
    steps = nodes - nodes[:, None]
    masks = {
        "Random": rng.random((p, p)) < 3 / p,
        "Hubs": nodes[:, None] == nodes // 20 * 20,
        "Bands": steps <= 3,
        "Blocks": (nodes[:, None] // 10 == nodes // 10) & (rng.random((p, p)) < 0.4),
        "Grid": ((steps == 1) & (nodes % side > 0)) | (steps == side),
    }
    for name, mask in masks.items():
        A = 0.3 * np.triu(mask, 1)
        A += A.T
        yield name, A + (0.2 - np.linalg.eigvalsh(A)[0]) * np.eye(p)


def sample(precision, n, rng):
    noise = rng.standard_normal((len(precision), n))
    return standardise(np.linalg.solve(np.linalg.cholesky(precision).T, noise).T)


def real(path: Path):
    """Standardised log returns from a CSV of prices."""
    return standardise(np.log(pd.read_csv(path, index_col=0)).diff().dropna())


def timed(work, repeats=5, budget=1.0):
    """The median seconds of a few calls, fewer if they are slow, and the last value."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        value = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), value


def isolated(work, threads):
    """Call `work` in a fork with this many BLAS threads. Return its value and its peak in MB.

    The peak is that of the whole process: the interpreter, the libraries and the data count.
    """

    def child(pipe):
        with threadpool_limits(threads):
            time.sleep(0.3)  # a fork's new BLAS threads spin for a moment
            value = work()
        pipe.send((value, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=child, args=(theirs,))
    process.start()
    theirs.close()
    answer = ours.recv()
    process.join()
    return answer


def row(*cells):
    """Print one row of a Markdown table."""
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))
