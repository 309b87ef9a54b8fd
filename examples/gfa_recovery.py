"""The GFA paper's Figures 1 and 2: recover separate and connected groups, beside two baselines."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from baselines import Bagus, IsolatingLasso
from common import options, save

import structgraph as sg

args = options(__doc__, "gfa_recovery.png")
p, rank, n, seeds = (16, 2, 200, 1) if args.small else (100, 5, 400, 10)
figure, grid = plt.subplots(2, 4, figsize=(14, 7), layout="constrained")
scores = []
for connected, row in zip((False, True), grid, strict=True):
    groups = "connected" if connected else "separate"
    for seed in range(seeds):
        truth = sg.datasets.factor_graph(p, rank, connected=connected, seed=seed)
        X = truth.sample(n, seed=seed)
        gfa, lasso, bagus = sg.GFA(rank, 2 * p, 10).fit(X), IsolatingLasso().fit(X), Bagus().fit(X)
        found = {
            "GFA": gfa.precision_,
            "graphical lasso": lasso.precision_,
            "BAGUS": bagus.precision_ * bagus.support_,
        }
        scores += [(groups, name, sg.metrics.edge_f1(truth, found[name])) for name in found]
        hindsight = max(sg.metrics.edge_f1(truth, support) for support in bagus.supports_)
        scores.append((groups, "BAGUS, best in hindsight", hindsight))
        if seed > 0:
            continue
        for ax, (name, matrix) in zip(row, {"truth": truth.matrix, **found}.items(), strict=True):
            W = np.abs(matrix - np.diag(matrix.diagonal()))
            drawn = sg.Problem(sg.Laplacian(), sg.Nearest(np.diag(W.sum(axis=1)) - W)).solve()
            drawn.plot(groups=truth.labels, labels=False, ax=ax).get_legend().remove()
            ax.set_title(f"{name}, {groups} groups")

table = pd.DataFrame(scores, columns=["groups", "method", "F1"])
print(table.groupby(["groups", "method"], sort=False).F1.agg(["mean", "min"]).round(3))
save(figure, args.output)
