"""Figures 5.7 to 5.9 of Palomar's book: six kinds of graph, each learned from its own samples,
and the spectra of a 3-component and a bipartite graph."""

import matplotlib.pyplot as plt
import numpy as np
from common import options, save

import structgraph as sg
from structgraph import datasets, metrics, plot

args = options(__doc__, "structures.png")
side = 3 if args.small else 6
p, sparse = side**2, sg.LogPenalty(0.002)
two_sides = datasets.bipartite_graph(p - p // 4, p // 4, 0.1)
kinds = {  # the truth, the variable, and the terms that declare the structure
    "3-component": (datasets.k_component_graph(p, 3), sg.Laplacian(), [sparse], [sg.Components(3)]),
    "regular": (
        datasets.regular_graph(p, 4),
        sg.Laplacian(),
        [],
        [sg.Degree(4), sg.MaxNeighbors(4)],
    ),
    "modular": (datasets.modular_graph(p, 3), sg.Laplacian(), [sparse, sg.KyFan(3, 0.1)], []),
    "bipartite": (two_sides, sg.Bipartite(), [sparse], []),
    "grid": (
        datasets.grid_graph(side, side),
        sg.Laplacian(),
        [],
        [sg.Support(sg.lattice(side, side))],
    ),
    "tree": (datasets.tree_graph(p), sg.Laplacian(), [], [sg.Tree()]),
}

figure, grid = plt.subplots(2, 4, figsize=(14, 7), layout="constrained")
fits = {}
for ax, (name, (truth, variable, penalties, constraints)) in zip(
    grid[:, :3].flat, kinds.items(), strict=True
):
    loss = sg.Gaussian.from_samples(truth.sample(100 * p))
    fits[name] = fit = sg.Problem(variable, sum(penalties, loss), constraints).solve()
    f1, error = metrics.edge_f1(truth, fit), metrics.relative_error(truth, fit)
    print(f"{name:12} edge F1 {f1:.3f}, relative error {error:.3f}")
    draw = plot.bipartite if name == "bipartite" else plot.graph
    draw(fit, groups=truth.labels, labels=False, ax=ax).get_legend().remove()
    ax.set_title(name)

plot.spectrum(fits["3-component"], ax=grid[0, 3]).set_title("3-component: Laplacian spectrum")
plot.spectrum(fits["bipartite"], of="adjacency", ax=grid[1, 3]).set_title(
    "bipartite: adjacency spectrum"
)
psi = np.linalg.eigvalsh(fits["bipartite"].adjacency.toarray())
lowest = np.abs(np.linalg.eigvalsh(fits["3-component"].laplacian)[:4])
print(f"Lowest Laplacian eigenvalues: {lowest.round(6)}")
print(f"Asymmetry of the bipartite spectrum: {np.abs(psi + psi[::-1]).max():.1e}")
save(figure, args.output)
