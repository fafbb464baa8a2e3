"""Arithmetic on a periodic variable, such as an angle."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class Period(NamedTuple):
    """The variable's values lie from `start` to `start + length`."""

    length: float
    start: float = 0.0

    @classmethod
    def of(cls, length: float, columns: Sequence[np.ndarray]) -> "Period":
        """In the convention that these values follow: from zero, or centred on it."""
        negative = any(np.any(column < 0) for column in columns)
        return cls(length, -length / 2 if negative else 0.0)

    def wrap(self, values: np.ndarray) -> np.ndarray:
        return self.start + (values - self.start) % self.length

    def unwrap(self, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each column without its jumps, and all in the same turn if they stay in one well. NaN stays NaN."""
        centre = self.wrap(circular_mean(np.concatenate([c[np.isfinite(c)] for c in columns]), self.length))
        unwrapped = []
        for column in map(np.copy, columns):
            if (known := np.isfinite(column)).any():
                column[known] = np.unwrap(column[known], period=self.length)
                column -= self.length * np.round((np.median(column[known]) - centre) / self.length)
            unwrapped.append(column)
        return unwrapped

    @property
    def uniform_sd(self) -> float:
        """The largest spread that the variable can have."""
        return self.length / np.sqrt(12)


def minimum_image(difference: Any, length: Any, xp: ModuleType = np) -> Any:
    """The difference the short way round. A `length` of zero means no period."""
    if not np.any(length):
        return difference
    return difference - length * xp.round(difference / np.where(length, length, np.inf))


def circular_mean(values: Any, length: float, xp: ModuleType = np) -> Any:
    """Over the first axis, leaving out NaN."""
    angle = 2 * np.pi / length * values
    return length / (2 * np.pi) * xp.arctan2(xp.nansum(xp.sin(angle), 0), xp.nansum(xp.cos(angle), 0))
