"""Cone programs in SCS's form: minimise ``x'Px/2 + c'x`` with ``b - A x`` in a cone."""

import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array

FAR = 1e3  # within this factor of 1, the solvers' own scaling is enough
DEPTH = 6  # of nested functions


def drop_infinite_bounds(data: dict[str, Any]) -> None:
    """Replace each row with an infinite bound, which solvers cannot take, by ``0 <= 1``."""
    if (unbounded := np.isposinf(data["b"])).any():
        data["A"] = sparse.csc_array(sparse.diags_array(1.0 - unbounded) @ data["A"])
        data["b"] = np.where(unbounded, 1.0, data["b"])


def columns_of(data: dict[str, Any], variable: Any) -> Array:
    """Flag a variable's columns. It must have no attribute, or CVXPY puts another in its place."""
    own = np.zeros(len(data["c"]), dtype=bool)
    own[data["param_prob"].var_id_to_col[variable.id] + np.arange(variable.size)] = True
    return own


def equilibrate(data: dict[str, Any], own: Array) -> tuple[Array, Array]:
    """Rescale the rows, and the auxiliary columns, that are far from unit size. Return the factors.

    A user's term is in the data's units, which a solver's absolute tolerance may not see at all.
    The `own` columns are of unit size, and every other size follows from theirs.
    """
    drop_infinite_bounds(data)
    dims, A = data["dims"], abs(sparse.csr_array(data["A"]))
    lengths = [1] * (dims.zero + dims.nonneg) + [*dims.soc, *(n * (n + 1) // 2 for n in dims.psd)]
    lengths += [3] * (dims.exp + len(dims.p3d))
    rows, columns = np.zeros(A.shape[0]), own.astype(float)
    if sum(lengths) != len(rows) or not len(rows):
        return rows + 1, np.ones(len(own))

    def factors(sizes: Array) -> Array:
        is_far = (sizes > 0) & ((sizes < 1 / FAR) | (sizes > FAR))
        return np.where(is_far, 1 / np.where(is_far, sizes, 1.0), sizes > 0)

    # A bound on an auxiliary variable may be loose, so constants set a size only as a last resort.
    for constants in [0 * rows] * DEPTH + [np.abs(data["b"])] * DEPTH:
        sizes = (A @ sparse.diags_array(columns)).max(axis=1).toarray().ravel()
        sizes = np.where(sizes > 0, sizes, constants)
        sizes = np.repeat(np.maximum.reduceat(sizes, np.cumsum(lengths) - lengths), lengths)
        rows = np.where(rows > 0, rows, factors(sizes))
        sizes = (sparse.diags_array(rows) @ A).max(axis=0).toarray().ravel()
        columns = np.where(columns > 0, columns, factors(sizes))
    rows[rows == 0], columns[columns == 0] = 1.0, 1.0
    on_columns = sparse.diags_array(columns)
    data["A"] = sparse.csc_array(sparse.diags_array(rows) @ data["A"] @ on_columns)
    data["b"], data["c"] = rows * data["b"], columns * data["c"]
    if "P" in data:
        data["P"] = sparse.csc_array(on_columns @ data["P"] @ on_columns)
    return rows, columns


class _Muted:
    """A stream that drops what this thread writes. Other threads still print."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.thread else int(self.stream.write(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def _in_silence() -> Iterator[None]:
    """SCS prints some warnings even when it is told not to."""
    muted: Any = _Muted(sys.stdout)
    try:
        with redirect_stdout(muted):
            yield
    finally:
        muted.thread = None


def _set_up(*arguments: Any, **options: Any) -> Any:
    """SCS takes Ctrl-C while it factors, and then forgets it. So keep taking the signal back."""
    import scs

    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or handler is None:
        return scs.SCS(*arguments, **options)
    with ThreadPoolExecutor(1) as pool:
        solver = pool.submit(scs.SCS, *arguments, **options)
        while wait([solver], timeout=1e-3).not_done:
            signal.signal(signal.SIGINT, handler)
    return solver.result()


def run_scs(data: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Solve the data that CVXPY has made for SCS, in silence, and let Ctrl-C through."""
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS, dims_to_solver_dict

    drop_infinite_bounds(data)
    options = {"verbose": False} | SCS.parse_solver_options(dict(options))
    arrays = {name: data[name] for name in ("A", "b", "c", "P") if name in data}
    with nullcontext() if options["verbose"] else _in_silence():
        raw: dict[str, Any] = _set_up(arrays, dims_to_solver_dict(data["dims"]), **options).solve()
    if "interrupted" in raw["info"]["status"]:
        raise KeyboardInterrupt
    return raw
