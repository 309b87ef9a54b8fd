"""Many fits of one estimator, along a path or over resamples or windows, and tests of edges."""

from structgraph.selection.pairs import edge_tests
from structgraph.selection.penalty_path import path
from structgraph.selection.permutation import GroupTest, group_test
from structgraph.selection.resampling import cluster_stability, edge_stability
from structgraph.selection.windows import Backtest, backtest, rolling
from structgraph.tuning.paths import Path

__all__ = [
    "Backtest",
    "GroupTest",
    "Path",
    "backtest",
    "cluster_stability",
    "edge_stability",
    "edge_tests",
    "group_test",
    "path",
    "rolling",
]
