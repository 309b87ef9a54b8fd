"""The error rates and the power of `edge_tests` and `group_test`, and false edges in random walks.

Run it as ``python benchmarks/evidence.py edges``, or with ``groups``, ``walks`` or ``shuffled``.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import header, row
from scipy.signal import lfilter

import structgraph as sg

LEVEL = 0.05
CLEAR = 0.1  # the least partial correlation that counts as an edge, for power and coverage


# Precision matrices


def empty(p, rng):
    return np.eye(p)


def chain(p, rng):
    return np.eye(p) - 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1))


def strong_chain(p, rng):
    """Neighbours have a correlation of 0.95."""
    steps = np.eye(p) - 0.95 * np.eye(p, k=-1)
    steps[0, 0] = np.sqrt(1 - 0.95**2)
    return steps.T @ steps


def strong_pairs(p, rng):
    return np.kron(np.eye(p // 2), [[1, -0.9], [-0.9, 1]])


def hubs(p, rng, size=10):
    steps = np.eye(p)
    leaves = np.flatnonzero(np.arange(p) % size)
    steps[leaves, leaves - leaves % size] = -1.0
    return steps.T @ steps


def large_hubs(p, rng):
    return hubs(p, rng, size=50)


def blocks(p, rng):
    return np.kron(np.eye(p // 4), np.linalg.inv(0.3 * np.eye(4) + 0.7))


def random_graph(p, rng, degree=3):
    sizes = rng.choice([-1, 1], (p, p)) * rng.uniform(0.5, 1, (p, p))
    weights = np.triu((rng.random((p, p)) < degree / p) * sizes, 1)
    weights += weights.T
    return weights - 1.1 * np.linalg.eigvalsh(weights)[0] * np.eye(p)


def dense(p, rng):
    return random_graph(p, rng, degree=p / 2)


def common_factor(p, rng):
    """A chain, and a hidden factor that has half of the variance."""
    return np.linalg.inv(np.linalg.inv(chain(p, rng)) + 1.7)


# Kinds of row, each made from independent normal rows


def normal(X, rng):
    return X


def memory(X, rng, persistence=0.8):
    start = X[:1] * persistence / np.sqrt(1 - persistence**2)
    return lfilter([1], [1, -persistence], X[1:], axis=0, zi=start)[0]


def short_memory(X, rng):
    return memory(X, rng, 0.5)


def subjects(X, rng, n_each=10):
    """Half of the variance is between subjects, whose rows stand together."""
    n_subjects = len(X) // (n_each + 1)
    return X[:n_subjects].repeat(n_each, axis=0) + X[-n_subjects * n_each :]


def walks(X, rng):
    return X.cumsum(axis=0)


def tails(X, rng, nu=4):
    return X / np.sqrt(rng.chisquare(nu, (len(X), 1)) / nu)


def volatility(X, rng):
    return X * np.exp(0.15 * memory(rng.standard_normal((len(X) + 1, 1)), rng, 0.95))


def gaps(X, rng, share=0.2):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def half_gaps(X, rng):
    return gaps(X, rng, 0.5)


def short_columns(X, rng):
    X = X.copy()
    X[len(X) // 5 :, ::5] = np.nan
    return X


def tails_and_gaps(X, rng):
    return gaps(tails(X, rng), rng)


def memory_and_gaps(X, rng):
    return gaps(memory(X, rng), rng)


def skewed(X, rng):
    return np.exp(X)


def sum_to_zero(X, rng):
    return X - X.mean(axis=1, keepdims=True)


def binary(X, rng):
    return 1.0 * (rng.uniform(-1.5, 1.5, X.shape[1]) < X)


def answers(X, rng):
    return np.digitize(X, [-1.0, 0.0, 1.0])


def rare_answers(X, rng):
    return 1.0 * (1.65 * X.std(axis=0) < X)


def answers_and_gaps(X, rng):
    return gaps(answers(X, rng), rng)


def answers_with_memory(X, rng):
    return answers(memory(X, rng), rng)


def higher_answers(X, rng):
    return answers(X + 0.5, rng)


def rescaled(X, rng):
    return X * rng.uniform(0.2, 5, X.shape[1]) + rng.normal(0, 3, X.shape[1])


def sample(precision, n, rng):
    factor = np.linalg.cholesky(np.linalg.inv(precision))
    return rng.standard_normal((n, len(precision))) @ factor.T


def words(function):
    return function.__name__.replace("_", " ")


def share(values):
    return f"{np.mean(values):.1%}" if len(values) else ""


class Edges(NamedTuple):
    graph: Callable
    p: int
    n: int
    rows: Callable = normal
    correlation: str = "pearson"


SUFFIXES = {"pearson": "", "spearman": ", by ranks", "polychoric": ", polychoric"}
EDGES = [
    Edges(empty, 30, 400),
    Edges(empty, 100, 60),
    Edges(chain, 30, 400),
    Edges(chain, 150, 120),
    Edges(strong_chain, 100, 80),
    Edges(strong_pairs, 100, 80),
    Edges(hubs, 150, 140),
    Edges(blocks, 160, 150),
    Edges(random_graph, 150, 140),
    Edges(dense, 30, 1000),
    Edges(common_factor, 30, 400),
    Edges(common_factor, 100, 80),
    Edges(large_hubs, 100, 80),
    Edges(dense, 60, 100),
    Edges(empty, 30, 400, memory),
    Edges(empty, 20, 300, walks),
    Edges(chain, 30, 1500, memory),
    Edges(chain, 100, 600, memory),
    Edges(empty, 30, 400, tails),
    Edges(chain, 30, 400, tails),
    Edges(chain, 150, 140, tails),
    Edges(strong_pairs, 30, 400, tails),
    Edges(chain, 30, 400, volatility),
    Edges(chain, 20, 400, gaps),
    Edges(chain, 60, 100, gaps),
    Edges(chain, 20, 400, short_columns),
    Edges(chain, 20, 400, tails_and_gaps),
    Edges(chain, 20, 1000, memory_and_gaps),
    Edges(chain, 20, 400, half_gaps),
    Edges(chain, 30, 400, skewed, "spearman"),
    Edges(chain, 150, 120, skewed, "spearman"),
    Edges(strong_pairs, 30, 400, skewed, "spearman"),
    Edges(chain, 30, 400, sum_to_zero),
    Edges(chain, 150, 120, sum_to_zero),
    Edges(empty, 30, 400, binary),
    Edges(chain, 10, 2000, answers),
    Edges(chain, 10, 2000, answers, "polychoric"),
    Edges(chain, 20, 300, answers, "polychoric"),
    Edges(chain, 10, 1000, binary, "polychoric"),
    Edges(empty, 10, 4000, rare_answers, "polychoric"),
    Edges(chain, 10, 4000, rare_answers, "polychoric"),
    Edges(chain, 10, 500, answers_and_gaps, "polychoric"),
    Edges(chain, 10, 1500, answers_with_memory, "polychoric"),
    Edges(chain, 20, 880, subjects),
]


def edge_rates(case, draws, seed):
    """False discoveries, power, and the coverage of the edges and of the other pairs."""
    false, found, covered, others, errors = [], [], [], [], []
    for draw in range(draws):
        rng = np.random.default_rng([seed, draw])
        precision = case.graph(case.p, rng)
        scale = np.sqrt(precision.diagonal())
        truth = (-precision / np.outer(scale, scale))[np.triu_indices(case.p, 1)]
        X = case.rows(sample(precision, case.n, rng), rng)
        table = sg.edge_tests(X, correlation=case.correlation)
        chosen = table.q_value.to_numpy() < LEVEL
        covers = ((table.low < truth) & (truth < table.high)).to_numpy()
        is_edge = np.abs(truth) >= CLEAR
        if (truth == 0).any():
            false.append((chosen & (truth == 0)).sum() / max(chosen.sum(), 1))
        found.extend(chosen[is_edge])
        covered.extend(covers[is_edge])
        others.extend(covers[~is_edge])
        errors.extend(((table.estimate - truth) * np.sign(truth))[is_edge])
    bias = f"{np.mean(errors):+.3f}" if errors else ""
    return share(false), share(found), share(covered), share(others), bias


def run_edges(args):
    header("Graph", "p", "n", "Rows", "False", "Power", "Edges covered", "Others covered", "Bias")
    for case in EDGES[args.first : args.last]:
        rows = words(case.rows) + SUFFIXES[case.correlation]
        # With no edge, a draw's share of false discoveries is 0 or 1, so more draws are needed.
        draws = args.draws * (5 if case.graph is empty else 1)
        row(words(case.graph), case.p, case.n, rows, *edge_rates(case, draws, args.seed))


class Groups(NamedTuple):
    """The last group has `last_rows`, if they are given."""

    estimator: object
    sizes: tuple = (200, 200)
    rows: Callable = normal
    last_rows: Callable | None = None
    p: int = 10


LASSO = sg.GraphicalLasso(0.05)
PAIRWISE = sg.GraphicalLasso(0.05, missing="pairwise")
GROUPS = [
    Groups(LASSO),
    Groups(LASSO, (40, 400)),
    Groups(LASSO, (150, 150, 150)),
    Groups(LASSO, (100, 300), last_rows=rescaled),
    Groups(LASSO, (100, 300), tails),
    Groups(LASSO, (1000, 1000), memory),
    Groups(LASSO, (300, 900), memory),
    Groups(LASSO, (300, 900), volatility),
    Groups(PAIRWISE, (300, 100), last_rows=gaps),
    Groups(PAIRWISE, rows=tails_and_gaps),
    Groups(sg.GraphicalLasso()),
    Groups(sg.GraphicalLasso(), (300, 300), p=40),
    Groups(sg.LaplacianGraph()),
    Groups(LASSO, (300, 100), last_rows=tails),
    Groups(sg.GraphicalLasso(0.05, correlation="spearman"), (200, 400), answers, higher_answers),
    Groups(LASSO, (900, 300), last_rows=memory),
    Groups(sg.GraphicalLasso(0.05, nu=4), (300, 100), last_rows=tails),
    Groups(LASSO, (900, 300), short_memory, memory),
]


def compare(case, last_precision, args, rng):
    tables = [case.rows(sample(chain(case.p, rng), n, rng), rng) for n in case.sizes[:-1]]
    last_rows = case.last_rows or case.rows
    tables.append(last_rows(sample(last_precision, case.sizes[-1], rng), rng))
    return sg.group_test(case.estimator, tables, n_permutations=args.permutations, progress=False)


def group_rates(case, args):
    """Alarms between equal chains, and findings when the last group has lost one edge."""
    alarms, listed, detected, found, false = [], [], [], [], []
    middle = case.p // 2
    cut = chain(case.p, None)
    cut[middle - 1, middle] = cut[middle, middle - 1] = 0.0
    for draw in range(args.draws):
        rng = np.random.default_rng([args.seed, draw])
        test = compare(case, chain(case.p, rng), args, rng)
        alarms.append(test.p_value <= LEVEL)
        listed.append((test.edges.q_value <= LEVEL).any())
        if draw % 4 == 0:  # a power needs less precision than a rate of 5%
            test = compare(case, cut, args, rng)
            chosen = test.edges[test.edges.q_value <= LEVEL]
            is_cut = (chosen.source == middle - 1) & (chosen.target == middle)
            detected.append(test.p_value <= LEVEL)
            found.append(is_cut.any())
            false.append((~is_cut).sum() / max(len(chosen), 1))
    return [f"{np.mean(values):.0%}" for values in (alarms, listed, detected, found, false)]


def run_groups(args):
    names = "False alarms", "Any pair listed", "Cut detected", "Cut listed", "False among listed"
    header("Estimator", "p", "Sizes", "Rows", *names)
    for case in GROUPS[args.first : args.last]:
        rows = words(case.rows)
        if case.last_rows is not None:
            others = "" if case.rows is normal else f"{rows}, "
            rows = f"{others}last: {words(case.last_rows)}"
        sizes = ", ".join(map(str, case.sizes))
        row(f"`{case.estimator}`", case.p, sizes, rows, *group_rates(case, args))


def run_walks(args):
    header("Rows", "Columns", "Draws with an edge in `GraphicalLasso()`")
    for n, p in (300, 20), (100, 10), (1000, 30):
        rng = np.random.default_rng(args.seed)
        tables = rng.standard_normal((args.draws, n, p)).cumsum(axis=1)
        row(n, p, share([sg.GraphicalLasso().fit(X).adjacency_.nnz > 0 for X in tables]))


def run_shuffled(args):
    """Shuffling each column of a real table keeps its skew, ties and gaps, and leaves no edge."""
    header("Table", "n", "p", "Draws with a discovery", "p-values below 0.05")
    rng = np.random.default_rng(args.seed)
    for path in args.tables:
        X = pd.read_csv(path).select_dtypes("number").to_numpy(float)
        tests = [sg.edge_tests(rng.permuted(X, axis=0)) for _ in range(args.draws)]
        discoveries = share([(test.q_value < LEVEL).any() for test in tests])
        rejections = share([(test.p_value < LEVEL).mean() for test in tests])
        row(path.name.split(".")[0], *X.shape, discoveries, rejections)


RUNS = {"edges": run_edges, "groups": run_groups, "walks": run_walks, "shuffled": run_shuffled}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=RUNS)
    parser.add_argument("tables", nargs="*", type=Path, help="CSV files to shuffle")
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--permutations", type=int, default=39)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, help="the first case to run, from 0")
    parser.add_argument("--last", type=int, help="the case to stop before")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    RUNS[arguments.what](arguments)
