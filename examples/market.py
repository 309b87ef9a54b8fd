"""Three models of the same stocks: a graph for each year, hidden factors, and a panel with gaps."""

import warnings
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import PRICES, log_returns, options, save

import structgraph as sg

args = options(__doc__, "market.png", ("prices", PRICES), ("sectors", "a CSV: ticker, then sector"))
warnings.simplefilter("ignore", sg.DataWarning)  # single days of earnings, in a year's rows
returns = log_returns(args).dropna(axis=1)
sectors = pd.read_csv(args.sectors, index_col=0)["sector"].reindex(returns.columns).dropna()
sectors = sectors[sectors.isin(["Industrials", "Consumer Staples", "Energy"])]
sectors = sectors[:: 8 if args.small else 2]
returns, years = returns[sectors.index], returns.index.year
even = np.arange(len(returns)) % 2 == 0

print(f"{len(sectors)} stocks. Held-out log-likelihood a day, with a graph for each year:")
models = {
    beta: sg.JointGraph(sg.KComponentGraph(3), "fused", beta).fit(returns[even], groups=years[even])
    for beta in (0.0, 0.1, "auto")
}
for beta, model in models.items():
    together = [f.node_labels_[:, None] == f.node_labels_ for f in model.estimators_.values()]
    moves = sum((before != after).sum() // 2 for before, after in pairwise(together))
    score = model.score(returns[~even], groups=years[~even])
    changes = model.changes()
    print(
        f"  beta={beta:<5} {score:.2f}; {len(changes)} changes of an edge, "
        f"{(changes.q_value <= 0.05).sum()} beyond chance; {moves} pairs split or joined"
    )
save(models[0.1].plot(groups=sectors, labels=False)[0].figure, args.output)

print("One graph, with and without hidden factors:")
figure, axes = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
for ax, estimator in zip(
    axes, (sg.GraphicalLasso(0.05), sg.LatentGraphicalLasso(0.05, 0.5)), strict=True
):
    fitted = estimator.fit(returns[even])
    name, factors = type(fitted).__name__, getattr(fitted, "rank_", 0)
    print(
        f"  {name:21} {fitted.score(returns[~even]):.2f}; "
        f"{fitted.adjacency_.nnz // 2} edges, {factors} factors"
    )
    fitted.plot(groups=sectors, labels=False, ax=ax).set_title(name)
save(figure, args.output.with_stem(f"{args.output.stem}_latent"))

print("Error of the covariance, when half the stocks are lost on 70% of the others' bad days:")
bad = (returns.iloc[:, ::2].mean(axis=1) < 0).to_numpy()[:, None]
lost = (
    bad
    & (np.arange(len(sectors)) % 2 == 1)
    & (np.random.default_rng(0).random(returns.shape) < 0.7)
)
whole = sg.GraphicalLasso(0.02).fit(returns).covariance_
for way in "drop", "pairwise", "em":
    fitted = sg.GraphicalLasso(0.02, missing=way).fit(returns.mask(lost))
    print(f"  {way:9} {sg.metrics.relative_error(whole, fitted.covariance_):.3f}")
