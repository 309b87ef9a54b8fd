"""Cross-validation of the fits along a grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from structgraph.arrays import Array, Nodes
from structgraph.errors import InputError
from structgraph.estimators.data import log_likelihood, pairwise_moments
from structgraph.estimators.paths import Sweep
from structgraph.parallel import run_chains
from structgraph.result import Ending


@dataclass(frozen=True, eq=False)
class Folds:
    """One split of the rows for a whole fit, so that a shuffling `cv` judges all values alike."""

    cv: Any
    rows: Array | None
    nodes: Nodes

    @cached_property
    def _splits(self) -> list[tuple[Array, Array]]:
        if self.rows is None:
            raise InputError('Cross-validation needs samples: use criterion="ebic" and n_samples.')
        try:
            return [(train, test) for train, test in check_cv(self.cv).split(self.rows)]
        except ValueError as error:
            raise InputError(f"Cannot cross-validate: {error}") from error

    def loss(self, sweep: Sweep, grid: Array) -> Array:
        """The negative held-out log-likelihood at each value, averaged over the folds."""
        splits, rows, nodes, estimator = self._splits, self.rows, self.nodes, sweep.estimator
        assert rows is not None

        def fold(split: tuple[Array, Array], _: Any) -> tuple[list[float], list[Ending]]:
            train, test = estimator._prepare_rows(rows[split[0]], nodes), rows[split[1]]
            Z = (test - train.location) / train.scale
            held_out = (None, pairwise_moments(Z)) if np.isnan(Z).any() else (Z, None)
            own = replace(sweep, progress=False, endings=[])
            return [-log_likelihood(r, *held_out) for r in own.along(train, grid, 1)], own.endings

        outcomes = run_chains(fold, splits, 1, estimator.n_jobs, sweep.progress)
        sweep.endings.extend(ending for _, endings in outcomes for ending in endings)
        return np.asarray(np.mean([losses for losses, _ in outcomes], axis=0))
