"""Make the rows of several groups exchangeable, and deal them out again."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.preparing.evidence import Evidence, evidence_of
from structgraph.preparing.groups import Groups
from structgraph.preparing.memory import mean_inflation
from structgraph.preparing.noise import FALSE_ALARMS
from structgraph.preparing.recipe import Recipe
from structgraph.preparing.scales import are_answers
from structgraph.selection.draws import filled_tables, normal_scores, standardised
from structgraph.selection.resampling import FEWEST_BLOCKS

# In a block, of which the last is left out. Neighbouring blocks then share about 1% of a variance.
MEMORIES = 5
# Factors by which memory multiplies the variance of a correlation.
ALIKE = 1.1  # between groups; the statistic is studentised, which allows for so small a difference
INDEPENDENT = 1.02  # in thinned rows, where nothing allows for what is left


def _aligned(rows: Array, recipe: Recipe) -> Array:
    """Take out the means and scales that a fit would, so that only the graphs can differ."""
    if recipe.uses_ranks:
        return normal_scores(rows)
    if recipe.centre:
        rows = rows - np.nanmean(rows, axis=0)
    if recipe.standardize:
        rows = rows / np.sqrt(np.nanmean(rows**2, axis=0))
    return rows


def aligned_groups(groups: Groups, recipe: Recipe) -> dict[Hashable, Array]:
    """The rows that a fit would use in each group, in common units."""
    tables = {}
    for label, group in groups.by_label.items():
        values = group.frame.reindex(columns=list(groups.columns)).to_numpy()
        try:
            table = recipe.table(values, groups.columns)
        except InputError as error:
            raise InputError(f"In the group {label!r}: {error}") from None
        assert table.rows is not None
        tables[label] = table.rows
    if recipe.uses_ranks and are_answers(np.vstack(list(tables.values()))):
        return tables  # scores would give one answer a value for each group, and break its ties
    return {label: _aligned(rows, recipe) for label, rows in tables.items()}


def _filled(rows: Array, rng: np.random.Generator) -> Array:
    """Fill each gap with the value of its column that is nearest to a draw, so answers stay so."""
    gaps = np.isnan(rows)
    drawn = next(filled_tables(standardised(rows), rng))
    drawn = drawn * np.nanstd(rows, axis=0) + np.nanmean(rows, axis=0)
    for column in range(rows.shape[1]):
        values = np.unique(rows[~gaps[:, column], column])
        drawn[:, column] = values[np.searchsorted((values[1:] + values[:-1]) / 2, drawn[:, column])]
    return np.where(gaps, drawn, rows)


def _gaps_differ(tables: list[Array]) -> bool:
    """Pearson's test of whether the groups have different shares of gaps, in any column or all."""
    sizes = np.array([len(rows) for rows in tables])
    counts = np.array([np.isnan(rows).sum(axis=0) for rows in tables])
    counts = counts[:, counts.any(axis=0)]
    if not counts.size:
        return False
    shares = counts.sum(axis=0) / sizes.sum()
    expected = np.outer(sizes, shares)
    squares = ((counts - expected) ** 2 / (expected * (1 - shares))).sum(axis=0)
    degrees = len(tables) - 1
    in_one = len(squares) * chdtrc(degrees, squares.max())
    in_all = chdtrc(degrees * len(squares), squares.sum())
    return bool(min(in_one, in_all) < FALSE_ALARMS / 2)


class _Cut(NamedTuple):
    """Each group's blocks take up so many rows, of which they keep the first `n_kept`."""

    lengths: list[int]
    n_kept: int


def _memory(evidence: Evidence) -> float:
    """That of the slowest pair of columns, since any one pair can raise an alarm."""
    p = evidence.order.autocorrelations.shape[1]
    return float(evidence.inflation(*np.triu_indices(p, 1)).max())


def _independent_spacing(evidence: Evidence) -> int:
    """The least step, of a memory or more, at which neighbouring rows are about independent.

    Longer lags are not read, since their noise would add up to more than their memory.
    """
    spacing = round(_memory(evidence))
    while mean_inflation(evidence.order.autocorrelations[spacing - 1 : spacing]) > INDEPENDENT:
        spacing += 1
    return spacing


def _check_length(label: Hashable, n_rows: int, spacing: int) -> None:
    needed = 2 * spacing * FEWEST_BLOCKS
    if n_rows < needed:
        raise InputError(
            f"The rows have a memory of about {spacing} steps, so a group needs {needed} rows to "
            f"be shuffled, and {label!r} has {n_rows}. If the series wander, as prices do, pass "
            "their differences."
        )


def _cut(tables: dict[Hashable, Array], block_length: int | None) -> _Cut:
    """Blocks are exchangeable only if the groups' memories are alike. If not, thin each group.

    Studentising is not enough then, since a penalty lets more of a larger noise through.
    """
    shortest = min(tables, key=lambda label: len(tables[label]))
    n_rows = len(tables[shortest])
    if block_length is not None:
        if n_rows < 2 * block_length:
            raise InputError(
                f"The group {shortest!r} has {n_rows} rows, which is under two blocks of "
                f"block_length = {block_length}."
            )
        return _Cut([block_length] * len(tables), block_length)
    evidences = [evidence_of(rows, None) for rows in tables.values()]
    inflations = [evidence.mean_inflation for evidence in evidences]
    if max(inflations) > ALIKE * min(inflations):
        spacings = [_independent_spacing(evidence) for evidence in evidences]
        for (label, rows), spacing in zip(tables.items(), spacings, strict=True):
            if spacing > 1:
                _check_length(label, len(rows), spacing)
        return _Cut(spacings, 1)
    memory = max(_memory(evidence) for evidence in evidences)
    if memory == 1:
        return _Cut([1] * len(tables), 1)
    spacing = round(memory)
    _check_length(shortest, n_rows, spacing)
    length = min(MEMORIES * spacing, n_rows // FEWEST_BLOCKS)
    return _Cut([length] * len(tables), length - spacing)


@dataclass(frozen=True, eq=False)
class Blocks:
    """The `rows` of all the groups, and the `positions` of each block's rows among them.

    A group with more gaps has a noisier graph. Such `gaps` stay in place while the blocks move, and
    hold draws that show only when they have moved. Gaps that the groups have alike are in the rows.
    """

    rows: Array
    gaps: Array
    positions: Array
    n_blocks: Array

    @property
    def length(self) -> int:
        """The rows in each block."""
        return int(self.positions.shape[1])

    def dealt(self, order: Array) -> list[Array]:
        """Each group's rows, with the blocks in this order."""
        rows = np.where(self.gaps[self.positions], np.nan, self.rows[self.positions[order]])
        groups = np.split(rows, np.cumsum(self.n_blocks)[:-1])
        return [group.reshape(-1, self.rows.shape[1]) for group in groups]


def blocks_of(
    tables: dict[Hashable, Array], block_length: int | None, rng: np.random.Generator
) -> Blocks:
    """Cut the groups into blocks. Rows without memory are each a block."""
    cut = _cut(tables, block_length)
    sizes = np.array([len(rows) for rows in tables.values()])
    n_blocks = sizes // cut.lengths
    starts = [
        first + np.arange(count) * size // count
        for first, count, size in zip(np.cumsum(sizes) - sizes, n_blocks, sizes, strict=True)
    ]
    positions = np.concatenate(starts)[:, None] + np.arange(cut.n_kept)
    rows = np.vstack(list(tables.values()))
    if _gaps_differ(list(tables.values())):
        return Blocks(_filled(rows, rng), np.isnan(rows), positions, n_blocks)
    return Blocks(rows, np.zeros(rows.shape, dtype=bool), positions, n_blocks)
