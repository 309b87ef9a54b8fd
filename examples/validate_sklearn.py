"""Validate scikit-learn's graphical_lasso, at its defaults, on 200 generated stocks."""

import warnings

from common import options, save
from sklearn.covariance import graphical_lasso

import structgraph as sg

args = options(__doc__, "validate_sklearn.png")
returns, _ = sg.datasets.sector_returns(n_stocks=15 if args.small else 200)


def at_its_defaults(problem, **options):
    alpha = problem.objective.terms[1].alpha
    return graphical_lasso(problem.loss.S.copy(), alpha, **options)[1]


def tightened(problem):
    return at_its_defaults(problem, tol=1e-8, enet_tol=1e-10, max_iter=500)


solvers = {"scikit-learn": at_its_defaults, "scikit-learn, tightened": tightened, "fast": "fast"}
for alpha in 0.1, 0.3, 0.5:
    print(f"\nalpha = {alpha}")
    problem = sg.Problem(sg.Precision(), sg.Gaussian(returns.corr()) + sg.L1(alpha))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            print(f"At its defaults, {sg.verify(at_its_defaults, problem)}")
            print(table := sg.compare(solvers, problem))
        except FloatingPointError as error:
            print(f"It failed: {error}")
    print(f"It raised {len(caught)} warnings.")
save(table.plot().figure, args.output)
