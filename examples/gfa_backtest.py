"""The GFA paper's Figure 3: minimum-variance portfolios of 50 stocks, 60 days in and 20 out.

The paper's protocol is not published with it. Here a draw is 50 random stocks over a random run
of 260 days, of which 200 are out of sample. A model is chosen on the draws before 2018, and
reported on those from 2018 on.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from baselines import Bagus, IsolatingLasso, LatestPeriod
from common import PRICES, log_returns, options, save
from joblib import Parallel, delayed
from sklearn.covariance import EmpiricalCovariance, LedoitWolf

import structgraph as sg

WINDOW, HOLD, TOL = 60, 20, 1e-4

args = options(__doc__, "gfa_backtest.png", ("prices", PRICES))
draws, stocks, days = (1, 8, 80) if args.small else (50, 50, 260)
returns = np.expm1(log_returns(args))
early = returns.index < "2018"
periods = {"before 2018": returns[early], "from 2018": returns[~early]}

others = {"sample covariance": EmpiricalCovariance(), "Ledoit-Wolf": LedoitWolf()}
ours = {"lasso, paper's rule": IsolatingLasso(), "BAGUS": Bagus()}
for nu, suffix in (None, ""), (4, ", Student-t"):
    ours[f"GFA{suffix}"] = sg.GFA(5, 2 * stocks, 1.0, nu=nu, tol=TOL)
    for alpha in 0.1, 0.2:
        ours[f"lasso {alpha}{suffix}"] = sg.GraphicalLasso(alpha, nu=nu, tol=TOL)
    ours[f"latent{suffix}"] = sg.LatentGraphicalLasso(0.2, 2.0, nu=nu, tol=TOL)
    ours[f"attractive{suffix}"] = sg.AttractiveGraph(nu=nu, tol=TOL)
    ours[f"attractive 0.1{suffix}"] = sg.AttractiveGraph(0.1, nu=nu, tol=TOL)
ours["relaxed lasso 0.3, Student-t"] = sg.GraphicalLasso(0.3, relax=0.5, nu=4, tol=TOL)
ours["two fused periods"] = LatestPeriod()


def volatilities(period, seed):
    rng = np.random.default_rng(seed)
    first = rng.integers(len(period) - days + 1)
    data = period.iloc[first : first + days, rng.choice(period.shape[1], stocks, replace=False)]
    found = {"equal weights": data[WINDOW:].mean(axis=1).std() * np.sqrt(252)}
    for name, model in (others | ours).items():
        found[name] = sg.backtest(model, data, WINDOW, HOLD, progress=False).volatility()
    return found


results = {}
for number, (name, period) in enumerate(periods.items()):
    jobs = (delayed(volatilities)(period, [number, draw]) for draw in range(draws))
    results[name] = 100 * pd.DataFrame(Parallel(1 if args.small else -1)(jobs))
ratios = {name: table.div(table["Ledoit-Wolf"], axis=0).median() for name, table in results.items()}
medians = {name: table.median() for name, table in results.items()}
summary = pd.concat(
    {
        "median volatility, %": pd.DataFrame(medians),
        "median ratio to Ledoit-Wolf": pd.DataFrame(ratios),
    },
    axis=1,
)
print(summary.round(3).to_string())
chosen = ratios["before 2018"][list(ours)].idxmin()
print(f"Chosen before 2018: {chosen}. From 2018, {ratios['from 2018'][chosen]:.3f} of Ledoit-Wolf.")

figure, axes = plt.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
for ax, (name, table) in zip(axes, results.items(), strict=True):
    ax.boxplot(table.iloc[:, ::-1], tick_labels=table.columns[::-1], orientation="horizontal")
    ax.set(title=name, xlabel="annual volatility, %")
save(figure, args.output)
