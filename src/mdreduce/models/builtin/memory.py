"""Memory kernels as hidden linear variables, and the search for one that gives a velocity's spectrum.

A kernel is friction·Σ shareᵢ·kᵢ(t), where each k has unit integral: an exponential of time τ, or the
autocorrelation of the displacement of an oscillator with undamped frequency ω whose envelope has time τ.
"""

from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

LONGEST_PIECE, MOST_PIECES = 2048, 256
MOST_HIDDEN = 6
# The fall in the negative log-likelihood that a new term must bring, for each of its parameters.
# Chance brings that about once in a thousand tries.
LEAST_GAIN = 3.5

# Whether each term oscillates.
Kinds = tuple[bool, ...]


def term_names(kinds: Kinds) -> Iterator[tuple[str, str]]:
    """The kernel's parameters, each with its dimension. Weights are relative to the first term's."""
    for term, oscillates in enumerate(kinds, 1):
        yield f"memory_time_{term}", "time"
        if oscillates:
            yield f"memory_omega_{term}", "1/time"
        if term > 1:
            yield f"memory_weight_{term}", "1"


def rates(kinds: Kinds, p: Mapping[str, Any], xp: ModuleType = np) -> Any:
    """A in dx = A·x·dt + noise, for x = (v, hidden variables). All but its diagonal is skew."""
    axes = np.eye(1 + len(kinds) + sum(kinds))
    weights = [p.get(f"memory_weight_{term}", 1.0) for term in range(1, len(kinds) + 1)]
    friction = p["thermal_speed"] ** 2 / p["diffusion_coefficient"] / sum(weights)

    def turn(i: int, j: int) -> np.ndarray:
        return np.outer(axes[i], axes[j]) - np.outer(axes[j], axes[i])

    matrix, at = 0.0, 1
    for term, (oscillates, weight) in enumerate(zip(kinds, weights, strict=True), 1):
        damping = height = (1 + oscillates) / p[f"memory_time_{term}"]
        if oscillates:
            omega = p[f"memory_omega_{term}"]
            matrix, height = matrix + omega * turn(at, at + 1), omega**2 / damping
        matrix += xp.sqrt(friction * weight * height) * turn(0, at) - damping * np.diag(axes[at + oscillates])
        at += 1 + oscillates
    return matrix


def kernel(kinds: Kinds, p: Mapping[str, float], time: np.ndarray) -> np.ndarray:
    matrix = rates(kinds, p)
    values, vectors = np.linalg.eig(matrix[1:, 1:])
    coupling = matrix[0, 1:]
    return (np.exp(time[:, None] * values) @ (coupling @ vectors * np.linalg.solve(vectors, coupling))).real


class Candidate(NamedTuple):
    kinds: Kinds
    values: dict[str, float]
    cost: float
    sd: float
    """Of log D."""

    @property
    def hidden(self) -> int:
        return len(self.kinds) + sum(self.kinds)

    @property
    def criterion(self) -> float:
        return self.cost + LEAST_GAIN * len(self.values)


class Spectrum:
    """The mean periodogram of evenly spaced runs. Fitting it (Whittle's likelihood) costs nothing per row."""

    def __init__(self, series: Sequence[np.ndarray], step: float) -> None:
        self.step, self.length = step, min(LONGEST_PIECE, int(np.median([len(values) for values in series])))
        pieces = [
            values[start : start + self.length]
            for values in series
            for start in np.linspace(
                0, max(len(values) - self.length, 0), -(-len(values) // self.length)
            ).astype(int)
            if len(values) >= self.length
        ][:MOST_PIECES]
        power = np.mean(np.abs(fft.rfft(pieces)) ** 2, axis=0) / self.length
        rows = min(sum(map(len, series)), len(pieces) * self.length)
        # Neighbours are averaged where the spectrum is flat across them, on a logarithmic axis.
        edges = np.unique(np.geomspace(1, len(power) + 1, 400).astype(int) - 1)[:-1]
        widths = np.diff(edges, append=len(power))
        self.power = np.add.reduceat(power, edges) / widths
        self.counts = rows / self.length * (widths - (edges == 0) / 2)
        self.turns = np.exp(-2j * np.pi * (edges + (widths - 1) / 2) / self.length)
        self.variance = float(np.mean(np.square(pieces)))

    def expected(self, kinds: Kinds, p: Mapping[str, float]) -> np.ndarray:
        """With the aliasing of the step and the leakage of the pieces' ends."""
        values, vectors = np.linalg.eig(rates(kinds, p))
        shares = vectors[0] * np.linalg.solve(vectors, np.eye(len(values))[0])
        decay = np.exp(values * self.step)
        inverse = 1 / (1 - self.turns[:, None] * decay)
        sums = inverse - (inverse - 1) * inverse * (1 - decay**self.length) / self.length
        return p["thermal_speed"] ** 2 * np.maximum(2 * (sums @ shares).real - 1, 1e-14)

    def fit(self, kinds: Kinds, start: Mapping[str, float], evaluations: int) -> Candidate:
        from scipy.optimize import least_squares

        def deviance(logs: np.ndarray) -> np.ndarray:
            ratio = self.power / self.expected(kinds, dict(zip(start, np.exp(logs), strict=True))) + 1e-300
            return np.sign(ratio - 1) * np.sqrt(2 * self.counts * np.abs(ratio - 1 - np.log(ratio)))

        centre = np.log(list(start.values()))
        # A weak pull towards the start keeps a term that the data cannot place from running away.
        found = least_squares(
            lambda move: np.r_[deviance(centre + move), move / 3], 0 * centre, max_nfev=evaluations, ftol=1e-4
        )
        values = dict(zip(start, np.exp(centre + found.x), strict=True))
        sd = np.sqrt(np.linalg.inv(found.jac.T @ found.jac)[0, 0])
        return Candidate(kinds, values, np.sum(found.fun[: len(self.power)] ** 2) / 2, sd)

    def agrees(self, candidate: Candidate) -> bool:
        """Whether the deviance is within three standard deviations of chance."""
        return bool(2 * candidate.cost < len(self.power) + 3 * np.sqrt(2 * len(self.power)))

    def grown(self, last: Candidate | None, oscillates: Sequence[bool], timescale: float) -> Candidate:
        """The best kernel with one more term, of one of these kinds."""
        kinds = last.kinds if last else ()
        term, trials = len(kinds) + 1, []
        old = (
            last.values
            if last
            else {"diffusion_coefficient": self.variance * timescale, "thermal_speed": self.variance**0.5}
        )
        for kind in oscillates:
            for time in (
                (self.step, 3 * timescale) if kind else (self.step / 2, 3 * timescale, 20 * timescale)
            ):
                new = {
                    f"memory_time_{term}": time,
                    f"memory_omega_{term}": 2 / time,
                    f"memory_weight_{term}": 0.2,
                }
                names = dict(term_names((*kinds, kind)))
                trials.append(
                    self.fit((*kinds, kind), old | {k: v for k, v in new.items() if k in names}, 10)
                )
        best = min(trials, key=lambda trial: trial.criterion)
        return self.fit(best.kinds, best.values, 60)

    def search(
        self, timescale: float, terms: int | None, oscillating: int | None
    ) -> tuple[list[Candidate], Candidate]:
        """Kernels of more and more terms, and the one to use. The first `oscillating` of them swing."""
        found: list[Candidate] = []
        while len(found) < (terms or max(MOST_HIDDEN, oscillating or 0)):
            last = found[-1] if found else None
            room = MOST_HIDDEN - (last.hidden if last else 0)
            needed = bool(terms) or len(found) < (oscillating or 1)
            if room < 1 and not needed:
                break
            # An oscillating term takes two hidden variables.
            kinds = [False, True] if room > 1 else [False]
            if oscillating is not None:
                kinds = [len(found) < oscillating]
            found.append(self.grown(last, kinds, timescale))
            if last and not needed and found[-1].criterion > last.criterion:
                return found, last
        return found, found[-1]
