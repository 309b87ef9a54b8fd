"""Scale a compiled cone program, and run SCS or Clarabel on it."""

import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

import cvxpy as cp
import numpy as np
import scs
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Answer, Compiled

FAR = 1e3  # within this factor of 1, the solvers' own scaling is enough
DEPTH = 6  # of nested functions
LARGEST_INTERIOR = 20  # the order of a semidefinite cone, past which SCS is the faster
SCS_ACCURACY = 1e-9  # about the best that each solver reaches
CLARABEL_ACCURACY = 1e-10
NOISE = 10.0  # times those


class Factors(NamedTuple):
    """What the rows and the columns of a program were multiplied by."""

    rows: Array
    columns: Array


def drop_infinite_bounds(program: Compiled) -> None:
    """Replace each row with an infinite bound, which solvers cannot take, by ``0 <= 1``."""
    data = program.data
    unbounded = np.isposinf(data["b"])
    if unbounded.any():
        data["A"] = sparse.csc_array(sparse.diags_array(1.0 - unbounded) @ data["A"])
        data["b"] = np.where(unbounded, 1.0, data["b"])


def _towards_one(sizes: Array) -> Array:
    """The factor that brings a size that is far from 1 back to it. An unknown size stays 0."""
    is_far = (sizes > 0) & ((sizes < 1 / FAR) | (sizes > FAR))
    return np.where(is_far, 1 / np.where(is_far, sizes, 1.0), sizes > 0)


def equilibrate(program: Compiled, anchor: cp.Variable) -> Factors:
    """Rescale the rows, and the auxiliary columns, that are far from unit size.

    A user's term is in the data's units, which a solver's absolute tolerance may not see at all.
    The `anchor` is of unit size, and every other size follows from it. It must have no attribute.
    """
    drop_infinite_bounds(program)
    data = program.data
    magnitudes = abs(sparse.csr_array(data["A"]))
    lengths = program.cones.lengths()
    rows = np.zeros(magnitudes.shape[0])
    columns = np.zeros(magnitudes.shape[1])
    if sum(lengths) != len(rows) or not len(rows):
        return Factors(rows + 1, columns + 1)
    columns[program.columns()[anchor.id]] = 1.0

    # A bound on an auxiliary variable may be loose, so constants set a size only as a last resort.
    for constants in [0 * rows] * DEPTH + [np.abs(data["b"])] * DEPTH:
        sizes = (magnitudes @ sparse.diags_array(columns)).max(axis=1).toarray().ravel()
        sizes = np.where(sizes > 0, sizes, constants)
        of_cones = np.maximum.reduceat(sizes, np.cumsum(lengths) - lengths)
        rows = np.where(rows > 0, rows, _towards_one(np.repeat(of_cones, lengths)))
        sizes = (sparse.diags_array(rows) @ magnitudes).max(axis=0).toarray().ravel()
        columns = np.where(columns > 0, columns, _towards_one(sizes))
    rows[rows == 0] = 1.0
    columns[columns == 0] = 1.0

    on_columns = sparse.diags_array(columns)
    data["A"] = sparse.csc_array(sparse.diags_array(rows) @ data["A"] @ on_columns)
    data["b"] = rows * data["b"]
    data["c"] = columns * data["c"]
    if "P" in data:
        data["P"] = sparse.csc_array(on_columns @ data["P"] @ on_columns)
    return Factors(rows, columns)


class _Muted:
    """A stream that drops what this thread writes. Other threads still print."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        if threading.get_ident() == self.thread:
            return len(text)
        return self.stream.write(text)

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


def _set_up(arrays: dict[str, Any], cones: dict[str, Any], **options: Any) -> scs.SCS:
    """SCS takes Ctrl-C while it factors, and then forgets it. So keep taking the signal back."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or handler is None:
        return scs.SCS(arrays, cones, **options)
    with ThreadPoolExecutor(1) as pool:
        solver = pool.submit(scs.SCS, arrays, cones, **options)
        while wait([solver], timeout=1e-3).not_done:
            signal.signal(signal.SIGINT, handler)
    return solver.result()


def run_scs(program: Compiled, options: Mapping[str, Any]) -> dict[str, Any]:
    """Solve a program that is compiled for SCS, in silence, and let Ctrl-C through."""
    drop_infinite_bounds(program)
    arrays, cones, options = program.scs_arguments({"verbose": False, **options})
    with nullcontext() if options["verbose"] else _in_silence():
        raw: dict[str, Any] = _set_up(arrays, cones, **options).solve()
    if "interrupted" in raw["info"]["status"]:
        raise KeyboardInterrupt
    return raw


def _without_noise(x: Array, accuracy: float) -> Array:
    """A cone solver returns no exact zero, and noise alone would seem to break a bound at zero."""
    return np.where(np.abs(x) < NOISE * accuracy, 0.0, x)


def _run_scs_until(program: Compiled, deadline: float) -> dict[str, Any]:
    seconds = deadline - time.time()
    if seconds > 0:
        limit = seconds if np.isfinite(seconds) else 0.0  # which SCS reads as none
        raw = run_scs(program, {"eps": SCS_ACCURACY, "time_limit_secs": limit})
        if time.time() < deadline:
            return raw
    raise TimeoutError


def minimise(
    objective: cp.Expression,
    constraints: list[cp.Constraint],
    anchor: cp.Variable,
    deadline: float = np.inf,
) -> Answer:
    """Solve a small program closely, in whatever units. The `anchor` is of about unit size.

    SCS can take minutes on an ill-conditioned one. It raises TimeoutError at the `deadline`.
    """
    value = cp.Variable()  # so that CVXPY keeps no constant apart
    copy = cp.Variable(anchor.shape)
    problem = cp.Problem(cp.Minimize(value), [objective <= value, copy == anchor, *constraints])
    program = Compiled(problem)
    is_large = max(program.cones.semidefinite, default=0) > LARGEST_INTERIOR
    if not is_large:
        program = Compiled(problem, cp.CLARABEL)
    factors = equilibrate(program, copy)
    size = float(np.abs(program.data["c"]).max()) or 1.0
    program.data["c"] = program.data["c"] / size
    if is_large:
        raw = _run_scs_until(program, deadline)
        raw["x"] = factors.columns * _without_noise(raw["x"], SCS_ACCURACY)
        raw["y"] = size * factors.rows * raw["y"]
        answer = program.read(raw)
    else:
        found = program.run(
            dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), CLARABEL_ACCURACY)
        )
        fields = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
        fields["x"] = factors.columns * _without_noise(np.array(found.x), CLARABEL_ACCURACY)
        fields["z"] = size * factors.rows * found.z
        answer = program.read(SimpleNamespace(**fields))
    return answer._replace(value=size * answer.value)
