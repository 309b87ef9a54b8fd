"""Figures 5.10 and 5.11 of Palomar's book, on three sectors in 2016-2018: two-stage against joint
design, and isolated nodes without and with degree control."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import PRICES, log_returns, options, save
from sklearn.metrics import adjusted_rand_score

import structgraph as sg

args = options(
    __doc__, "sectors.png", ("prices", PRICES), ("sectors", "a CSV: ticker, then sector")
)
returns = log_returns(args).loc["2016":"2018-12-31"]
sectors = pd.read_csv(args.sectors, index_col=0)["sector"].reindex(returns.columns)
sectors = sectors[sectors.isin(["Industrials", "Consumer Staples", "Energy"])][
    :: 4 if args.small else 1
]
loss = sg.Gaussian(returns[sectors.index].corr())
objective, clusters, degrees = loss + sg.LogPenalty(0.002), sg.Components(3), sg.Degree(1.0)

connected = sg.Problem(sg.Laplacian(), objective).solve()
nearest = sg.Nearest(pd.DataFrame(connected.laplacian, sectors.index, sectors.index))
fits = {
    "two-stage: (5.7), then (5.8)": sg.Problem(
        sg.Laplacian(), nearest, [clusters, degrees]
    ).solve(),
    "joint: (5.9)": sg.Problem(sg.Laplacian(), objective, [clusters, degrees]).solve(),
    "joint, without degree control": sg.Problem(sg.Laplacian(), objective, [clusters]).solve(),
    "the same, by plain alternation": sg.Problem(sg.Laplacian(), objective, [clusters]).solve(
        method="bcd"
    ),
}

figure, axes = plt.subplots(1, 4, figsize=(18, 5), layout="constrained")
for ax, (name, fit) in zip(axes, fits.items(), strict=True):
    L, sizes = fit.laplacian, np.bincount(fit.labels)
    penalty = 2 * 0.002 * np.log1p(fit.edges().weight / 1e-3).sum()
    value = (loss.S * L).sum() - np.log(np.linalg.eigvalsh(L)[len(sizes) :]).sum() + penalty
    score = adjusted_rand_score(sectors, fit.labels)
    print(f"{name:30} objective {value:7.3f}, adjusted Rand index {score:6.3f}, sizes {sizes}")
    fit.plot(groups=sectors, labels=False, ax=ax).set_title(name)
save(figure, args.output)
