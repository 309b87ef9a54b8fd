"""Anderson acceleration of a fixed-point iteration, with its safeguard."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY

DAMPING = 1e-10  # relative ridge that keeps nearly parallel differences solvable
# Each failure shows that the fixed point is further off than was hoped, so momentum runs longer.
FIRST_MOMENTUM_ROUNDS = 10
MOMENTUM_GROWTH = 3


class Anderson:
    """Extrapolates from the last few points and their images under a map.

    The caller takes the point that `propose` gives, measures a merit there that should fall, and
    asks `accept`. If that refuses, the caller goes back to the last image.

    Anderson's method heads for the nearest fixed point, so it fails while the iterates are leaving
    an unstable one. With `momentum`, a failure is followed by rounds of Nesterov's extrapolation,
    which speeds up just that. `dtype` holds the past, which is all differences, so float32 can
    serve.
    """

    def __init__(self, depth: int, dtype: type = np.float64, *, momentum: bool = False) -> None:
        self.depth = depth
        self.dtype = dtype
        # The differences between successive residuals, their Gram matrix, and those of the images
        self.residuals = np.zeros((depth, 0))
        self.gram = np.zeros((depth, depth))
        self.images = np.zeros((depth, 0))
        self.momentum_left = 0
        self.next_momentum = FIRST_MOMENTUM_ROUNDS if momentum else 0
        self.merit = np.inf
        self.image = np.zeros(0)
        self.reset()

    def reset(self) -> None:
        """Forget the past, as when the map has changed."""
        self.last: tuple[Array, Array] | None = None
        self.count = 0
        self.age = 0
        self.extrapolated = False

    def accept(self, merit: float, slack: float = 0.0) -> bool:
        """Refuse an extrapolated point whose merit is above the last one accepted."""
        if self.extrapolated and not merit <= self.merit + slack:
            self.reset()
            if not self.momentum_left:
                self.momentum_left = self.next_momentum
                self.next_momentum *= MOMENTUM_GROWTH
            return False
        self.merit = merit
        self.extrapolated = False
        return True

    def propose(self, point: Array, image: Array) -> Array:
        """Return the next point to map: `image` itself until there is a past to use."""
        previous = self.image
        self.image = image
        if self.momentum_left:
            self.momentum_left -= 1
            self.age += 1
            proposal = image + self.age / (self.age + 2) * (image - previous)
        else:
            proposal = self._least_squares(point, image)
        self.extrapolated = proposal is not image
        return np.asarray(proposal)

    def _least_squares(self, point: Array, image: Array) -> Array:
        """Mix the past images in the proportions that make their residuals smallest."""
        residual: Array = (image - point).astype(self.dtype, copy=False)
        last = self.last
        self.last = (residual, image)
        if last is None:
            return image
        if self.images.shape[1] != len(point):
            self.residuals, self.images = np.empty((2, self.depth, len(point)), self.dtype)
        last_residual, last_image = last
        slot = self.count % self.depth
        self.residuals[slot] = residual - last_residual
        self.images[slot] = image - last_image
        self.count += 1
        held = min(self.count, self.depth)
        differences = self.residuals[:held]
        self.gram[slot, :held] = self.gram[:held, slot] = differences @ differences[slot]
        gram = self.gram[:held, :held]
        ridge = DAMPING * (gram.trace() + float(residual @ residual))
        if not TINY < ridge < np.inf:
            return image
        mix = np.linalg.solve(gram + ridge * np.eye(held), differences @ residual)
        return np.asarray(image - mix.astype(self.dtype, copy=False) @ self.images[:held])
