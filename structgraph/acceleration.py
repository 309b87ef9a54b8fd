"""Acceleration of a fixed-point iteration."""

import numpy as np

from structgraph.arrays import Array

DAMPING = 1e-10  # relative ridge that keeps nearly parallel differences solvable
FIRST_COAST = 10  # rounds of momentum after Anderson's first failure


class Anderson:
    """Extrapolates from the last few points and their images. The caller guards the result."""

    def __init__(self, depth: int, dtype: type = np.float64) -> None:
        """`dtype` holds the past, which is all differences, so that float32 can serve."""
        self.depth, self.dtype = depth, dtype
        self.last: tuple[Array, Array] | None = None
        self.count = 0
        self.gram = np.zeros((depth, depth))
        self.residuals = self.images = np.zeros((depth, 0))

    def reset(self) -> None:
        """Forget the past."""
        self.last, self.count = None, 0

    def propose(self, point: Array, image: Array) -> Array:
        """Return the next point to map: `image` itself until there is a past to use."""
        residual: Array = (image - point).astype(self.dtype, copy=False)
        last, self.last = self.last, (residual, image)
        if last is None:
            return image
        if self.images.shape[1] != len(point):
            self.residuals, self.images = np.empty((2, self.depth, len(point)), self.dtype)
        slot, self.count = self.count % self.depth, self.count + 1
        held = min(self.count, self.depth)
        self.residuals[slot], self.images[slot] = residual - last[0], image - last[1]
        differences = self.residuals[:held]
        self.gram[slot, :held] = self.gram[:held, slot] = differences @ differences[slot]
        gram = self.gram[:held, :held]
        ridge = DAMPING * (gram.trace() + float(residual @ residual))
        if not 1e-290 < ridge < np.inf:
            return image
        mix = np.linalg.solve(gram + ridge * np.eye(held), differences @ residual)
        return np.asarray(image - mix.astype(self.dtype, copy=False) @ self.images[:held])


class Extrapolation:
    """Anderson's method while it works, and momentum for longer and longer when it does not.

    Anderson heads for the nearest fixed point, so it fails while the iterates are leaving an
    unstable one. Momentum speeds up just that.
    """

    def __init__(self, depth: int) -> None:
        self.anderson = Anderson(depth)
        self.previous: Array | None = None
        self.coasting, self.next_coast, self.age = 0, FIRST_COAST, 0

    def reject(self) -> None:
        """Learn that the last proposal was no good."""
        self.anderson.reset()
        self.age = 0
        if not self.coasting:
            self.coasting, self.next_coast = self.next_coast, 3 * self.next_coast

    def propose(self, point: Array, image: Array) -> Array:
        """Return the next point to map."""
        previous, self.previous = self.previous, image
        if not self.coasting or previous is None:
            return self.anderson.propose(point, image)
        self.coasting, self.age = self.coasting - 1, self.age + 1
        return np.asarray(image + self.age / (self.age + 2) * (image - previous))
