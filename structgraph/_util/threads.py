"""Share large work between cores, and keep to one where more would only wait for each other."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import NamedTuple, Protocol

from threadpoolctl import ThreadpoolController

PARALLEL_NODES = 1500  # below this, factorisations are too short to share


class _Libraries(NamedTuple):
    """The BLAS libraries with one pool for the whole process; the others; and none."""

    shared: ThreadpoolController
    others: ThreadpoolController
    none: ThreadpoolController


class _Limiter(Protocol):
    def restore_original_limits(self) -> None: ...


@cache
def _libraries() -> _Libraries:
    blas = ThreadpoolController().select(user_api="blas")
    pooled = {"internal_api": "openblas", "threading_layer": "pthreads"}
    shared = [info["filepath"] for info in blas.info() if pooled.items() <= info.items()]
    others = [info["filepath"] for info in blas.info() if info["filepath"] not in shared]
    return _Libraries(
        blas.select(filepath=shared), blas.select(filepath=others), blas.select(filepath=[])
    )


def _blas_threads() -> int:
    """The fewest threads that any BLAS library may use now."""
    libraries = _libraries()
    pools = libraries.shared.info() + libraries.others.info()
    return min((int(pool["num_threads"]) for pool in pools), default=1)


class _SingleThreaded:
    """The first solve to enter limits a process-wide pool, and the last to leave restores it.

    threadpoolctl lets only one thread change such a pool, until that thread leaves a ``with``
    block. Each change is therefore made within an empty one.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: _Limiter | None = None
        self.this_thread = threading.local()

    def __call__(self) -> AbstractContextManager[None]:
        return nullcontext() if getattr(self.this_thread, "holds", False) else self._hold()

    @contextmanager
    def _hold(self) -> Iterator[None]:
        shared, others, none = _libraries()
        with self.lock, none.limit():
            if self.holders == 0:
                self.limiter = shared.limit(limits=1)
            self.holders += 1
        try:
            self.this_thread.holds = True
            with others.limit(limits=1):
                yield
        finally:
            self.this_thread.holds = False
            with self.lock, none.limit():
                self.holders -= 1
                if self.holders == 0 and self.limiter is not None:
                    self.limiter.restore_original_limits()


single_threaded = _SingleThreaded()


def threads_for(n_nodes: int) -> AbstractContextManager[None]:
    """One thread for a small problem. A pool that is woken even once spins beside the solver."""
    return single_threaded() if n_nodes < PARALLEL_NODES else nullcontext()


def shared_between_cores(n_nodes: int) -> Callable[[Callable[[int, int], None], int], None]:
    """A function that runs ``work(first, end)`` over a range, in as many threads as BLAS has.

    So a limit on BLAS limits these too, as within a worker of `n_jobs`. Each item must write only
    its own output, which makes the result the same for any number of threads.
    """
    most_threads = _blas_threads() if n_nodes >= PARALLEL_NODES else 1

    def split(work: Callable[[int, int], None], count: int) -> None:
        threads = min(count, most_threads)
        if threads == 1:
            return work(0, count)
        ends = [count * n // threads for n in range(threads + 1)]
        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(work, ends[1:-1], ends[2:])
            work(0, ends[1])
            list(others)

    return split
