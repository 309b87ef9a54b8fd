"""Time GFA within a `Joint`, beside the same graphs fitted apart."""

import time

import numpy as np

import structgraph as sg

SIZES = ((9, 2, 2), (30, 3, 2), (100, 5, 3))  # nodes, factors and graphs
SAMPLES = 400  # of each graph


def problems(p: int, rank: int, n_graphs: int) -> list[sg.Problem]:
    """Each graph has its own samples of one planted model."""
    X = sg.datasets.factor_graph(p, rank).sample(SAMPLES * n_graphs)
    budget = [sg.OffDiagonalBudget(2 * p)]
    losses = [sg.Gaussian(np.corrcoef(part.T)) for part in np.split(X, n_graphs)]
    return [sg.Problem(sg.FactorPrecision(rank), loss, budget) for loss in losses]


def main() -> None:
    """Print a table."""
    sg.Joint(problems(*SIZES[0]), sg.Fused(0.05)).solve()  # it loads the kernels
    print("| Nodes | Graphs | Coupling | Iterations | Seconds | Seconds apart | step_gap |")
    print("|---|---|---|---|---|---|---|")
    for p, rank, n_graphs in SIZES:
        members = problems(p, rank, n_graphs)
        began = time.perf_counter()
        for member in members:
            member.solve()
        apart = time.perf_counter() - began
        for coupling in sg.Fused, sg.Group:
            began = time.perf_counter()
            fits = sg.Joint(members, coupling(0.05)).solve()
            seconds = time.perf_counter() - began
            print(
                f"| {p} | {n_graphs} | {coupling.__name__} | {fits.n_iter} | {seconds:.2f} "
                f"| {apart:.2f} | {fits.step_gap:.0e} |"
            )


if __name__ == "__main__":
    main()
