"""Learn three clusters of stocks, check the answer against CVXPY, and draw it."""

from common import PRICES, log_returns, options, save

import structgraph as sg

LARGEST_CHECKED = 40  # the reference takes minutes at 80 nodes

args = options(__doc__, "quickstart.png", ("prices?", f"{PRICES}; generated returns by default"))
returns = (
    log_returns(args.prices)
    if args.prices
    else sg.datasets.sector_returns(12 if args.small else 36)[0]
)

S = returns.corr()
problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Components(3), sg.Degree(1.0)])
fit = problem.solve()
print(fit)

# With the partition frozen, the final convex step falls apart into one problem per cluster.
for label in range(3):
    inside = fit.labels == label
    print(f"\nCluster {label + 1} ({inside.sum()} stocks): {' '.join(S.columns[inside])}")
    if inside.sum() > LARGEST_CHECKED:
        print(f"  Not checked: above {LARGEST_CHECKED} nodes the reference is slow.")
        continue
    step = sg.Problem(sg.Laplacian(), sg.Gaussian(S.loc[inside, inside]), [sg.Degree(1.0)])
    block = fit.laplacian[inside][:, inside]
    print(f"  Against CVXPY: {sg.verify(lambda _, block=block: block, step)}\n")

save(fit.plot().figure, args.output)
