"""Slow noise on a path that swings: random kicks to its state, each of which lives on as the signal does.

After a kick, the path changes as it would with another initial state. So the run is cut into segments, and
only the part of each that such a change could explain is kept: for a wave, its local amplitude and phase.
"""

import numpy as np

from mdreduce.inference.slow_noise import reml

SEGMENTS = 12
# A segment should hold a swing.
FEWEST_RADIANS = 3 * SEGMENTS
# The variance of a segment's kick over that of its other noise.
STRENGTHS = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
# A kick's variance goes as this power of the swing's height: 0 for a velocity, and 1 for an energy.
POWERS = (0, 1)
# Of the initial state's effect on the path. The rows after that are noise alone.
SIGNAL = 0.99


def rows_of_signal(run: np.ndarray, initial: np.ndarray) -> int:
    effects = np.cumsum(np.nansum(run[..., 1:][..., initial] ** 2, axis=1), axis=0)
    return int(np.argmax(effects >= SIGNAL * effects[-1], axis=0).max(initial=0)) + 1


class Swing:
    """A run is as for `Decay`. `initial` marks the coordinates of the initial state."""

    def __init__(self, initial: np.ndarray) -> None:
        self.initial, self.log_prior = initial, np.tile(reml.log_prior(STRENGTHS), len(POWERS))

    def regress(self, run: np.ndarray) -> reml.Regression | None:
        size, projected, effects = self.initial.sum(), [], []
        for segment in np.array_split(run[: rows_of_signal(run, self.initial)], SEGMENTS):
            if len(known := segment[np.isfinite(segment).all(axis=-1)]) >= size:
                basis, effect = np.linalg.qr(known[:, 1:][:, self.initial])
                projected.append(basis.T @ known)
                effects.append(effect)
        if not effects:
            return None
        # A kick falls in the middle of its segment, on average.
        reach = np.kron(np.tri(len(effects)) - np.eye(len(effects)) / 2, np.ones((size, size)))
        kicks = reach * (np.vstack(effects) @ np.hstack([np.linalg.pinv(each, 1e-6) for each in effects]))
        height = np.repeat(np.linalg.norm(effects, axis=(1, 2)), size)
        shapes = [kicks * (height / height.mean()) ** power @ kicks.T for power in POWERS]
        slow = np.concatenate([np.multiply.outer(STRENGTHS, shape) for shape in shapes])
        factors = np.linalg.cholesky(np.eye(len(kicks)) + slow)
        log_determinant = -np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return reml.regress(np.linalg.solve(factors, np.vstack(projected)[None]), log_determinant)

    def loss(self, run: np.ndarray) -> float:
        """A rate or a frequency shows only in the local amplitude and phase, so nothing is lost."""
        return 1.0
