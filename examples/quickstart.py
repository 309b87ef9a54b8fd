"""Find the clusters among stocks, check the answer against CVXPY, and draw it."""

import sys
import warnings

import numpy as np
from common import PRICES, log_returns, options, save

import structgraph as sg

LARGEST_CHECKED = 40  # nodes in a cluster; the reference is slow on large ones

args = options(__doc__, "quickstart.png", ("prices?", f"{PRICES}; generated returns by default"))
generated, _ = sg.datasets.sector_returns(12 if args.small else 36)
returns = log_returns(args) if args.prices else generated

warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
try:
    # A stock that is listed late has gaps, so each pair is compared on the days that both have.
    model = sg.KComponentGraph(missing="pairwise").fit(returns)
except sg.InputError as error:
    sys.exit(f"Cannot fit {args.prices}: {error}")
print(f"{model.n_components_} cluster(s) among {returns.shape[1]} stocks, from {len(returns)} days")

# With the clusters fixed, the problem falls apart into a convex one for each.
for label in range(model.n_components_):
    inside = model.node_labels_ == label
    print(f"\nCluster {label + 1} ({inside.sum()} stocks): {' '.join(returns.columns[inside])}")
    block = np.ix_(inside, inside)
    masks = [
        term.mask[block] for term in model.problem_.constraints if isinstance(term, sg.Support)
    ]
    loss = sg.Gaussian(model.problem_.loss.S[block])
    step = sg.Problem(sg.Laplacian(), loss, [sg.Degree(1.0), *map(sg.Support, masks)])
    if inside.sum() > LARGEST_CHECKED:  # the reference would be slow
        print(f"  By duality: {sg.certify(step, model.laplacian_[block])}")
    else:
        print(f"  Against CVXPY: {sg.verify(lambda _, at=block: model.laplacian_[at], step)}")

print()
save(model.plot().figure, args.output)
