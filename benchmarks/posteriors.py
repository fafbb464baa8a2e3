"""Compare samplers by effective draws a second, and check that they found the same posterior."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size
from timing import at_least, print_rows

from mdreduce import Fit

# Means may differ by this many Monte Carlo errors, and by a little more for the priors' sake.
ERRORS, SLACK = 4, 0.25


class Sampled(NamedTuple):
    draws: np.ndarray
    """(chain, draw, parameter)."""
    seconds: float
    """Of sampling."""
    set_up: float = 0.0
    """Seconds that a longer run would not repeat."""


def draws_of(fit: Fit, names: Sequence[str]) -> np.ndarray:
    assert not fit.metrics["problems"], fit.metrics["problems"]
    return np.stack([fit.groups["posterior"][name] for name in names], -1)


def side_by_side(chains: Sequence[Sampled]) -> Sampled:
    """Chains that ran at once, one to a core."""
    draws, seconds, set_up = zip(*chains, strict=True)
    return Sampled(np.concatenate(draws), float(np.mean(seconds)), float(np.mean(set_up)))


def print_rates(title: str, ours: Sampled, peers: Mapping[str, tuple[Sampled, float]]) -> None:
    """Each peer comes with its target. Its short run is scaled up to mdreduce's effective draws.

    The least of several noisy effective sizes is biased low. So a peer is credited with its mean
    autocorrelation time over the parameters, and mdreduce with its longest.
    """
    effective = float(effective_sample_size(ours.draws).min())
    mean, sd = ours.draws.mean(axis=(0, 1)), ours.draws.std(axis=(0, 1))
    rows = [("mdreduce", _shape(ours), ours.seconds, effective, effective / ours.seconds, "", "", "")]
    agreed = True
    for name, (peer, target) in peers.items():
        theirs = float(1 / np.mean(1 / effective_sample_size(peer.draws)))
        needed = peer.set_up + peer.seconds * effective / theirs
        apart = float(np.abs((peer.draws.mean(axis=(0, 1)) - mean) / sd).max())
        widths = np.log(peer.draws.std(axis=(0, 1)) / sd)
        agreed &= max(apart, np.abs(widths).max()) < SLACK + ERRORS / np.sqrt(theirs)
        ratio, taken = needed / ours.seconds, peer.set_up + peer.seconds
        rows.append(
            (name, _shape(peer), taken, theirs, effective / needed, ratio, at_least(ratio, target), apart)
        )
    print_rows([title, "draws", "s", "effective", "a second", "ratio", "target", "means apart, in sd"], rows)
    assert agreed, "The posteriors differ."


def _shape(sampled: Sampled) -> str:
    return "{} × {:,}".format(*sampled.draws.shape[:2])
