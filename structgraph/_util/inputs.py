"""The one place where users' data is checked and converted. Nothing given is ever changed."""

import math
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from structgraph._util.arrays import Array, Nodes, read_only, symmetrise
from structgraph._util.errors import InputError, SizeError
from structgraph._util.floats import ROUNDING

# Reading input needs these two sizes. Everything else asks `linalg.storage` about them.
MAX_NODES = 10_000  # of a dense matrix, with which a solve takes 8 GB
LARGE = 1000  # nodes, above which sparse input stays sparse, and samples stand for their covariance

GIGABYTES_PER_ENTRY = 8e-9
MOST_NAMES = 8  # in a message
WORKING_MATRICES = 10  # peak memory of a dense solve, in p x p arrays
ASYMMETRY = 1e-5  # relative; rounding in float32 stays below it
ROUNDING_VARIANCE = 1e-26  # relative; what rounding leaves of a constant column's variance
MAGNITUDE = 1e100  # squares and reciprocals of anything larger overflow


def listing(names: Iterable[Hashable]) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(name) for name in names]
    text = ", ".join(quoted[:MOST_NAMES])
    if len(quoted) > MOST_NAMES:
        text += f" and {len(quoted) - MOST_NAMES} more"
    return text


def flagged(nodes: Nodes, flags: ArrayLike) -> str:
    """Quote the names of the flagged nodes."""
    return listing(nodes[i] for i in np.flatnonzero(flags))


def check_number(value: object, what: str, low: float = 0.0, *, strict: bool = False) -> None:
    """Require a finite number that is at least `low`, or above it if `strict`."""
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not math.isfinite(number) or number < low or (strict and number == low):
        relation = "above" if strict else "of at least"
        raise InputError(f"{what} must be a finite number {relation} {low:g}, not {value!r}.")


def check_share(value: object, what: str) -> None:
    """Require a number from 0 to 1."""
    check_number(value, what)
    if isinstance(value, numbers.Real) and float(value) > 1:
        raise InputError(f"{what} is a share, so it is at most 1, not {value!r}.")


def check_count(value: object, what: str, low: int = 1) -> None:
    """Require a whole number that is at least `low`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise InputError(f"{what} must be a whole number of at least {low}, not {value!r}.")


def check_choice(value: object, what: str, choices: tuple[Hashable, ...]) -> None:
    """Require one of a few options."""
    if not isinstance(value, Hashable) or value not in choices:
        raise InputError(f"{what} must be one of {listing(choices)}, not {value!r}.")


TRANSPOSE = (
    "Rows are samples and columns are nodes: transpose the data if it is the other way round."
)


def check_size(
    n_nodes: int, n_samples: int | None = None, width: int | None = None, advice: str = TRANSPOSE
) -> None:
    """Refuse, before allocating, a solve whose p x `width` arrays (p x p by default) are huge."""
    entries = n_nodes * (width or n_nodes)
    if entries > MAX_NODES**2:
        shape = f"p = {n_nodes:,} nodes"
        if n_samples:
            shape += f" and n = {n_samples:,} samples"
        gigabytes = GIGABYTES_PER_ENTRY * WORKING_MATRICES * entries
        raise SizeError(
            f"A problem with {shape} would need about {gigabytes:,.0f} GB;"
            f" the limit for dense matrices is {MAX_NODES:,} nodes. {advice}"
        )


def check_enough_samples(n_nodes: int, n_samples: int | None) -> None:
    """With so few samples that chance gives correlations near 1, no large lasso is sparse."""
    if n_samples is not None and n_samples < 4 * math.log(n_nodes):
        check_size(n_nodes, n_samples)


def _floats(data: object, what: str) -> Array:
    try:
        values = np.asarray(data)
        if values.dtype.kind not in "biufO":
            raise TypeError(f"its type is {values.dtype}")
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold real numbers only ({error}).") from error


def _unique(names: Iterable[Hashable], what: str) -> Nodes:
    nodes = tuple(names)
    repeated = [name for name, count in Counter(nodes).items() if count > 1]
    if repeated:
        raise InputError(f"{what} repeats the names {listing(repeated)}. Rename or drop them.")
    return nodes


def _frame_values(frame: Any, what: str) -> tuple[Array, Nodes]:
    import pandas as pd

    nodes = _unique(frame.columns, what)
    if not isinstance(frame, pd.DataFrame):
        # An Enum is polars' ordered categorical.
        columns = (c.to_physical() if type(c.dtype).__name__ == "Enum" else c for c in frame)
        frame = pd.DataFrame(dict(zip(nodes, (c.to_numpy() for c in columns), strict=True)))
    frame = frame.infer_objects()
    for position, kind in enumerate(frame.dtypes):
        if getattr(kind, "ordered", False):  # answers on a scale count by their place on it
            codes = frame.iloc[:, position].cat.codes
            frame.isetitem(position, codes.where(codes >= 0))
        elif kind.kind == "O" and frame.iloc[:, position].isna().all():  # None has no type
            frame.isetitem(position, np.full(len(frame), np.nan))
    foreign = [node for node, t in zip(nodes, frame.dtypes, strict=True) if t.kind not in "biuf"]
    if foreign:
        raise InputError(
            f"{what} has columns that are not numbers: {listing(foreign)}. "
            "Drop them, move them to the index, or make them ordered categoricals."
        )
    return np.array(frame.to_numpy(np.float64, na_value=np.nan), order="C"), nodes


def as_table(data: Any, what: str) -> tuple[Array, Nodes]:
    """Copy 2-D data to float64 and name its columns, by position if they have no names."""
    if hasattr(data, "columns"):
        return _frame_values(data, what)
    if sparse.issparse(data):
        check_size(data.shape[1], width=data.shape[0])
        data = data.toarray()
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    values = _floats(data, what)
    if values.ndim != 2:
        raise InputError(f"{what} must be two-dimensional, but its shape is {values.shape}.")
    return values, tuple(range(values.shape[1]))


def check_finite(values: Array, nodes: Nodes, what: str, *, allow_nan: bool = False) -> None:
    """Require finite values of a size that float64 can square."""
    if allow_nan:
        values = np.where(np.isnan(values), 0.0, values)
    largest = max(-values.min(initial=0), values.max(initial=0))
    if not np.isfinite(largest):
        columns = flagged(nodes, ~np.isfinite(values).all(axis=0))
        if allow_nan:
            raise InputError(
                f"{what} has infinity in columns {columns}. Correct it, or make it NaN."
            )
        raise InputError(
            f"{what} has NaN or infinity in columns {columns}. Drop or fill those values; "
            'for NaN, the estimators take missing="pairwise", "drop" or, without ranks, "em".'
        )
    if largest > MAGNITUDE or 0 < largest < 1 / MAGNITUDE:
        raise InputError(
            f"{what} is of size {largest:.0e}, too far from 1 for float64. Rescale it."
        )


def check_varies(constant: Array, nodes: Nodes) -> None:
    """Refuse the flagged columns, which are constant."""
    if constant.any():
        raise InputError(
            f"Columns {flagged(nodes, constant)} are constant (their variance is not positive), "
            "so they say nothing about the graph. Drop them."
        )


def as_samples(data: object, what: str = "X", *, are_points: bool = False) -> tuple[Array, Nodes]:
    """Convert samples in rows and nodes in columns.

    If the nodes `are_points`, one may be constant if it shares each coordinate with a point that is
    not, as on a grid. Otherwise it is more likely a sensor that has failed.
    """
    values, nodes = as_table(data, what)
    if min(values.shape) < 2:
        raise InputError(
            f"{what} needs at least 2 samples (rows) and 2 nodes (columns), "
            f"but its shape is {values.shape}."
        )
    check_finite(values, nodes, what)
    constant = values.min(axis=0) == values.max(axis=0)
    if are_points and constant.any():
        levels = values[0, constant]
        is_shared = [np.isin(levels, row[~constant]) for row in values]
        constant[constant] = ~np.all(is_shared, axis=0)
    check_varies(constant, nodes)
    return read_only(values), nodes


def positions(names: Iterable[Hashable], nodes: Nodes, what: str) -> Array:
    """Return where each node stands among `names`, which must be the same set."""
    index = {name: i for i, name in enumerate(_unique(names, what))}
    known = set(nodes)
    unknown = [name for name in index if name not in known]
    missing = [node for node in nodes if node not in index]
    faults = []
    if unknown:
        faults.append(f"has unknown names {listing(unknown)}")
    if missing:
        faults.append(f"lacks the nodes {listing(missing)}")
    if faults:
        raise InputError(f"{what} {' and '.join(faults)}. Its labels must match the nodes.")
    return np.array([index[node] for node in nodes], dtype=np.intp)


def is_networkx(data: object) -> bool:
    """Tell a networkx graph without importing networkx."""
    return hasattr(data, "adjlist_outer_dict_factory")


def _symmetric_part(values: Array, nodes: Nodes, what: str) -> Array:
    """Refuse a matrix that is further from symmetric than rounding explains. It is overwritten."""
    mean = symmetrise(values)
    diagonal = np.abs(values.diagonal())
    difference = np.subtract(values, mean, out=values)
    if 2 * difference.max() <= ASYMMETRY * diagonal.min():
        return mean
    values = mean + difference
    scale = np.sqrt(diagonal)
    excess = 2 * np.abs(difference) - ASYMMETRY * (np.outer(scale, scale) + np.abs(values))
    i, j = np.unravel_index(excess.argmax(), excess.shape)
    if excess[i, j] > ROUNDING * np.abs(values).max():
        raise InputError(
            f"{what} is not symmetric: it has {values[i, j]:g} at ({nodes[i]!r}, {nodes[j]!r})"
            f" and {values[j, i]:g} opposite. Pass (A + A.T) / 2 if that is what you mean."
        )
    return mean


def as_symmetric(data: Any, what: str) -> tuple[Array, Nodes]:
    """Convert a symmetric matrix, or take a networkx graph's adjacency."""
    if is_networkx(data):
        import networkx as nx

        check_size(len(data))
        return as_symmetric(nx.to_numpy_array(data), what)[0], tuple(data)
    shape = getattr(data, "shape", ())
    if len(set(shape)) == 1:
        check_size(max(shape))
    values, nodes = as_table(data, what)
    if values.shape[0] != values.shape[1] or len(values) < 2:
        raise InputError(
            f"{what} must be square with at least 2 nodes, but its shape is {values.shape}."
        )
    rows = tuple(data.index) if hasattr(data, "iloc") else nodes
    if rows != nodes and (set(rows) == set(nodes) or rows != tuple(range(len(rows)))):
        values = values[positions(rows, nodes, f"The index of {what}")]
    check_finite(values, nodes, what)
    return read_only(_symmetric_part(values, nodes, what)), nodes


def has_variance(covariance: Array) -> Array:
    """Flag the nodes whose variance is positive by more than rounding."""
    variances = covariance.diagonal()
    return np.asarray(variances > ROUNDING_VARIANCE * np.abs(variances).max())


def as_covariance(data: object, what: str = "S") -> tuple[Array, Nodes]:
    """Convert a covariance, which may be singular or indefinite."""
    values, nodes = as_symmetric(data, what)
    check_varies(~has_variance(values), nodes)
    return values, nodes


def aligned_matrix(data: object, nodes: Nodes, what: str) -> Array:
    """Convert a symmetric matrix over the nodes: by name if it has labels, else by position."""
    values, names = as_symmetric(data, what)
    if hasattr(data, "columns") or is_networkx(data):
        order = positions(names, nodes, what)
        return read_only(values[np.ix_(order, order)])
    if len(values) != len(nodes):
        raise InputError(f"{what} has shape {values.shape}, but there are {len(nodes)} nodes.")
    return values


def aligned_sparse(data: Any, nodes: Nodes, what: str) -> sparse.csr_array | None:
    """Convert a large sparse matrix or networkx graph to a CSR array. Anything else gives None."""
    if len(nodes) <= LARGE or not (sparse.issparse(data) or is_networkx(data)):
        return None
    if is_networkx(data):
        import networkx as nx

        positions(data, nodes, what)
        data = nx.to_scipy_sparse_array(data, nodelist=list(nodes))
    if data.shape != (len(nodes),) * 2:
        raise InputError(f"{what} has shape {data.shape}, but there are {len(nodes)} nodes.")
    matrix = sparse.csr_array(data, dtype=float, copy=True)
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{what} has NaN or infinity.")
    if abs(matrix - matrix.T).max() > ASYMMETRY * abs(matrix).max():
        raise InputError(f"{what} is not symmetric. Pass A + A.T if that is what you mean.")
    return sparse.csr_array((matrix + matrix.T) / 2)


def aligned_mask(data: object, nodes: Nodes, what: str) -> Array | sparse.csr_array:
    """Flag the non-zero entries of a symmetric matrix over the nodes."""
    matrix = aligned_sparse(data, nodes, what)
    if matrix is not None:
        return matrix != 0
    if type(data) is np.ndarray and data.dtype == bool:
        is_square = data.shape == (len(nodes), len(nodes))
        if is_square and np.array_equal(data, data.T):
            return read_only(data.copy())  # an eighth of the memory of the general way
    return read_only(aligned_matrix(data, nodes, what) != 0)


def is_labelled(data: object) -> bool:
    """Tell a dict or a pandas Series from a plain sequence."""
    return isinstance(data, Mapping) or hasattr(data, "iloc")


def aligned_vector(data: Any, nodes: Nodes, what: str) -> Array:
    """Convert a number, or one number per node: by name if it has labels, else by position."""
    if is_labelled(data):
        values = _floats([value for _, value in data.items()], what)
        values = values[positions(data.keys(), nodes, what)]
    else:
        values = _floats(data, what)
    if values.shape not in ((), (len(nodes),)):
        raise InputError(f"{what} has shape {values.shape}, but applies to {len(nodes)} nodes.")
    values = values + np.zeros(len(nodes))
    if np.isnan(values).any():
        raise InputError(f"{what} is NaN for {flagged(nodes, np.isnan(values))}.")
    return read_only(values)


def node_subset(data: object, nodes: Nodes, what: str) -> Array:
    """Convert a boolean mask or a collection of node names to a mask."""
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise InputError(f"{what} must be a boolean mask or a list of node names, not {data!r}.")
    items = list(data.values() if isinstance(data, Mapping) else data)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return read_only(aligned_vector(data, nodes, what) > 0)
    known = set(nodes)
    unknown = [item for item in items if not isinstance(item, Hashable) or item not in known]
    if unknown:
        raise InputError(
            f"{what} has unknown names {listing(unknown)}. Give node names or a boolean mask."
        )
    chosen = set(_unique(items, f"{what}, read as names since it is not boolean,"))
    return read_only(np.array([node in chosen for node in nodes]))


def one_per_node(data: Any, nodes: Nodes, what: str) -> list[Any]:
    """List an entry for each node. Labelled data may cover more nodes."""
    if is_labelled(data):
        lookup = dict(data.items())
        missing = [node for node in nodes if node not in lookup]
        if missing:
            raise InputError(f"{what} lacks the nodes {listing(missing)}.")
        data = [lookup[node] for node in nodes]
    if len(data) != len(nodes):
        raise InputError(f"{what} has {len(data)} entries, but there are {len(nodes)} nodes.")
    return list(data)


def aligned_groups(data: object, nodes: Nodes, what: str) -> tuple[Array, list[Hashable]]:
    """Number each node's group, and list the groups."""
    import pandas as pd

    data = one_per_node(data, nodes, what)
    codes, groups = pd.factorize(pd.Series(data, dtype=object), use_na_sentinel=False)
    return codes, list(groups)
