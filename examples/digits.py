"""Cluster handwritten digits: each image is a node, and each pixel a sample."""

from common import options, save
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import structgraph as sg

args = options(__doc__, "digits.png")
images, digits = (part[: 40 if args.small else 500] for part in load_digits(return_X_y=True))
graph = sg.KComponentGraph(10).fit(images.T)
spectral = SpectralClustering(10, affinity="nearest_neighbors", random_state=0)
clusterings = {
    "10-component graph": graph.node_labels_,
    "k-means": KMeans(10, n_init=10, random_state=0).fit_predict(images),
    "spectral clustering": spectral.fit_predict(images),
}
for name, labels in clusterings.items():
    print(f"{name:20} adjusted Rand index {adjusted_rand_score(digits, labels):.3f}")
save(graph.plot(groups=digits, labels=False).figure, args.output)
