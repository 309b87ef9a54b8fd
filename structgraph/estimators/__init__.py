"""Estimators in the style of scikit-learn, each thin over `Problem`."""

from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.joint import JointGraph
from structgraph.estimators.laplacian import BipartiteGraph, KComponentGraph, LaplacianGraph
from structgraph.estimators.precision import (
    GFA,
    AttractiveGraph,
    GraphicalLasso,
    LatentGraphicalLasso,
)

__all__ = [
    "GFA",
    "AttractiveGraph",
    "BipartiteGraph",
    "GraphEstimator",
    "GraphicalLasso",
    "JointGraph",
    "KComponentGraph",
    "LaplacianGraph",
    "LatentGraphicalLasso",
]
