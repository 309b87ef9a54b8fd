"""Cone programs in SCS's form: minimise ``x'Px/2 + c'x`` with ``b - A x`` in a cone."""

import io
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, redirect_stdout
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array


def drop_infinite_bounds(data: dict[str, Any]) -> None:
    """Replace each row with an infinite bound, which solvers cannot take, by ``0 <= 1``."""
    if (unbounded := np.isposinf(data["b"])).any():
        data["A"] = sparse.csc_array(sparse.diags_array(1.0 - unbounded) @ data["A"])
        data["b"] = np.where(unbounded, 1.0, data["b"])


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
    with nullcontext() if options["verbose"] else redirect_stdout(io.StringIO()):
        raw: dict[str, Any] = _set_up(arrays, dims_to_solver_dict(data["dims"]), **options).solve()
    if "interrupted" in raw["info"]["status"]:
        raise KeyboardInterrupt
    return raw


def into_dual_cone(y: Array, dims: Any) -> Array:
    """Move a point that is nearly in the dual cone into it."""
    y = y.copy()
    lengths = [dims.zero, dims.nonneg, *dims.soc, *(n * (n + 1) // 2 for n in dims.psd)]
    blocks = iter(np.split(y, np.cumsum([*lengths, 3 * dims.exp])))
    next(blocks)
    np.maximum(block := next(blocks), 0.0, out=block)
    for _, block in zip(dims.soc, blocks, strict=False):
        block[0] = max(block[0], np.linalg.norm(block[1:]))
    for n, block in zip(dims.psd, blocks, strict=False):
        i, j = np.triu_indices(n)
        matrix = np.zeros((n, n))
        matrix[j, i] = np.where(i == j, block, block / np.sqrt(2))
        block[i == j] -= min(np.linalg.eigvalsh(matrix)[0], 0.0)
    u, v, w = next(blocks).reshape(-1, 3).T
    np.minimum(u, -1e-300, out=u)
    v[:] = np.maximum(v, 700 * u)
    np.maximum(w, -u * np.exp(v / u - 1), out=w)
    u, v, w = next(blocks).reshape(-1, 3).T
    power, u[:], v[:] = np.array(dims.p3d, dtype=float), np.maximum(u, 0), np.maximum(v, 0)
    limit = (u / power) ** power * (v / (1 - power)) ** (1 - power)
    np.clip(w, -limit, limit, out=w)
    return y
