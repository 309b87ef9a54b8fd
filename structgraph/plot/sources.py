"""What the pictures read. Results draw themselves, so their classes cannot be imported here."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Protocol, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.plot.edge_table import read_edge_table

MAX_NODES = 2000  # past which a picture is a blur, and slow to lay out
UNLABELLED = "no group"

Groups: TypeAlias = ArrayLike | Mapping[Hashable, Hashable] | None
Names: TypeAlias = Iterable[Hashable] | None
Coordinates: TypeAlias = ArrayLike | pd.DataFrame | Mapping[Hashable, ArrayLike]


class Drawable(Protocol):
    """The part of a `Result` or of a table of edges that is drawn as a graph."""

    @property
    def nodes(self) -> Nodes: ...
    @property
    def labels(self) -> Array: ...
    @property
    def adjacency(self) -> sparse.csr_array: ...
    @property
    def weight_name(self) -> str: ...
    def _edge_list(self, min_weight: float) -> tuple[Array, Array, Array]: ...


class DrawableResult(Drawable, Protocol):
    """What the other pictures read of a `Result`."""

    @property
    def matrix(self) -> Array: ...
    @property
    def left(self) -> Array: ...
    @property
    def n_iter(self) -> int: ...
    @property
    def residual(self) -> float: ...
    @property
    def residual_history(self) -> Array: ...


class DrawablePath(Protocol):
    """The part of a `Path` that is drawn."""

    @property
    def parameter(self) -> str: ...
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def chosen(self) -> float | None: ...


class EdgeList(NamedTuple):
    """The ends and the weights of the edges, heaviest first."""

    sources: Array
    targets: Array
    weights: Array


class Grouping(NamedTuple):
    """Each node's group number, and the groups' names if the caller gave any."""

    codes: Array
    names: list[Hashable]


def as_result(fit: object) -> DrawableResult:
    """A result, or that of a fitted estimator."""
    result = getattr(fit, "result_", fit)
    if not hasattr(result, "residual_history"):
        raise InputError(f"Expected a Result or a fitted estimator, not {type(fit).__name__}.")
    return cast(DrawableResult, result)


def as_graph(fit: object, nodes: Names) -> Drawable:
    """A table of edges among `nodes`, or a result, whose own nodes those must be."""
    if isinstance(fit, pd.DataFrame):
        return read_edge_table(fit, nodes)
    result = as_result(fit)
    if nodes is not None:
        inputs.positions(nodes, result.nodes, "nodes")
    return result


def as_graphs(fits: Iterable[object], nodes: Names) -> list[Drawable]:
    """Each of several fits or tables. A table alone is one graph."""
    nodes = None if nodes is None else tuple(nodes)
    return [as_graph(fit, nodes) for fit in ([fits] if isinstance(fits, pd.DataFrame) else fits)]


def check_drawable(result: Drawable) -> None:
    """Refuse more nodes than a picture can show."""
    if len(result.nodes) > MAX_NODES:
        raise InputError(f"At most {MAX_NODES:,} nodes can be drawn: export with to_networkx().")


def edge_list(result: Drawable, min_weight: float) -> EdgeList:
    """The edges that are drawn."""
    return EdgeList(*result._edge_list(min_weight))


def coordinates(pos: Coordinates, nodes: Nodes) -> Array:
    """Two for each node: by name if `pos` has labels, which may cover more nodes, else in order."""
    if isinstance(pos, pd.DataFrame):
        if not pos.index.is_unique:
            raise InputError(
                f"pos repeats the names {inputs.listing(pos.index[pos.index.duplicated()])}."
            )
        pos = dict(zip(pos.index, inputs.as_table(pos, "pos")[0], strict=True))
    if inputs.is_labelled(pos):
        pos = inputs.one_per_node(pos, nodes, "pos")
    points, _ = inputs.as_table(pos, "pos")
    if points.shape != (len(nodes), 2):
        raise InputError(
            f"pos must have x and y for each of {len(nodes)} nodes, but its shape is "
            f"{points.shape}. Of three coordinates, choose two."
        )
    is_unplaced = ~np.isfinite(points).all(axis=1)
    if is_unplaced.any():
        raise InputError(f"pos has NaN or infinity for {inputs.flagged(nodes, is_unplaced)}.")
    return points


def grouping(result: Drawable, groups: Groups) -> Grouping:
    """By default the components. The nodes that have no group form the last one."""
    if groups is None:
        return Grouping(result.labels, [])
    codes, labels = inputs.aligned_groups(groups, result.nodes, "groups")
    is_missing = np.array([pd.isna(label) is True for label in labels])
    names = [label for label, missing in zip(labels, is_missing, strict=True) if not missing]
    numbers = np.where(is_missing, len(names), np.cumsum(~is_missing) - 1)
    if is_missing.any():
        names.append(UNLABELLED)
    return Grouping(numbers[codes], names)
