"""Keep BLAS on one thread where more would only wait for each other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

PARALLEL_NODES = 1500  # below this, factorisations are too short to share


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """BLAS has one setting per process, so the last solve to leave restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if self.holders == 0:
                self.limiter = _blas().limit(limits=1)
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if self.holders == 0:
                    self.limiter.restore_original_limits()


single_threaded = _SharedLimit()
