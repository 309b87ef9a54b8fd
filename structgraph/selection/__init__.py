"""Many fits of one estimator: along a path, over resamples, or over rolling windows."""

from structgraph.selection.penalty_path import path
from structgraph.selection.resampling import cluster_stability, edge_stability
from structgraph.selection.windows import Backtest, backtest, rolling
from structgraph.tuning.paths import Path

__all__ = ["Backtest", "Path", "backtest", "cluster_stability", "edge_stability", "path", "rolling"]
