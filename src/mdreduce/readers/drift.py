"""Follow the centre of mass of all the atoms in a file, while only some of them are kept."""

import numpy as np

# Atoms that move independently shift their centre by chance. This is chi²/3 at p = 0.002.
DRIFT_OVER_CHANCE = 5
# The mean of exp(2πi·s) over atoms that fill an axis is near 0. For a solute or a wire it is above 0.5.
MOST_CLUSTERING = 0.4
# Wrapped coordinates span one box, or two if a tilted box is wrapped as a brick.
WIDEST_WRAPPED = 2.5


class Drift:
    """The step of the centre of mass into each frame. It holds two frames' worth of memory."""

    def __init__(self, periodic: str, masses: np.ndarray | None = None) -> None:
        """`periodic` names the periodic axes, as in "xy"."""
        self.axes = periodic
        self.periodic = np.array([axis in periodic for axis in "xyz"])
        self.masses = masses if masses is not None and masses.sum() > 0 else None
        self.steps: dict[int, np.ndarray] = {}
        self.clustering = np.ones(3)
        self.last: np.ndarray | None = None
        self.clock = -np.inf

    def add(
        self, frame: int, clock: float, scaled: np.ndarray, edges: np.ndarray, is_unwrapped: bool = False
    ) -> None:
        """`scaled` is (3, atoms), in fractions of the box's `edges`, which are rows."""
        if not np.isfinite(scaled.sum()):
            return
        if self.last is None:
            weights = np.ones(scaled.shape[1]) if self.masses is None else self.masses
            self.weights, self.travelled = weights / weights.sum(), np.zeros(scaled.shape)
            self._note_clustering(scaled)
        elif clock > self.clock:
            step = scaled - self.last
            if not is_unwrapped and np.ptp(scaled, axis=1).max() < WIDEST_WRAPPED:
                step -= np.rint(step)
            self.travelled += step
            self.steps[frame] = step @ self.weights
        self.last, self.clock, self.edges = scaled, clock, edges

    def _note_clustering(self, scaled: np.ndarray) -> None:
        self.clustering = np.minimum(self.clustering, np.abs(np.exp(2j * np.pi * scaled).mean(axis=1)))

    def result(self, frames: int) -> np.ndarray:
        """(frames, 3) in fractions of the edges, NaN where unknown, and zero for motion that is no drift.

        A file may hold only part of a system. The centre of a few tagged atoms wanders by chance, and that
        of a solute or a wire is the signal. So a drift must exceed chance, along an axis that atoms fill.
        """
        steps = np.zeros((frames, 3))
        if self.last is None or not self.steps:
            return steps
        self._note_clustering(self.last)
        filled = self.periodic & (self.clustering < MOST_CLUSTERING)
        paths = self.edges.T @ (self.travelled * filled[:, None])
        centre = paths @ self.weights
        chance = ((paths - centre[:, None]) ** 2).sum(axis=0) @ self.weights**2
        if centre @ centre > DRIFT_OVER_CHANCE * chance:
            steps[:] = np.nan
            steps[list(self.steps)] = np.array(list(self.steps.values())) * filled
        return steps
