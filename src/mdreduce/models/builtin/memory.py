"""Memory kernels as hidden linear variables, and the search for one that gives a velocity's spectrum.

A kernel is friction·Σ shareᵢ·kᵢ(t), where each k has unit integral: an exponential of time τ, or the
autocorrelation of the displacement of an oscillator with undamped frequency ω whose envelope has time τ.
Such terms cannot give a slow tail of the velocity's autocorrelation, nor a part that is over within a row.
Those are independent processes added to the velocity, whose weights are integrals relative to its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

LONGEST_PIECE, MOST_PIECES = 2**14, 256
MOST_HIDDEN = 6
# The fall in the negative log-likelihood that a new term must bring, for each of its parameters.
# Chance brings that about once in a thousand tries.
LEAST_GAIN = 3.5
# A tail needs less, since a faint one can hold much of D.
LEAST_GAIN_OF_A_TAIL = 2.0


class Form(NamedTuple):
    oscillates: tuple[bool, ...] = ()
    """For each term of the kernel."""
    tails: int = 0
    white: bool = False

    @property
    def in_kernel(self) -> int:
        """The hidden variables that carry it. An oscillating term takes two."""
        return len(self.oscillates) + sum(self.oscillates)

    @property
    def hidden(self) -> int:
        return self.in_kernel + self.tails

    def names(self) -> Iterator[tuple[str, str]]:
        """The parameters, each with its dimension. The kernel's weights are relative to its first term's."""
        for term, oscillates in enumerate(self.oscillates, 1):
            yield f"memory_time_{term}", "time"
            if oscillates:
                yield f"memory_omega_{term}", "1/time"
            if term > 1:
                yield f"memory_weight_{term}", "1"
        for tail in range(1, self.tails + 1):
            yield from ((f"tail_time_{tail}", "time"), (f"tail_weight_{tail}", "1"))
        if self.white:
            yield "white_weight", "1"


class Parts(NamedTuple):
    """The diffusion coefficient, split."""

    own: Any
    tails: list[tuple[Any, Any]]
    """Each one's variance and time."""
    white: Any

    @classmethod
    def of(cls, form: Form, p: Mapping[str, Any]) -> "Parts":
        tails = [(p[f"tail_weight_{tail}"], p[f"tail_time_{tail}"]) for tail in range(1, form.tails + 1)]
        white = p["white_weight"] if form.white else 0.0
        own = p["diffusion_coefficient"] / (1 + white + sum(weight for weight, _ in tails))
        return cls(own, [(own * weight / time, time) for weight, time in tails], own * white)


def rates(form: Form, p: Mapping[str, Any], xp: ModuleType = np) -> Any:
    """A in dx = A·x·dt + noise, for x = (v, the kernel's variables, tails). All but its diagonal is skew."""
    axes, parts = np.eye(1 + form.hidden), Parts.of(form, p)
    weights = [p.get(f"memory_weight_{term}", 1.0) for term in range(1, len(form.oscillates) + 1)]
    friction = p["thermal_speed"] ** 2 / parts.own / sum(weights)

    def turn(i: int, j: int) -> np.ndarray:
        return axes[i, :, None] * axes[j] - axes[j, :, None] * axes[i]

    matrix, at = 0.0, 1
    for term, (oscillates, weight) in enumerate(zip(form.oscillates, weights, strict=True), 1):
        damping = height = (1 + oscillates) / p[f"memory_time_{term}"]
        if oscillates:
            omega = p[f"memory_omega_{term}"]
            matrix, height = matrix + omega * turn(at, at + 1), omega**2 / damping
        matrix += xp.sqrt(friction * weight * height) * turn(0, at) - damping * np.diag(axes[at + oscillates])
        at += 1 + oscillates
    for axis, (_, time) in zip(axes[at:], parts.tails, strict=True):
        matrix -= np.diag(axis) / time
    return matrix


def kernel(form: Form, p: Mapping[str, float], time: np.ndarray) -> np.ndarray:
    matrix = rates(form, p)
    values, vectors = np.linalg.eig(matrix[1:, 1:])
    coupling = matrix[0, 1:]
    return (np.exp(time[:, None] * values) @ (coupling @ vectors * np.linalg.solve(vectors, coupling))).real


class Candidate(NamedTuple):
    form: Form
    values: dict[str, float]
    cost: float
    sd: float
    """Of log D."""

    @property
    def criterion(self) -> float:
        return self.cost + sum(
            LEAST_GAIN_OF_A_TAIL if name.startswith("tail") else LEAST_GAIN for name in self.values
        )


class Search(NamedTuple):
    steps: list[Candidate]
    """The best of each size."""
    best: Candidate
    rivals: list[Candidate]
    """Each way of adding one more term to it."""

    @property
    def doubt(self) -> float:
        """What the choice of terms adds to the error of log D: Buckland's average, with Akaike's weights.

        A term that the runs cannot place has no bound on its error, and counts as doubling the best one's.
        """
        each = [self.best, *self.rivals]
        costs, sd = np.array([(one.cost + len(one.values), one.sd) for one in each]).T
        moves = np.log([one.values["diffusion_coefficient"] for one in each])
        biases = np.maximum((moves - moves[0]) ** 2 - np.abs(sd**2 - sd[0] ** 2), 0)
        added = biases + np.clip(sd, sd[0], 2 * sd[0]) ** 2 - sd[0] ** 2
        return float(np.sqrt(np.average(added, weights=np.exp(costs.min() - costs))))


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
        # Taking off the mean of all pieces has used up one piece's worth at zero frequency.
        power[0] = power[0] * len(pieces) / (len(pieces) - 1) if len(pieces) > 1 else power[1]
        # Neighbours are averaged where the spectrum is flat across them, on a logarithmic axis.
        edges = np.unique(np.geomspace(1, len(power) + 1, 300).astype(int) - 1)[:-1]
        widths = np.diff(edges, append=len(power))
        self.power = np.add.reduceat(power, edges) / widths
        self.counts = rows / self.length * (widths - (edges == 0) / 2)
        self.counts[0] *= 1 - 1 / len(pieces)
        self.turns = np.exp(-2j * np.pi * (edges + (widths - 1) / 2) / self.length)
        self.variance = float(np.mean(np.square(pieces)))

    def expected(self, form: Form, p: Mapping[str, float]) -> np.ndarray:
        """With the aliasing of the step and the leakage of the pieces' ends. White parts need every row."""
        parts, size = Parts.of(form, p), 1 + form.in_kernel
        values, vectors = np.linalg.eig(rates(form, p)[:size, :size])
        variances = p["thermal_speed"] ** 2 * vectors[0] * np.linalg.solve(vectors, np.eye(size)[0])
        variances = np.append(variances, [variance for variance, _ in parts.tails])
        decay = np.exp(self.step * np.append(values, [-1 / time for _, time in parts.tails]))
        inverse = 1 / (1 - self.turns[:, None] * decay)
        sums = inverse - (inverse - 1) * inverse * ((1 - decay**self.length) / self.length)
        power = ((2 * sums - 1) @ variances).real + 2 * parts.white / self.step
        return np.maximum(power, 1e-14 * self.variance)

    def fit(self, form: Form, start: Mapping[str, float], evaluations: int) -> Candidate:
        from scipy.optimize import least_squares

        def deviance(logs: np.ndarray) -> np.ndarray:
            ratio = self.power / self.expected(form, dict(zip(start, np.exp(logs), strict=True))) + 1e-300
            return np.sign(ratio - 1) * np.sqrt(2 * self.counts * np.abs(ratio - 1 - np.log(ratio)))

        centre = np.log(list(start.values()))
        # A weak pull towards the start keeps a term that the data cannot place from running away.
        found = least_squares(
            lambda move: np.r_[deviance(centre + move), move / 3], 0 * centre, max_nfev=evaluations, ftol=1e-4
        )
        values = dict(zip(start, np.exp(centre + found.x), strict=True))
        sd = np.sqrt(np.linalg.inv(found.jac.T @ found.jac)[0, 0])
        return Candidate(form, values, np.sum(found.fun[: len(self.power)] ** 2) / 2, sd)

    def agrees(self, candidate: Candidate) -> bool:
        """Whether the deviance is within three standard deviations of chance."""
        return bool(2 * candidate.cost < len(self.power) + 3 * np.sqrt(2 * len(self.power)))

    def grown(self, last: Candidate | None, form: Form, timescale: float) -> Candidate:
        """The best fit of a form that has one more term than `last`, from a few starts for that term."""
        old = {"diffusion_coefficient": self.variance * timescale, "thermal_speed": self.variance**0.5}
        old = last.values if last else old
        new = [name for name, _ in form.names() if name not in old]
        if new == ["white_weight"]:
            times, weight = (
                [self.step],
                max(self.power[-1] * self.step / 2 / old["diffusion_coefficient"], 1e-6),
            )
        elif new[0].startswith("tail"):
            slow = timescale * np.array([0.25, 3, 20, 150])
            times, weight = list(np.unique(np.minimum(slow, self.length * self.step / 20))), 0.3
        elif form.oscillates[-1]:
            times, weight = [self.step, 3 * timescale], 0.2
        else:
            times, weight = [self.step / 2, 3 * timescale, 20 * timescale], 0.2
        trials = []
        for time in times:
            starts = {"time": time, "omega": 2 / time, "weight": weight}
            trials.append(self.fit(form, old | {name: starts[name.split("_")[1]] for name in new}, 8))
        return self.fit(form, min(trials, key=lambda trial: trial.cost).values, 25)

    def search(self, timescale: float, larger: Callable[[Form], tuple[list[Form], bool]]) -> Search:
        """Add one term at a time. `larger` gives the forms to try next, and whether one must be taken."""
        steps: list[Candidate] = []
        while True:
            last = steps[-1] if steps else None
            forms, needed = larger(last.form if last else Form())
            rivals = [self.grown(last, form, timescale) for form in forms]
            steps += sorted(rivals, key=lambda rival: rival.criterion)[:1]
            if last and not needed and steps[-1].criterion >= last.criterion:
                return Search(steps, last, rivals)
