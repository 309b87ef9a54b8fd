"""Work that several fits on the same rows can share."""

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

T = TypeVar("T")


class Memo(dict[Hashable, object]):
    """Unlike a cached property, this can be sent back from a worker without the data."""

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` gives, which is called only the first time."""
        if key not in self:
            self[key] = compute()
        return cast(T, self[key])
