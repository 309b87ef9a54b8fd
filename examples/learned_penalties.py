"""Learn a lasso's penalties end to end, for the lowest later variance of a portfolio.

Each pair's penalty is a function of a few features of the last 60 days, and the diagonal has one of
its own. A second model also learns how to form the covariance. Both are trained before 2018,
through the solve, on the variance of the next 20 days. They are judged from 2018 on, on the draws
of gfa_backtest.py. It needs PyTorch.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from common import PRICES, log_returns, options, save
from sklearn.base import BaseEstimator
from sklearn.covariance import LedoitWolf

import structgraph as sg
from structgraph.torch import Layer

WINDOW, HOLD, RECENT = 60, 20, 15  # days
BATCH, RATE, TOL = 16, 0.05, 1e-5
SCALE_RATE = 0.2  # a portfolio feels a scale more than a penalty, so it takes shorter steps
STOCK = ["volatility", "mean correlation", "heavy tails", "recent volatility"]
PAIR = ["correlation", "size of the rest", *STOCK]


def standardised(values, axes):
    return (values - values.mean(axes, keepdim=True)) / values.std(axes, keepdim=True)


def features(X):
    """Each stock's features and each pair's, for windows of returns."""
    Z = standardised(X, -2)
    R = Z.mT @ Z / (WINDOW - 1)
    mean = R.mean(-1)
    tails = -Z.abs().mean(-2).log()
    recent = Z[..., -RECENT:, :].square().mean(-2).log()
    of_stocks = standardised(torch.stack([X.std(-2).log(), mean, tails, recent], -1), -2)
    rest = R - outer(mean) / mean.mean(-1)[..., None, None]  # what the market does not explain
    own = standardised(torch.stack([R, rest.abs()], -1), (-3, -2))
    of_ends = (of_stocks[..., :, None, :] + of_stocks[..., None, :, :]) / 2
    return of_stocks, torch.cat([own, of_ends], -1)


def outer(values):
    return values[..., :, None] * values[..., None, :]


def parameter(values):
    return torch.nn.Parameter(torch.tensor(values, dtype=torch.float64))


class Penalties(torch.nn.Module):
    """It starts as the lasso at 0.2, with a small penalty on the diagonal."""

    def __init__(self, p):
        super().__init__()
        self.log_penalties = parameter(np.log([0.2, 0.05]))  # off the diagonal, and on it
        self.of_pair = parameter(np.zeros(len(PAIR)))
        lasso = sg.Problem(sg.Precision(), sg.Gaussian(np.eye(p)) + sg.L1(np.zeros((p, p))))
        self.solve = Layer(lasso, ["S", "alpha"], warm_start=False, tol=TOL)

    def moments(self, X, of_stocks):
        """Each stock's scale, and the correlations."""
        Z = standardised(X, -2)
        return X.std(-2), Z.mT @ Z / (WINDOW - 1)

    def forward(self, X):
        """The precision of the returns. A penalty on its diagonal adds to the variances."""
        of_stocks, of_pairs = features(X)
        scale, R = self.moments(X, of_stocks)
        alpha, on_diagonal = self.log_penalties.exp()
        S = R + on_diagonal * torch.eye(R.shape[-1])
        return self.solve(S, alpha * (of_pairs @ self.of_pair).exp()) / outer(scale)


class PenaltiesAndCovariance(Penalties):
    """It also learns to clip wild returns, to weigh the days, and to correct each stock's scale."""

    def __init__(self, p):
        super().__init__(p)
        self.log_clip = parameter(np.log(3.0))  # in standard deviations
        self.of_day = parameter(np.zeros(2))  # of its turbulence, and of how recent it is
        self.of_scale = parameter(np.zeros(len(STOCK)))

    def moments(self, X, of_stocks):
        clip = self.log_clip.exp()
        Z = clip * torch.tanh(standardised(X, -2) / clip)
        turbulence = Z.square().mean(-1).log()
        scores = self.of_day[0] * turbulence + self.of_day[1] * torch.linspace(-1, 1, WINDOW)
        C = Z.mT @ (scores.softmax(-1)[..., None] * Z)
        spread = C.diagonal(dim1=-2, dim2=-1).sqrt()
        correction = (SCALE_RATE * of_stocks @ self.of_scale).exp()
        return X.std(-2) * spread * correction, C / outer(spread)


class Trained(BaseEstimator):
    """The model as an estimator, for `sg.backtest`."""

    def __init__(self, model):
        self.model = model

    def fit(self, X):
        with torch.no_grad():
            self.precision_ = self.model(torch.tensor(np.array(X))).numpy()
        return self


def draw(period, days, rng):
    """Some random stocks, over a random run of days."""
    first = rng.integers(len(period) - days + 1)
    return period.iloc[first : first + days, rng.choice(period.shape[1], stocks, replace=False)]


def trained(model, period):
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    rng = np.random.default_rng(0)
    for _ in range(steps):
        X = torch.tensor(np.array([draw(period, WINDOW + HOLD, rng) for _ in range(BATCH)]))
        holdings = model(X[:, :WINDOW]).sum(-1, keepdim=True)
        earned = X[:, WINDOW:] @ (holdings / holdings.sum(-2, keepdim=True))
        optimiser.zero_grad()
        earned.var(-2).log().mean().backward()
        optimiser.step()
        schedule.step()
    print(type(model).__name__)
    for name, values in model.named_parameters():
        print(f"  {name}: {values.detach().numpy().round(2)}")
    return Trained(model)


def volatilities(models, period, seed):
    data = draw(period, days, np.random.default_rng(seed))
    backtests = (
        sg.backtest(model, data, WINDOW, HOLD, progress=False) for model in models.values()
    )
    return dict(zip(models, (backtest.volatility() for backtest in backtests), strict=True))


args = options(__doc__, "learned_penalties.png", ("prices?", PRICES))
draws, stocks, days, steps = (2, 8, 100, 2) if args.small else (50, 50, 260, 150)
if args.prices is None:
    returns = sg.datasets.sector_returns(120, 6, 1500)[0]
    returns = returns.set_axis(pd.bdate_range("2015", periods=len(returns)))
else:
    returns = np.expm1(log_returns(args)).dropna(axis=1)
early = returns.index < "2018"
periods = {"before 2018": returns[early], "from 2018": returns[~early]}
if min(map(len, periods.values())) < days or returns.shape[1] < stocks:
    sys.exit(f"It takes {stocks} stocks with no gap, and {days} days on each side of 2018.")

torch.set_num_threads(1)
models = {
    "Ledoit-Wolf": LedoitWolf(),
    "lasso 0.2": sg.GraphicalLasso(0.2, tol=1e-4),
    "learned penalties": trained(Penalties(stocks), periods["before 2018"]),
    "and covariance": trained(PenaltiesAndCovariance(stocks), periods["before 2018"]),
}
figure, axes = plt.subplots(1, 2, figsize=(10, 2.5), sharey=True, layout="constrained")
for number, (name, period) in enumerate(periods.items()):
    table = pd.DataFrame([volatilities(models, period, [number, k]) for k in range(draws)])
    ratios = table.div(table["Ledoit-Wolf"], axis=0)
    summary = {
        "median volatility, %": 100 * table.median(),
        "median ratio to Ledoit-Wolf": ratios.median(),
        "draws below the lasso": table.lt(table["lasso 0.2"], axis=0).sum(),
    }
    print(f"\n{name}\n{pd.DataFrame(summary).round(3).to_string()}")
    ratios = ratios.iloc[:, 1:]
    axes[number].boxplot(ratios, tick_labels=ratios.columns, orientation="horizontal")
    axes[number].set(title=name, xlabel="volatility over Ledoit-Wolf's")
save(figure, args.output)
