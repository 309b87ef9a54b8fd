"""The centred and scaled data that a model is fitted on, and its loss."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, read_only
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.terms import build
from structgraph.preparing.kurtosis import relative_kurtosis
from structgraph.preparing.memo import Memo
from structgraph.preparing.table import Table

USUAL_SAMPLES = 1000  # places a grid when a covariance comes with no number of samples
SELDOM = 1.5  # times sqrt(log p / n), which noise passes less than once among a node's pairs


def gaussian_loss(nodes: Nodes, *, S: Array | None = None, Z: Array | None = None) -> Gaussian:
    """The loss of a covariance S or of samples Z, which are neither checked again nor copied."""
    fields = {"X": Z} if S is None else {"_covariance": S}
    loss: Gaussian = build(Gaussian, nodes=nodes, **fields)
    return loss


class Completion(NamedTuple):
    """The rows with their gaps filled in, and the mean covariance of what that leaves out."""

    rows: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Data:
    """Centred and scaled samples `Z`, or their covariance `S` where no samples are complete.

    `n_samples` is the weight of the evidence, by which every criterion judges chance: memory, gaps
    and unequal weights make it less than the number of rows. `unpaired` flags the pairs of nodes
    that share too few rows to have a correlation. With heavy tails, each row of Z has been
    multiplied by the root of its entry in `weights`. Under ``missing="em"``, S comes from the
    `completion`, which is in the caller's units. So it does for rows that lost their level.
    """

    table: Table
    location: Array
    scale: Array
    n_samples: int | None
    Z: Array | None = None
    S: Array | None = None
    unpaired: Array | None = None
    weights: Array | None = None
    completion: Completion | None = None
    memo: Memo = field(default_factory=Memo, init=False)

    @property
    def nodes(self) -> Nodes:
        """The columns that are fitted."""
        return self.table.nodes

    @property
    def n_rows(self) -> int | None:
        """The number of rows, which bounds the rank of the covariance, if it is known."""
        return self.n_samples if self.table.rows is None else len(self.table.rows)

    @property
    def n_independent(self) -> float:
        """The number of samples, with nothing taken off for gaps."""
        if self.table.coverage is None:
            return self.assumed_samples
        return self.table.evidence.n_independent

    @property
    def assumed_samples(self) -> int:
        """The number of samples, or a usual one if it is not known."""
        return self.n_samples or USUAL_SAMPLES

    @property
    def is_large(self) -> bool:
        """Whether the samples stand for the covariance, which is formed only if it is needed."""
        return self.Z is not None and len(self.nodes) > inputs.LARGE

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the scaled data."""
        if self.Z is None:
            assert self.S is not None
            return self.S
        inputs.check_size(len(self.nodes), len(self.Z))
        return read_only(self.Z.T @ self.Z / len(self.Z))

    @cached_property
    def typical_variance(self) -> float:
        """The median variance of the scaled data."""
        variances = self.covariance.diagonal() if self.Z is None else (self.Z**2).mean(axis=0)
        return float(np.median(variances))

    @cached_property
    def kurtosis(self) -> float:
        """The variance of the covariances over what it would be for normal rows, and at least 1."""
        return relative_kurtosis(self.table)

    def chance_covariance(self, n_samples: float) -> float:
        """``sqrt(log p / n)`` in the data's unit: the scale of the largest covariance of noise."""
        return float(self.typical_variance * np.sqrt(np.log(len(self.nodes)) / n_samples))

    def relative_errors(self) -> Array | float:
        """The standard error of each covariance, over that of the pair that has the most rows."""
        coverage = self.table.coverage
        return 1.0 if coverage is None else np.asarray(np.sqrt(coverage.max() / coverage))

    def chance_by_pair(self) -> Array | float:
        """The correlation that noise seldom passes, in the rows that each pair of nodes has."""
        coverage = self.table.coverage
        n = self.assumed_samples if coverage is None else coverage * self.n_independent
        return np.asarray(SELDOM * np.sqrt(np.log(len(self.nodes)) / n))

    def count_by_chance(self, sources: Array, targets: Array) -> float:
        """Count edges by what chance adds to the covariance's likelihood, for their pairs of nodes.

        That is 1 for each, unless gaps or memory leave some pairs fewer samples than others.
        """
        if self.table.rows is None or self.table.evidence.is_even:
            return len(sources)
        return float((self.assumed_samples / self.table.evidence.of_pairs(sources, targets)).sum())

    def largest_covariances(self) -> Array:
        """The sizes of the covariances, largest first. Of very many, only the first."""
        p = len(self.nodes)
        inputs.check_enough_samples(p, self.n_rows)
        if self.is_large:
            covariances = self.loss().large_pairs().values
        else:
            covariances = self.covariance[np.triu_indices(p, 1)]
        return np.sort(np.abs(covariances))[::-1]

    @cached_property
    def _loss_of_samples(self) -> Gaussian:
        return gaussian_loss(self.nodes, Z=self.Z)

    def loss(self, *, keep_samples: bool = False) -> Gaussian:
        """The likelihood. With `keep_samples` it avoids the p x p covariance if it can."""
        if self.is_large or (keep_samples and self.Z is not None):
            return self._loss_of_samples
        return gaussian_loss(self.nodes, S=self.covariance)

    def with_isolated(self, flags: Array) -> "Data":
        """The same data, in which the flagged nodes may have no edge."""
        if not flags.any():
            return self
        unpaired = np.logical_or.outer(flags, flags)
        np.fill_diagonal(unpaired, False)
        if self.unpaired is not None:
            unpaired |= self.unpaired
        return replace(self, unpaired=unpaired)

    def reversed(self, signs: Array) -> "Data":
        """The same data with each column multiplied by its sign."""
        pair_signs = np.outer(signs, signs)
        table = replace(
            self.table,
            rows=None if self.table.rows is None else self.table.rows * signs,
            recoding=self.table.recoding._replace(signs=signs),
        )
        completion = self.completion
        if completion is not None:
            completion = Completion(completion.rows * signs, completion.covariance * pair_signs)
        return replace(
            self,
            table=table,
            location=self.location * signs,
            Z=None if self.Z is None else read_only(self.Z * signs),
            S=None if self.S is None else read_only(self.S * pair_signs),
            completion=completion,
        )
