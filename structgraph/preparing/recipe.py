"""The steps from rows to data, as an estimator's settings direct them."""

from dataclasses import dataclass

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.preparing.copies import with_copies_as_weights, with_runs_as_weights
from structgraph.preparing.data import Data
from structgraph.preparing.moments import from_answers, from_ranks, from_samples
from structgraph.preparing.table import Table, full_table, partial_table

CORRELATIONS = ("pearson", "spearman", "kendall", "polychoric")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How rows are prepared: all of the caller's, or those of a fold, a resample or a window."""

    missing: str
    correlation: str
    centre: bool
    standardize: bool
    has_heavy_tails: bool

    def __post_init__(self) -> None:
        inputs.check_choice(self.missing, "missing", ("raise", "em", "drop", "pairwise"))
        inputs.check_choice(self.correlation, "correlation", CORRELATIONS)

    @property
    def uses_ranks(self) -> bool:
        """Whether the model is one of each column's normal scores."""
        return self.correlation != "pearson"

    @property
    def is_robust(self) -> bool:
        """Whether a wild value does no harm."""
        return self.has_heavy_tails or self.uses_ranks

    def table(
        self, values: Array, columns: Nodes, weights: Array | None = None, *, partial: bool = False
    ) -> Table:
        """The rows to use. If they are only some of the caller's, columns may be left out."""
        choose = partial_table if partial else full_table
        table = choose(
            values, columns, self.missing, drop_holidays=self.has_heavy_tails, weights=weights
        )
        table = with_runs_as_weights(table)
        return table if partial else with_copies_as_weights(table)  # a resample's are meant

    def data(self, table: Table) -> Data:
        """Centre and scale a table. Any gaps that EM is to fill hold their column's mean."""
        if not self.uses_ranks:
            return from_samples(table, self.centre, self.standardize, fill=self.missing == "em")
        if self.has_heavy_tails or self.missing == "em":
            raise InputError(
                'Rank and polychoric correlations take neither nu nor missing="em". '
                'For gaps, use missing="pairwise".'
            )
        if self.correlation == "polychoric":
            return from_answers(table)
        return from_ranks(table, self.correlation)
